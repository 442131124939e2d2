"""One try at a snapshot, on a thread of its own. It commits only what it has proved whole.

If anything else may have run while the variables were read, they are read again. Two readings that
agree show a moment at which all of them were so.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import threading
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from .. import folders, manifest, room
from ..chunks import ChunkStore, NoSnapshot, Written
from ..protocol import Cgroup
from ..reducers import CannotSave
from ..retries import NEVER_STILL
from ..saver import Harms
from ..stacks import IN_USE
from ..standing import Standing
from ..watcher import Watcher
from ..worker import Job, Save, failure
from ..writer import MOST_REQUESTS, NO_ROOM
from . import company
from .interpreter import Loan, deepen_this_thread
from .store import Copier, Store

GAVE_WAY = "the kernel was needed for a cell"
RESTLESS = "other threads or tasks kept changing its variables"

_MOST_READINGS = 5
#: Seconds that a cell waits for a save that is at the disk, and for one that is in a library.
_BRIEFLY, _AT_MOST = 0.02, 10.0
#: Seconds between looks at free memory, and between signs of life for the server.
_LOOK, _SIGN = 0.05, 1.0
#: Seconds for the main thread to go back to its event loop, and to come out of it when asked.
_SETTLE, _ANSWER = 0.02, 1.0
#: Seconds of its own work between which it leaves a busy main thread alone, and for how long.
_TURN, _STAND_BACK = 0.01, 0.1
#: Seconds that it leaves it alone in all, beyond half of its time. An animation never rests.
_COURTESY = 0.5
_POLL = 0.002
_BUSY = "an object that another thread or task may be using"


@dataclass(frozen=True)
class Kernel:
    """What a save needs of the kernel around it."""

    #: Has the main thread's event loop call it.
    soon: Callable[[Callable[[], None]], None]
    #: Tells the server that the save goes on, and has it look for a request for room.
    sign: Callable[[], None]
    on_end: Callable[[], None]
    loan: Loan
    written: Written
    cgroup: Cgroup | None
    #: For a partial snapshot, of which an interrupt may take the cell away at any moment.
    standing: Standing | None
    #: It runs a GUI's event loop, whose objects only its own thread may free.
    has_gui: bool


class Run(Watcher):
    is_inline = True
    scratch: str

    def __init__(self, job: Job, kernel: Kernel, *, is_main_held: bool) -> None:
        """If `is_main_held`, the main thread does nothing until this has ended or given way."""
        super().__init__()
        self._job: Job | None = job
        self._folder, self._quota, self._sync = job.folder, job.quota, job.sync
        self._may_ask = MOST_REQUESTS * (not job.is_partial)
        self._kernel, self._is_main_held = kernel, is_main_held
        self.scratch = os.path.join(job.folder, manifest.SCRATCH)
        self.harms, self._loan = Harms(), kernel.loan
        #: What it has had in hand, so that it is never the last to hold something.
        self._kept: list[object] | None = [] if kernel.has_gui else None
        self._save: Save | None = None
        self._undo = contextlib.ExitStack()
        self._interrupts: list[Callable[[], object]] = []
        self._interrupting = threading.Lock()
        self._restless: set[str] = set()
        self._is_deep = False
        #: It is at the disk or among modules, where a cell cannot get in its way.
        self._is_aside, self.is_stopped = True, False
        self._has_let_go, self.has_ended = threading.Event(), threading.Event()
        self.began = self.ticked_at = self._looked_at = self._signed_at = time.perf_counter()
        #: Not while `start` runs, on the main thread itself.
        self._stood_back_at = math.inf
        self._stood_back_for = 0.0
        self.error: str | None = None
        #: The time that it took, if it got to the end; and its time on a processor.
        self.seconds, self.cpu_seconds = math.inf, 0.0

    def start(self, after: Run | None) -> None:
        """On the thread that ran the cells. Raises RuntimeError if there can be no thread."""
        assert self._job
        self._job.prepare()
        self._save = self._job.begin(self, self.harms)
        self._stood_back_at = time.perf_counter()
        elder_ended = after.has_ended if after else None
        may_collect = bool(company.users_threads()) and not self._kernel.has_gui
        self._loan.start(lambda: self._work(elder_ended), may_collect=may_collect)

    def give_way(self) -> None:
        """Returns once the user's code may run. One that has read everything still commits it."""
        self.is_stopped, began = True, time.perf_counter()
        while not self._has_let_go.wait(_POLL):
            if time.perf_counter() - began > (_BRIEFLY if self._is_aside else _AT_MOST):
                break
            with self._interrupting:
                for interrupt in self._interrupts:
                    interrupt()
        self._loan.give_back()

    # What the save calls

    def tick(self) -> None:
        if self._has_let_go.is_set():
            return
        if self.is_stopped or ((standing := self._kernel.standing) and standing.has_moved_on):
            raise NoSnapshot(GAVE_WAY)
        now = self.ticked_at = time.perf_counter()
        if now - self._stood_back_at > _TURN:
            self._stand_back(_STAND_BACK)
        if now - self._looked_at > _LOOK:
            self._looked_at = now
            if room.spare(self._kernel.cgroup) < 0:
                raise NoSnapshot(NO_ROOM)
            if now - self._signed_at > _SIGN:
                self._signed_at = now
                self._kernel.sign()

    def begin_variable(self, index: int) -> None:
        self._is_aside = False
        self.tick()

    def begin_setting(self, key: str) -> None:
        self.tick()

    def is_restless(self, name: str) -> bool:
        return name in self._restless

    def go_deeper(self) -> bool:
        was_deep, self._is_deep = self._is_deep, True
        return not was_deep and deepen_this_thread()

    def watch(self) -> Callable[[], bool]:
        self._stand_back(_SETTLE)
        return company.Company(is_main_held=self._is_main_held).has_stood_still

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        came, may_go = threading.Event(), threading.Event()

        def stand_by() -> None:
            came.set()
            may_go.wait(_AT_MOST)

        try:
            if not self._is_main_held:
                self._kernel.soon(stand_by)
                self._wait_for(came.is_set, _ANSWER)
            if company.users_threads() or not (self._is_main_held or came.is_set()):
                raise CannotSave(_BUSY)
            yield
        finally:
            may_go.set()

    def afterwards(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def keep(self, value: object) -> None:
        if (kept := self._kept) is not None:
            kept.append(value)

    def to_hurry(self, interrupt: Callable[[], object]) -> None:
        self._interrupts.append(interrupt)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        self._is_aside = True
        try:
            yield
        finally:
            self._is_aside = False
        self.tick()

    # Its own thread

    def _work(self, elder_ended: threading.Event | None) -> None:
        try:
            if elder_ended:
                self._wait_for(elder_ended.is_set, math.inf)
            is_alone = self._is_main_held and company.is_empty()
            with contextlib.closing(Copier(is_alone=is_alone)) as copier:
                self._write(copier)
            self.seconds = time.perf_counter() - self.began
        except BaseException as problem:
            self.error = failure(problem)
        # Only now is the exception gone, whose frames held the user's objects.
        try:
            self._let_go()
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            if not (self.is_stopped or self._is_main_held):
                self._loan.hand_over()
                self._kernel.soon(lambda: None)
            self.cpu_seconds = time.thread_time()
            self.has_ended.set()
            self._kernel.on_end()

    def _write(self, copier: Copier) -> None:
        while True:
            with folders.locked(self._folder, self.tick):
                os.makedirs(self.scratch, 0o700, exist_ok=True)
                store = Store(
                    self._folder,
                    self._quota,
                    sync=self._sync,
                    tick=self.tick,
                    written=self._kernel.written,
                )
                store.aside, store.copier = self.aside, copier
                body, problem = self._read_whole(store), None
                self._is_aside = True
                if not (store.lacks_room and self._may_ask):
                    self._let_go()
                try:
                    store.commit(body)
                except NoSnapshot as error:
                    problem = str(error)
            if not self._is_given_room(store.wanted):
                if problem:
                    raise NoSnapshot(problem)
                return

    def _read_whole(self, store: ChunkStore) -> dict[str, Any]:
        assert self._save
        before: dict[str, Any] | None = None
        for _ in range(_MOST_READINGS):
            self._is_aside = True
            has_stood_still = self.watch()
            store.begin_again()
            body = self._save(store)
            self.tick()
            if has_stood_still():
                return body
            self.harms.variables.update(
                (each["name"], NEVER_STILL)
                for each in body["lost"]
                if each["reason"] == NEVER_STILL
            )
            found = _contents(body)
            changed = set() if before is None else _differing(before, found) - self._restless
            if before is not None and not changed:
                named = {each["name"] for each in body["changed"] if each["reason"] == IN_USE}
                body["changed"] += (
                    {"name": name, "reason": IN_USE} for name in sorted(self._restless - named)
                )
                return body
            self._restless |= changed
            before = found
        raise NoSnapshot(RESTLESS)

    def _is_given_room(self, wanted: list[int]) -> bool:
        if not wanted or not self._may_ask:
            return False
        self._may_ask -= 1
        has_room = folders.is_given_room(self._folder, self._quota, wanted, self._kernel.sign)
        # The next one will fit, though this one can no longer be made again.
        self.harms.is_premature |= has_room and self._save is None
        return has_room and self._save is not None

    def _let_go(self) -> None:
        with self._interrupting:
            self._interrupts.clear()
        try:
            self._undo.close()
        finally:
            self._job = self._save = None
            self.handles.clear()
            if self._kept is not None:
                self._loan.drop_later(self._kept)
            self._kept = None
            self._has_let_go.set()

    def _stand_back(self, seconds: float) -> None:
        """While the main thread answers a request that is no cell, or runs a task."""
        began = time.perf_counter()
        left = _COURTESY + (began - self.began) / 2 - self._stood_back_for
        deadline = began + min(seconds, left)
        while not (self._is_main_held or self.is_stopped) and company.is_main_at_work():
            if time.perf_counter() > deadline:
                break
            time.sleep(_POLL)
        self._stood_back_at = time.perf_counter()
        self._stood_back_for += self._stood_back_at - began

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while not condition() and time.perf_counter() < deadline:
            self.tick()
            time.sleep(_POLL / 4)


def _contents(body: dict[str, Any]) -> dict[str, Any]:
    found = {entry["name"]: (entry["pickle"], entry["buffers"]) for entry in body["variables"]}
    return {**found, **{entry["name"]: entry["reason"] for entry in body["lost"]}}


def _differing(one: dict[str, Any], other: dict[str, Any]) -> set[str]:
    return {name for name in {*one, *other} if one.get(name) != other.get(name)}
