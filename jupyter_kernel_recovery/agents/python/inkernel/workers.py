"""Tells of multiprocessing's workers that end badly.

A pool reaps and replaces one within a millisecond, and forgets how it ended.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from types import FrameType
from typing import Any, Callable, Iterable

from . import linux
from .calls import walk
from .channel import start_thread
from .protocol import WorkerEnded

if sys.platform == "win32":
    from multiprocessing.popen_spawn_win32 import Popen
else:
    from multiprocessing.popen_fork import Popen

_REMEMBERED = 64
_STATUS = struct.Struct("q")
_NO_WAIT = 2


@dataclass(frozen=True)
class _Loss:
    pid: int
    #: The pool's table of unfinished jobs, and those that were in it then.
    cache: Callable[[], Any]
    jobs: frozenset[int]


class Workers:
    """It takes the place of `returncode` on Popen, which all start methods share. Having no
    `__get__`, it sees only the writes."""

    def __init__(self, tell: Callable[[WorkerEnded], None]) -> None:
        self._tell, self._pid = tell, os.getpid()
        self._losses: deque[_Loss] = deque(maxlen=_REMEMBERED)
        self._running: dict[int, weakref.ref[Any]] = {}
        self._is_watching = threading.Lock()
        Popen.returncode = self  # type: ignore[assignment]

    def __set__(self, process: Any, code: int | None) -> None:
        is_news = vars(process).get("returncode") is None
        vars(process)["returncode"] = code
        if is_news and os.getpid() == self._pid:
            with contextlib.suppress(Exception):
                if code is None:
                    self._note_start(process)
                else:
                    self._note_end(process, code, sys._getframe())

    def running(self) -> list[int]:
        return [process.pid for process in self._launched()]

    def awaited(self, tops: Iterable[FrameType]) -> tuple[list[int], list[int]]:
        """Of the workers that pools have lost: those that took a job which a thread now waits
        for, and those whose pool a thread waits on or polls."""
        frames = [frame for top in tops for frame, _ in walk(top)] if self._losses else []
        owners = [frame.f_locals.get("self") for frame in frames if _is_pools(frame)]
        is_polled = any(map(_polls, frames))
        surely, maybe = [], []
        for loss in list(self._losses):
            cache = loss.cache()
            waited = {getattr(o, "_job", None) for o in owners if getattr(o, "_cache", 0) is cache}
            left = loss.jobs.intersection(cache.copy()) if cache else frozenset()
            if left and left <= waited:
                surely.append(loss.pid)
            elif cache and (waited or is_polled):
                maybe.append(loss.pid)
        return surely, maybe

    def _launched(self) -> list[Any]:
        processes = (reference() for reference in self._running.copy().values())
        return [process for process in processes if hasattr(process, "pid")]

    def _note_start(self, process: Any) -> None:
        key = id(process)
        self._running[key] = weakref.ref(process, lambda _: self._running.pop(key, None))
        if process.method == "forkserver" and linux.libc and self._is_watching.acquire(False):
            start_thread("workers", self._watch_fork_server)

    def _note_end(self, process: Any, code: int, frame: FrameType) -> None:
        self._running.pop(id(process), None)
        pools = {f.f_code.co_name: f for f, _ in walk(frame) if _is_pools(f)}
        keeper = pools["_handle_workers"].f_locals if "_handle_workers" in pools else None
        # With no limit on its tasks, a pool's worker has no reason to leave.
        if not (code or (keeper and not keeper["maxtasksperchild"])) or "_terminate_pool" in pools:
            return
        if keeper:
            cache = keeper["cache"]
            self._losses.append(_Loss(process.pid, weakref.ref(cache), frozenset(cache.copy())))
        self._tell(WorkerEnded(process.pid, code, keeper is not None, process.method != "fork"))

    def _watch_fork_server(self) -> None:
        """Its children leave no zombie. Their status waits in a pipe until someone asks."""
        while True:
            time.sleep(1)
            with contextlib.suppress(OSError):
                self._look_at_fork_server()

    def _look_at_fork_server(self) -> None:
        for process in (each for each in self._launched() if each.method == "forkserver"):
            if (code := _unread_status(process.sentinel)) is not None:
                self._running.pop(id(process), None)
            if code:
                self._tell(WorkerEnded(process.pid, code, False, True))


def _unread_status(sentinel: int) -> int | None:
    """tee() copies from a pipe, and leaves it as it is."""
    source, sink = os.pipe()
    try:
        is_there = linux.libc.tee(sentinel, sink, _STATUS.size, _NO_WAIT) == _STATUS.size
        return _STATUS.unpack(os.read(source, _STATUS.size))[0] if is_there else None
    finally:
        os.close(source)
        os.close(sink)


def _is_pools(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "multiprocessing.pool"


def _polls(frame: FrameType) -> bool:
    return "ready" in frame.f_code.co_names or frame.f_globals.get("__name__") == "joblib.parallel"
