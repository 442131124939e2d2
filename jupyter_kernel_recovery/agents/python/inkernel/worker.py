"""The process that pickles. Only its second thread does, and that one is in the sandbox.

The first thread writes the chunks for it, so pickling code cannot reach even the snapshots. A new
thread is needed anyway: OpenMP would wait for a team that the forking thread no longer has.
"""

from __future__ import annotations

import array
import ctypes
import os
import signal
import socket
import sys
import tempfile
from _thread import stack_size, start_new_thread
from dataclasses import dataclass
from functools import partial
from json import dumps
from queue import SimpleQueue
from typing import Any, Callable, Dict, Sequence

from . import folders, linux
from .boards import Shared
from .chunks import UNWRITABLE, ChunkStore, NoSnapshot
from .fork import Step
from .reasons import describe
from .sandbox import landlock, seccomp
from .sandbox.policy import Attempt
from .saver import Harms, SaveAgain
from .watcher import Watcher

#: The pickling thread's stack, and the calls that fit in it. Each object that is nested takes some.
STACK, DEPTH = 128 * 2**20, 100_000

_LONGEST_KEY = 256

#: Writes the chunks, and returns the manifest.
Save = Callable[[ChunkStore], Dict[str, Any]]


@dataclass(frozen=True)
class Job:
    folder: str
    quota: int
    #: The names of the variables, in the order in which they are saved.
    names: Callable[[], list[str]]
    #: For the thread that ran the cells. What it returns is for the sandbox.
    begin: Callable[[Watcher, Harms], Save]
    #: For the fork, before all of the above.
    prepare: Callable[[], None] = lambda: None
    sync: bool = False
    #: It is of the middle of a cell, so no whole snapshot gives way to it.
    is_partial: bool = False
    #: The pages of memory that the kernel has of its own.
    pages: int = 0
    #: For the kernel as it forks; and for the fork, before Python starts up in it.
    steps_before: Sequence[Step] = ()
    steps_after: Sequence[Step] = ()


class Board(Shared):
    """How far the worker has got and what it has tried, in memory that its writer shares."""

    _fields_ = (
        *((name, ctypes.c_long) for name in ("index", "ticks", "attempt", "on_trial")),
        # The key of the setting that it is at, if it is at no variable.
        ("setting", ctypes.c_wchar * _LONGEST_KEY),
    )

    def note(self, attempt: Attempt) -> None:
        self.attempt |= attempt

    def tick(self) -> None:
        self.ticks += 1


def failure(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{UNWRITABLE} ({error.strerror})"
    return str(error) if isinstance(error, (NoSnapshot, ValueError)) else describe(error)


class Worker(Watcher):
    scratch: str

    def __init__(self, job: Job, board: Board, scratch: str, writer: socket.socket) -> None:
        super().__init__()
        self._job, self._board, self.scratch, self._writer = job, board, scratch, writer
        self._errands: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self, harms: Harms) -> None:
        """Tells the writer, in a line of JSON, how it went."""
        linux.prctl(linux.SET_PDEATHSIG, signal.SIGKILL)
        job, again, error = self._job, False, None
        wanted: list[int] = []
        try:
            os.nice(10)
            save = job.begin(self, harms)
            self.begin_variable(-1)
            os.environ["TMPDIR"] = tempfile.tempdir = self.scratch
            with folders.locked(job.folder, self._board.tick):
                store = _HandedStore(job.folder, job.quota, sync=job.sync, tick=self._board.tick)
                store.hand_over, wanted = self._hand_over, store.wanted
                body = self._in_sandbox(partial(save, store))
                store.commit(body)
        except SaveAgain:
            again = True
        except BaseException as problem:
            error = failure(problem)
        report = {"again": again, "error": error, "wanted": wanted, "classes": harms.classes}
        report["premature"] = harms.is_premature
        self._writer.sendall(dumps(report).encode() + b"\n")

    def begin_variable(self, index: int) -> None:
        self._board.index, self._board.attempt, self._board.on_trial = index, 0, False
        self._board.setting = ""
        self._board.tick()

    def begin_setting(self, key: str) -> None:
        self.begin_variable(-1)
        self._board.setting = key[:_LONGEST_KEY]

    def begin_trial(self, owner: int | str) -> None:
        if isinstance(owner, str):
            self.begin_setting(owner)
        else:
            self.begin_variable(owner)
        self._board.on_trial = True

    def attempted(self) -> Attempt:
        return Attempt(self._board.attempt)

    def forget_attempt(self) -> None:
        self._board.attempt = 0

    def _in_sandbox(self, work: Callable[[], Any]) -> Any:
        outcome: list[tuple[Any, BaseException | None]] = []

        def confined() -> Any:
            linux.prctl(linux.SET_NO_NEW_PRIVS, 1)
            has_landlock = landlock.restrict(self.scratch)
            if (listener := seccomp.hold_calls()) is not None:
                self._hand_over(partial(self._send_listener, listener))
            self.is_enforced = listener is not None or seccomp.fail_calls(has_landlock=has_landlock)
            sys.setrecursionlimit(DEPTH)
            return work()

        def second_thread() -> None:
            outcome.append(_outcome(confined))
            self._errands.put(None)

        stack_size(STACK)
        start_new_thread(second_thread, ())
        while errand := self._errands.get():
            self._results.put(_outcome(errand))
        return _unwrap(*outcome[0])

    def _hand_over(self, errand: Callable[[], Any]) -> Any:
        self._errands.put(errand)
        return _unwrap(*self._results.get())

    def _send_listener(self, listener: int) -> None:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))
        self._writer.sendmsg([b" "], [rights])
        os.close(listener)


class _HandedStore(ChunkStore):
    """Has the first thread do what touches the disk."""

    hand_over: Callable[[Callable[[], Any]], Any]

    def put_chunk(self, data: memoryview) -> list[Any]:
        return list(self.hand_over(partial(super().put_chunk, data)))

    def abandon_variable(self) -> None:
        self.hand_over(super().abandon_variable)


def _outcome(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return work(), None
    except BaseException as error:
        return None, error


def _unwrap(value: Any, error: BaseException | None) -> Any:
    if error:
        raise error
    return value
