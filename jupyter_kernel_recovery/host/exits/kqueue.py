"""macOS and the BSDs: a kqueue that becomes readable at the exit."""

import select
from collections.abc import Callable
from typing import Any

from .base import ExitWatch


class KqueueWatch(ExitWatch):
    name = "kqueue"

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        super().__init__(pid, on_exit)
        bsd: Any = select
        self._queue = bsd.kqueue()
        flags = bsd.KQ_EV_ADD | bsd.KQ_EV_ONESHOT
        try:
            self._queue.control([bsd.kevent(pid, bsd.KQ_FILTER_PROC, flags, bsd.KQ_NOTE_EXIT)], 0)
        except OSError:
            self._queue.close()
            raise
        self._loop.add_reader(self._queue.fileno(), self._readable)

    def close(self) -> None:
        super().close()
        if not self._queue.closed:
            self._loop.remove_reader(self._queue.fileno())
            self._queue.close()

    def _readable(self) -> None:
        self._loop.remove_reader(self._queue.fileno())
        self._fire()
