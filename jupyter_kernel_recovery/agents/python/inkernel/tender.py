"""A thread for what has to be done while the main one runs a cell."""

from __future__ import annotations

import contextlib
from queue import Empty, SimpleQueue
from typing import Callable

from .channel import start_thread


class Tender:
    def __init__(self, work: Callable[[], float | None]) -> None:
        """`work` returns the seconds until it is next needed, or None for until `wake`."""
        self._work, self._is_asleep = work, True
        self._calls: SimpleQueue[None] = SimpleQueue()
        start_thread("snapshots", self._run)

    def wake(self) -> None:
        if self._is_asleep:
            self.hurry()

    def hurry(self) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        pause = None
        while True:
            with contextlib.suppress(Empty):
                self._calls.get(timeout=pause)
            # First, so that a wake during the work is not lost.
            self._is_asleep = True
            pause = self._work()
            self._is_asleep = pause is None
