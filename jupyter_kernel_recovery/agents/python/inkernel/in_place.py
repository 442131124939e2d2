"""Where the kernel cannot fork, it writes plain data itself, for a quarter of a second at most."""

from __future__ import annotations

import time

from . import folders
from .chunks import ChunkStore
from .reducers import CannotSave
from .saver import Harms
from .watcher import Watcher
from .worker import Job

_BUDGET, _SETTING = 0.25, 0.02


def write(job: Job, harms: Harms) -> None:
    clock = _Clock()
    with folders.locked(job.folder, clock.tick):
        store = ChunkStore(job.folder, job.quota, sync=False, tick=clock.tick)
        try:
            store.commit(job.begin(clock, harms)(store))
        finally:
            # The kernel cannot wait for room, so it is the next snapshot that gains by it.
            folders.ask_for_room(job.folder, store.wanted)


class _Clock(Watcher):
    def __init__(self) -> None:
        self._end = self._limit = time.monotonic() + _BUDGET

    def begin_variable(self, index: int) -> None:
        # One large variable must not use up the time of all that follow.
        now = time.monotonic()
        self._limit = now + (self._end - now) / 2

    def begin_setting(self, key: str) -> None:
        # They are small, and must not all be lost for one large variable.
        self._limit = time.monotonic() + _SETTING

    def tick(self) -> None:
        if time.monotonic() > self._limit:
            raise CannotSave("it is too large to save quickly, and a fork was not safe")
