"""Tells of multiprocessing's workers that end badly.

A pool reaps and replaces one within a millisecond, and forgets how it ended.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections import deque
from multiprocessing import popen_fork
from types import FrameType
from typing import Any, Callable, Iterable

from .calls import walk

_REMEMBERED = 64


class Workers:
    """It takes the place of `returncode` on Popen, which all start methods share. Having no
    `__get__`, it sees only the writes."""

    def __init__(self, on_ended: Callable[[int, int, bool], None]) -> None:
        """`on_ended` is told the pid, the return code, and whether a pool has lost it."""
        self._on_ended, self._pid = on_ended, os.getpid()
        #: For each that a pool lost: its pid, and the jobs that were unfinished then.
        self._lost: deque[tuple[int, weakref.WeakSet[Any]]] = deque(maxlen=_REMEMBERED)
        popen_fork.Popen.returncode = self  # type: ignore[assignment]

    def __set__(self, process: Any, code: int | None) -> None:
        is_news = code and not vars(process).get("returncode")
        vars(process)["returncode"] = code
        if code and is_news and os.getpid() == self._pid:
            with contextlib.suppress(Exception):
                self._note(process.pid, code, sys._getframe())

    def awaited(self, tops: Iterable[FrameType]) -> list[int]:
        """The workers that were lost during a job that a thread now waits for."""
        calls = (frame for top in tops for frame, _ in walk(top) if _is_pools(frame))
        jobs = []
        for frame in calls if self._lost else ():
            owner: Any = frame.f_locals.get("self")
            jobs += [*owner._cache.copy().values()] if frame.f_code.co_name == "join" else [owner]
        return [pid for pid, lost in list(self._lost) if any(job in lost for job in jobs)]

    def _note(self, pid: int, code: int, frame: FrameType) -> None:
        pools = {f.f_code.co_name: f for f, _ in walk(frame) if _is_pools(f)}
        if keeper := pools.get("_handle_workers"):
            self._lost.append((pid, weakref.WeakSet(keeper.f_locals["cache"].copy().values())))
        if "_terminate_pool" not in pools:
            self._on_ended(pid, code, keeper is not None)


def _is_pools(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "multiprocessing.pool"
