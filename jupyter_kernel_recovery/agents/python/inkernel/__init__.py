"""Runs inside the user's kernel, loaded by path under the name `_jupyter_kernel_recovery`.

The kernel's environment may not have this package and may be as old as Python 3.8, so these
modules import only each other and the standard library. The server imports the ones that define
what both sides read: `layout`, `cell_log`, `calls`, `procfs`, `room` and `manifest`.
"""
