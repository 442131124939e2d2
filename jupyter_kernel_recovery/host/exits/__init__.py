"""Being told when a process exits. No back end reaps, so its parent still gets the status."""

from collections.abc import Callable

from ..system import HOST
from .base import ExitWatch
from .kqueue import KqueueWatch
from .pidfd import PidfdWatch
from .polling import PollingWatch
from .windows import HandleWatch

__all__ = ["ExitWatch", "watch_exit"]

_BACKENDS = {backend.name: backend for backend in (PidfdWatch, KqueueWatch, HandleWatch)}


def watch_exit(pid: int, on_exit: Callable[[], None]) -> ExitWatch:
    """Call `on_exit` once, from the event loop, even if the process has already gone."""
    try:
        return _BACKENDS[HOST.exit_watch](pid, on_exit)
    except (OSError, AttributeError):
        # Some Pythons lack the call, some sandboxes refuse it, and the process may be gone.
        return PollingWatch(pid, on_exit)
