"""jupyter_client and the wire: launching a kernel, its sockets, and the link to `inkernel`."""
