"""Kernels behind a gateway. The *near* server has the user; the *far* one has the kernels."""
