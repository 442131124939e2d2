"""Decides when the kernel's state is put in a fork, or where it cannot fork, is written."""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from . import chunks, fork, holder, in_place, room, worker, writer
from .budget import Budget, shape_of
from .channel import Channel
from .forks import Forks, Outcome
from .holder import Terms
from .jobs import Jobs
from .namespace import Namespace
from .partials import Partials
from .process_state import ProcessState
from .protocol import Cgroup, Queued, Saved, SaveNow, SaveTo, Writing
from .saver import Harms
from .session.survey import Session
from .stacks import OtherThreads
from .standing import Standing
from .tender import Tender

if sys.platform != "win32":
    import resource

#: The state is written at once after a cell this long, or with this much work unsaved.
_LONG_CELL, _MUCH_WORK = 0.9, 5.0
#: A fork measures copying only once it is awake. For this long, all time in the system counts.
_UNMEASURED = 0.05
#: Seconds before a snapshot that failed for a passing reason is tried again: at first, at most.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_PASSING = (writer.KILLED, writer.NO_ROOM, holder.TOO_DEAR, chunks.DISK_FULL, chunks.UNWRITABLE)
#: A variable may hang on a lock that another thread held at the fork. It gets this many tries.
_TRIES = 3
#: Seconds that a first cell's reply may wait for the server to prepare the folder.
_FOLDER_WAIT = 1.0
#: More like cells than this, one after another, come from a program's loop and count as a queue.
_MOST_REPEATS = 100


@dataclass(frozen=True)
class _Taken:
    """What is to be known of a fork when it ends."""

    folder: str
    ticket: int
    #: Of the kernel's state.
    version: int
    worked: float
    beside_threads: bool


