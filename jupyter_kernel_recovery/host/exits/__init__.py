"""Being told when a process exits. No back end reaps, so its parent still gets the status."""

import os
import select
import sys
from collections.abc import Callable

from .base import ExitWatch
from .kqueue import KqueueWatch
from .pidfd import PidfdWatch
from .polling import PollingWatch
from .windows import HandleWatch

__all__ = ["ExitWatch", "watch_exit"]


def watch_exit(pid: int, on_exit: Callable[[], None]) -> ExitWatch:
    """Call `on_exit` once, from the event loop, even if the process has already gone."""
    backend: type[ExitWatch] = PollingWatch
    if hasattr(os, "pidfd_open"):
        backend = PidfdWatch
    elif hasattr(select, "kqueue"):
        backend = KqueueWatch
    elif sys.platform == "win32":
        backend = HandleWatch
    try:
        return backend(pid, on_exit)
    except OSError:
        # Some sandboxes refuse the call, and every back end refuses a process that is gone.
        return PollingWatch(pid, on_exit)
