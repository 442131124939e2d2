"""The agent of IPython kernels. `inkernel` is the part that runs in the kernel."""