class Snapshots:
    """Its lock is for the main thread and the tender. Orders only leave notes for those."""

    def __init__(
        self,
        namespace: Namespace,
        session: Session,
        channel: Channel,
        cloudpickle: Any,
        *,
        is_idle: Callable[[], bool],
        later: Callable[[float, Callable[[], None]], None],
        safely: Callable[..., Any],
    ) -> None:
        self._namespace, self._channel = namespace, channel
        self._is_idle, self._later = is_idle, later
        self.process = ProcessState()
        self._jobs = Jobs(namespace, session, self.process, cloudpickle)
        self._target: SaveTo | None = None
        self._is_aimed = threading.Event()
        self._is_aimed.set()
        self.cgroup: Cgroup | None = None
        self._last_queued: str | None = None
        #: The tickets of the last snapshot that was demanded, and of the last that was begun.
        self._demanded = self._served = 0
        self._harms = Harms()
        self._hangs: Counter[str] = Counter()
        self._budget, self._lock = Budget(), threading.RLock()
        #: It rises with each change, and each fork.
        self._version = 0
        #: When the state is to be taken, if it is nowhere else; and when a timer will look.
        self._due: float | None = None
        self._timer_at = math.inf
        self._pause = self._rested_at = self._forked_at = self._last_cell = 0.0
        self._prices = (0.0, 0.0)
        self._shape, self._repeats, self._idle_since = 0, 0, time.monotonic()
        #: The kernel's time in the system as of the last fork, if a cell has followed that at once.
        self._system_before: float | None = None
        self._forks: Forks | None = None
        if cloudpickle and (forker := fork.Forker()).is_possible:
            self._forks = Forks(forker)
            self._tender = Tender(lambda: safely(self._tend))
            self._partials = Partials(namespace.shell.user_ns, self._tender.hurry, safely)

    @property
    def writing(self) -> bool:
        return bool(self._forks)

    @property
    def is_unheld(self) -> bool:
        return self._due is not None and self._forks is not None

    # Orders

    def aim(self, target: SaveTo | None) -> None:
        self._target = target
        self._is_aimed.set()
        if target and target.is_empty and self._due is None and self._version:
            self._due = time.monotonic()
        self._later(0, self.consider)

    def expect_target(self) -> None:
        self._is_aimed.clear()

    def limit_to(self, cgroup: Cgroup | None) -> None:
        self.cgroup = cgroup

    def note_queue(self, order: Queued) -> None:
        self._last_queued = order.last

    # On the main thread, or a subshell's

    def demand(self, order: SaveNow) -> None:
        self._demanded = order.ticket
        self.changed()

    def try_again(self, names: set[str]) -> None:
        """A cell has named these variables, so they may no longer crash or hang a writer."""
        for name in names:
            self._harms.variables.pop(name, None)

    def restored(self) -> None:
        """The kernel holds what its newest snapshot does."""
        self._version += 1

    def changed(self) -> None:
        with self._lock:
            self._version, self._due = self._version + 1, time.monotonic()
            self._last_cell = _LONG_CELL
            self.consider()

    def before_cell(self, msg_id: str, code: str) -> None:
        """The last chance to keep the state that it finds."""
        with self._lock:
            self._budget.rest(time.monotonic() - self._idle_since)
            shape = shape_of(code)
            self._shape, self._repeats = shape, self._repeats + 1 if shape == self._shape else 0
            self._take_if_allowed(msg_id)

    def begin_cell(self, count: int | None) -> None:
        """`count` is None for one that is to have no partial snapshots."""
        if self._forks is not None:
            now = self._forks.gauge.cell_began = time.monotonic()
            if now - self._forked_at >= _UNMEASURED:
                self._system_before = None
            if count is not None:
                self._partials.begin_cell(count)
            self._tender.wake()

    def end_cell(self, *, is_last: bool, on_main_thread: bool) -> None:
        if self._forks is not None:
            if on_main_thread:
                self._partials.end_cell()
            if is_last:
                self._forks.gauge.cell_began = 0

    def after_cell(self, msg_id: str, seconds: float, *, is_silent: bool) -> None:
        if not is_silent and not self._is_aimed.wait(_FOLDER_WAIT):
            self._is_aimed.set()
        with self._lock:
            budget, now = self._budget, time.monotonic()
            if self._system_before is not None:
                spent, self._system_before = _system_seconds() - self._system_before, None
                budget.pay_routine(min(_UNMEASURED, spent), in_a_queue=self._is_in_a_queue(msg_id))
            budget.work(seconds, self._shape)
            if not is_silent:
                quiet = holder.HOLD * (seconds < _LONG_CELL)
                self._due = now + (quiet if self._forks is None else budget.quiet(self._shape))
                self._version, self._last_cell, self._pause = self._version + 1, seconds, 0
                self._take_if_allowed(msg_id)
            self._idle_since = time.monotonic()
            self.consider()

    def consider(self) -> None:
        with self._lock:
            target, now = self._target, time.monotonic()
            if self._due is None or target is None or not self._is_idle():
                return
            due = max(self._due, self._rested_at)
            if due <= now or self._is_awaited(target):
                self._take(target)
            elif due < self._timer_at:
                self._timer_at = due
                self._later(due - now, partial(self._on_timer, due))

    def _on_timer(self, due: float) -> None:
        if due == self._timer_at:
            self._timer_at = math.inf
            self.consider()

    def _is_awaited(self, target: SaveTo) -> bool:
        return target.eager or self._demanded > self._served

    def _is_in_a_queue(self, msg_id: str) -> bool:
        return self._last_queued not in (None, msg_id) or self._repeats > _MOST_REPEATS

    def _take_if_allowed(self, msg_id: str) -> None:
        """Now, while the user waits."""
        target, budget, shape = self._target, self._budget, self._shape
        if target and self.is_unheld and self._is_idle():
            in_a_queue = self._is_in_a_queue(msg_id) and not budget.is_new(shape)
            if budget.allows(min(self._prices), shape, in_a_queue=in_a_queue):
                self._take(target)
                budget.pay_routine(self._prices[-1], in_a_queue=self._is_in_a_queue(msg_id))

    def _take(self, target: SaveTo) -> None:
        began, is_wanted = time.monotonic(), self._demanded > self._served
        terms = self._terms(is_awaited=self._is_awaited(target))
        self._due, self._served, self._version = None, self._demanded, self._version + 1
        try:
            if self._forks is None:
                in_place.write(self._jobs.in_place(target), self._harms)
                self._rested_at = holder.rested_at(self._rested_at, time.monotonic() - began)
                self._channel.send(Saved(target.folder, self._served, None))
            else:
                self._fork(self._forks, target, terms, is_wanted=is_wanted)
                self._system_before = _system_seconds()
        except fork.Unlucky as reason:
            self._channel.send(Saved(target.folder, self._served, str(reason)))
            self._retry()
        except Exception as error:
            self._channel.send(Saved(target.folder, self._served, worker.failure(error)))
        self._forked_at = time.monotonic()
        self._prices = (self._prices[-1], self._forked_at - began)

    def _terms(self, *, is_awaited: bool) -> Terms:
        if is_awaited:
            return Terms(0, math.inf)
        is_urgent = self._last_cell >= _LONG_CELL or self._budget.unsaved >= _MUCH_WORK
        return Terms(0 if is_urgent else holder.HOLD, self._budget.copy_limit)

    # On any thread, with the lock

    def _fork(
        self,
        forks: Forks,
        target: SaveTo,
        terms: Terms,
        *,
        is_wanted: bool = False,
        standing: Standing | None = None,
    ) -> None:
        threads, namespace = OtherThreads(), self._namespace
        job = self._jobs.for_a_fork(target, threads, sync=bool(self.cgroup), standing=standing)
        if not room.may_fork(self.cgroup, job.pages * mmap.PAGESIZE):
            raise fork.Unlucky(writer.NO_ROOM)
        taken = _Taken(job.folder, self._served, self._version, self._budget.worked, threads.exist)

        def announce(pid: int) -> None:
            report = Writing(pid, job.folder, namespace.as_of, taken.ticket, terms.is_partial)
            self._channel.send(report)

        on_end = self._on_partial_end if standing else partial(self._on_end, taken)
        with contextlib.closing(threads):
            forks.start(
                job,
                self._harms,
                terms,
                self.cgroup,
                announce=announce,
                on_end=on_end,
                is_wanted=is_wanted,
            )
        self._tender.wake()

    def _on_end(self, taken: _Taken, outcome: Outcome) -> None:
        self._budget.pay(outcome.charged)
        if outcome.was_replaced:
            return
        error, may_do_better = outcome.error, self._learn(outcome.found, taken.beside_threads)
        self._channel.send(Saved(taken.folder, taken.ticket, error))
        if error == holder.TOO_DEAR:
            self._budget.gave_up(outcome.cost, self._shape)
        elif error is None:
            self._budget.saved(taken.worked)
        if taken.version == self._version and (may_do_better or (error or "").startswith(_PASSING)):
            self._retry()

    def _learn(self, found: Harms, beside_threads: bool) -> bool:
        """True if another try may save more."""
        hung = {name for name, why in found.variables.items() if why.endswith(writer.HANGS)}
        self._hangs = Counter({name: self._hangs[name] + 1 for name in hung})
        doubtful = {name for name in hung if beside_threads and self._hangs[name] < _TRIES}
        self._harms.variables.update(
            {n: w for n, w in found.variables.items() if n not in doubtful}
        )
        self._harms.classes.update(found.classes)
        return bool(doubtful) or found.is_premature

    def _retry(self) -> None:
        self._pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, 2 * self._pause))
        self._due = time.monotonic() + max(self._pause, self._budget.quiet(self._shape))
        self._later(0, self.consider)

    # On the tender's thread

    def _tend(self) -> float | None:
        forks, target = self._forks, self._target
        assert forks is not None
        with self._lock:
            forks.reap()
            is_rested = time.monotonic() >= forks.gauge.rested_at and not forks.has_partial
            may_begin = bool(target and not target.eager and is_rested)
            self._partials.tend(self._take_partial, may_begin=may_begin)
        if forks.gauge.cell_began:
            return 0.05
        return 0.01 if forks else None

    def _take_partial(self, standing: Standing) -> None:
        forks, target = self._forks, self._target
        if forks is not None and target:
            running = time.monotonic() - forks.gauge.cell_began
            terms = Terms(0, self._budget.partial_limit(running), is_partial=True)
            try:
                self._fork(forks, target, terms, standing=standing)
            except fork.Unlucky:
                return

    def _on_partial_end(self, outcome: Outcome) -> None:
        self._harms.classes.update(outcome.found.classes)
        self._partials.note_cost(outcome.cost * (2 if outcome.error == holder.TOO_DEAR else 1))


def _system_seconds() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_stime
