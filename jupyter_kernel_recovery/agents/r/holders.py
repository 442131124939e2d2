"""Follows the forks that hold an R kernel's state, and says how each ended.

The kernel cannot: it has one thread, and may be in a cell by then.
"""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil

from ...host.exits import ExitWatch, watch_exit
from ..protocol import Saved, Writing
from ..python.inkernel.chunks import DISK_FULL
from .courier.store import NO_ROOM

_DISMISSED, _KILLED = "dismissed", "its writer was killed"
_PASSING = (_KILLED, NO_ROOM, DISK_FULL)
#: Seconds before a snapshot that failed for a passing reason is tried again: at first, at most.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


class Holders:
    def __init__(
        self, folder: Path, on_saved: Callable[[Saved], None], try_again: Callable[[], None]
    ) -> None:
        self._folder, self._on_saved, self._try_again = folder, on_saved, try_again
        self._watches: dict[int, ExitWatch] = {}
        self._pause = 0.0
        self._retry: asyncio.TimerHandle | None = None

    def follow(self, writing: Writing) -> None:
        self._cancel_retry()
        self._watches[writing.pid] = watch_exit(writing.pid, lambda: self._ended(writing))

    def close(self) -> None:
        self._cancel_retry()
        for watch in self._watches.values():
            watch.close()

    def _ended(self, writing: Writing) -> None:
        self._watches.pop(writing.pid).close()
        _reap(writing.pid)
        outcome, file = _KILLED, self._folder / f"outcome-{writing.pid}"
        with contextlib.suppress(OSError):
            outcome = file.read_text("utf-8", "replace")
            file.unlink()
        with contextlib.suppress(OSError):
            (self._folder / f"dismiss-{writing.pid}").unlink()
        if outcome == _DISMISSED:
            return
        self._on_saved(Saved(writing.folder, writing.ticket, outcome or None))
        if outcome not in _PASSING:
            self._pause = 0
        elif not self._watches:
            self._pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, 2 * self._pause))
            self._retry = asyncio.get_running_loop().call_later(self._pause, self._try_again)

    def _cancel_retry(self) -> None:
        if self._retry:
            self._retry.cancel()


def _reap(pid: int) -> None:
    """A holder is an orphan, and so our child if we are a container's first process."""
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).wait(0)
