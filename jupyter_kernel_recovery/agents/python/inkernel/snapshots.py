"""Decides when the kernel's state is put in a fork, or is saved inline."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from . import chunks, fork, holder, worker, writer
from .budget import LEAST, Budget, shape_of
from .channel import Channel
from .forks import Outcome
from .holder import Terms
from .inline import run, runs
from .jobs import Jobs
from .methods import Methods
from .namespace import Namespace
from .partials import Partials
from .process_state import ProcessState
from .protocol import Cgroup, Queued, Saved, SaveNow, SaveTo
from .session.survey import Session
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
_PASSING = (
    *(writer.KILLED, writer.NO_ROOM, holder.TOO_DEAR, chunks.DISK_FULL, chunks.UNWRITABLE),
    *(fork.Refused.WORDS, run.RESTLESS, runs.NO_THREAD),
)
#: Seconds that a first cell's reply may wait for the server to prepare the folder.
_FOLDER_WAIT = 1.0
#: More like cells than this, one after another, come from a program's loop and count as a queue.
_MOST_REPEATS = 100
#: Seconds after which a cell that was queued is not coming: an error has aborted it.
_QUEUE_GAP = 1.0


@dataclass(frozen=True)
class _Taken:
    """What is to be known of a fork or an inline save when it ends."""

    folder: str
    ticket: int
    #: Of the kernel's state.
    version: int
    worked: float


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
        self._target: SaveTo | None = None
        self._is_aimed = threading.Event()
        self._is_aimed.set()
        self._last_queued: str | None = None
        #: The tickets of the last snapshot that was demanded, and of the last that was begun.
        self._demanded = self._served = 0
        self._budget, self._lock = Budget(), threading.RLock()
        #: It rises with each change, and each fork.
        self._version = 0
        #: When the state is to be taken, if it is nowhere else; and when a timer will look.
        self._due: float | None = None
        self._timer_at = math.inf
        self._pause = self._forked_at = self._last_cell = 0.0
        self._prices = (0.0, 0.0)
        self._shape, self._repeats, self._idle_since = 0, 0, time.monotonic()
        #: The kernel's time in the system as of the last fork, if a cell has followed that at once.
        self._system_before: float | None = None
        #: Another cell was waiting as the last one ended.
        self._is_followed = False
        #: The last came at once after the one before, as in a program's Run All.
        self._was_prompt = False
        self._may_save = bool(cloudpickle)
        self._methods = Methods(
            namespace,
            Jobs(namespace, session, self.process, cloudpickle),
            channel.send,
            may_fork=self._may_save,
            soon=partial(later, 0),
            hurry=lambda: self._tender.hurry(),
        )
        self._gauge, self._inline = self._methods.gauge, self._methods.inline
        if self._may_save:
            self._tender = Tender(lambda: safely(self._tend))
            user_ns, hurry = namespace.shell.user_ns, self._tender.hurry
            self._partials = Partials(user_ns, hurry, self._inline.give_way, safely)

    @property
    def cgroup(self) -> Cgroup | None:
        return self._methods.cgroup

    @property
    def writing(self) -> bool:
        return bool(self._methods.forks)

    @property
    def is_unheld(self) -> bool:
        return self._due is not None and self._may_save

    # Orders

    def aim(self, target: SaveTo | None) -> None:
        before, self._target = self._target, target
        self._is_aimed.set()
        if before and (target is None or target.folder != before.folder):
            self._inline.give_way()
        if target and target.is_empty and self._due is None and self._version:
            self._due = time.monotonic()
        self._later(0, self.consider)

    def expect_target(self) -> None:
        self._is_aimed.clear()

    def limit_to(self, cgroup: Cgroup | None) -> None:
        self._methods.cgroup = cgroup

    def note_queue(self, order: Queued) -> None:
        self._last_queued = order.last

    # On the main thread, or a subshell's

    def demand(self, order: SaveNow) -> None:
        self._demanded = order.ticket
        self.changed()

    def try_again(self, names: set[str]) -> None:
        """A cell has named these variables, so they may no longer crash or hang a writer."""
        self._methods.lessons.forget(names)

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
        began, was_saving = time.monotonic(), bool(self._inline)
        self._inline.give_way()
        with self._lock:
            self._budget.rest(idle := began - self._idle_since)
            self._was_prompt = idle < LEAST
            self._is_followed &= idle < _QUEUE_GAP
            if was_saving:
                self._budget.pay_routine(time.monotonic() - began, in_a_queue=False)
                self._inline.reap()
            shape = shape_of(code)
            self._shape, self._repeats = shape, self._repeats + 1 if shape == self._shape else 0
            self._take_if_allowed(msg_id, is_first_chance=False)

    def begin_cell(self, count: int | None) -> None:
        """`count` is None for one that is to have no partial snapshots."""
        if self._may_save:
            with self._lock:
                # If this is a subshell's thread, the main one may have begun a save meanwhile.
                self._inline.give_way()
            now = self._gauge.cell_began = time.monotonic()
            if now - self._forked_at >= _UNMEASURED:
                self._system_before = None
            if count is not None:
                self._partials.begin_cell(count)
            self._tender.wake()

    def end_cell(self, *, is_last: bool, on_main_thread: bool) -> None:
        if self._may_save:
            if on_main_thread:
                self._partials.end_cell()
            if is_last:
                self._gauge.cell_began = 0

    def after_cell(self, msg_id: str, seconds: float, *, is_silent: bool) -> None:
        if not is_silent and not self._is_aimed.wait(_FOLDER_WAIT):
            self._is_aimed.set()
        with self._lock:
            budget, now = self._budget, time.monotonic()
            if self._system_before is not None:
                spent, self._system_before = _system_seconds() - self._system_before, None
                budget.pay_routine(min(_UNMEASURED, spent), in_a_queue=self._is_in_a_queue(msg_id))
            budget.work(seconds, self._shape)
            self._is_followed = self._last_queued not in (None, msg_id)
            if not is_silent:
                self._due = now + (LEAST if self._is_inline else budget.quiet(self._shape))
                self._version, self._last_cell, self._pause = self._version + 1, seconds, 0
                self._take_if_allowed(msg_id, is_first_chance=True)
            self._idle_since = time.monotonic()
            self.consider()

    def consider(self) -> None:
        with self._lock:
            target, now = self._target, time.monotonic()
            if self._due is None or target is None or not self._is_idle():
                return
            if self._inline.is_reading:
                return
            due = max(self._due, self._gauge.rested_at) if self._is_inline else self._due
            if due <= now or self._is_awaited(target) or self._has_no_timers(now):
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

    @property
    def _is_inline(self) -> bool:
        return self._methods.is_inline(self._target)

    def _has_no_timers(self, now: float) -> bool:
        """Under a GUI's event loop, the kernel's own runs only when a request has come."""
        may_begin = not (self._is_followed or self._pause) and now >= self._gauge.rested_at
        return self._methods.has_gui and self._is_inline and may_begin

    def _take_if_allowed(self, msg_id: str, *, is_first_chance: bool) -> None:
        """Now, while the user waits."""
        target, budget, shape = self._target, self._budget, self._shape
        if not (target and self.is_unheld and self._is_idle()):
            return
        in_a_queue = self._is_in_a_queue(msg_id) and not budget.is_new(shape)
        began, hold, price = time.monotonic(), self._hold(target), min(self._prices)
        if self._is_inline:
            price = self._inline.price or 0
            # A cell that was sent to an idle kernel does not wait for a snapshot.
            if price > hold or not (is_first_chance or self._is_followed):
                return
        if hold == math.inf or budget.allows(price, shape, in_a_queue=in_a_queue):
            self._take(target, hold)
            budget.pay_routine(time.monotonic() - began, in_a_queue=self._is_in_a_queue(msg_id))

    def _hold(self, target: SaveTo) -> float:
        """How long an inline save may keep the kernel waiting."""
        if target.eager and self._is_inline:
            return math.inf
        is_run_all, is_first = self._is_followed or self._was_prompt, self._inline.price is None
        return self._budget.inline_limit(is_followed=is_run_all or is_first)

    def _take(self, target: SaveTo, hold: float | None = None) -> None:
        try:
            if not self._is_inline:
                # Once a fork has been refused, `auto` is inline.
                with contextlib.suppress(*[fork.Refused] * (target.method == "auto")):
                    return self._fork(target)
                self._due = time.monotonic()
            taken = _Taken(target.folder, self._demanded, self._version, self._budget.worked)
            self._methods.save_inline(target, taken.ticket, hold, partial(self._on_inline, taken))
        except Exception as error:
            self._due, self._served = None, self._demanded
            reason = str(error) if isinstance(error, fork.Unlucky) else worker.failure(error)
            self._channel.send(Saved(target.folder, self._served, reason))
            if isinstance(error, fork.Unlucky) or reason.startswith(_PASSING):
                self._retry()

    def _fork(self, target: SaveTo) -> None:
        began, ticket, is_wanted = time.monotonic(), self._demanded, self._demanded > self._served
        terms = self._terms(is_awaited=self._is_awaited(target))
        self._due, self._version = None, self._version + 1
        taken = _Taken(target.folder, ticket, self._version, self._budget.worked)
        self._methods.fork(target, ticket, terms, partial(self._on_end, taken), is_wanted=is_wanted)
        self._tender.wake()
        self._served = ticket
        self._forked_at, self._system_before = time.monotonic(), _system_seconds()
        self._prices = (self._prices[-1], self._forked_at - began)

    def _terms(self, *, is_awaited: bool) -> Terms:
        if is_awaited:
            return Terms(0, math.inf)
        is_urgent = self._last_cell >= _LONG_CELL or self._budget.unsaved >= _MUCH_WORK
        return Terms(0 if is_urgent else holder.HOLD, self._budget.copy_limit)

    # On any thread, with the lock

    def _on_inline(self, taken: _Taken, outcome: Outcome) -> None:
        """The state has stayed due until now, since the save might have had to give way."""
        if not outcome.was_replaced:
            self._served = max(self._served, taken.ticket)
            self._due = None if taken.version == self._version else self._due
        self._on_end(taken, outcome)
        if self._due is not None:
            self._later(0, self.consider)

    def _on_end(self, taken: _Taken, outcome: Outcome) -> None:
        self._budget.pay(outcome.charged)
        if outcome.was_replaced:
            return
        error = outcome.error or ""
        self._channel.send(Saved(taken.folder, taken.ticket, outcome.error))
        if error == holder.TOO_DEAR:
            self._budget.gave_up(outcome.cost, self._shape)
        elif not error:
            self._budget.saved(taken.worked)
        may_do_better = outcome.found.is_premature or error.startswith(_PASSING)
        if may_do_better and taken.version == self._version:
            self._retry()

    def _retry(self) -> None:
        self._pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, 2 * self._pause))
        self._due = time.monotonic() + max(self._pause, self._budget.quiet(self._shape))
        self._later(0, self.consider)

    # On the tender's thread

    def _tend(self) -> float | None:
        forks, target, gauge = self._methods.forks, self._target, self._gauge
        with self._lock:
            self._methods.reap()
            is_rested = time.monotonic() >= gauge.rested_at and not (forks and forks.has_partial)
            may_begin = bool(target and not target.eager and is_rested)
            self._partials.tend(self._take_partial, may_begin=may_begin)
        if gauge.cell_began:
            return 0.05
        return 0.01 if forks else None

    def _take_partial(self, standing: Standing) -> None:
        if target := self._target:
            limit = self._budget.partial_limit(time.monotonic() - self._gauge.cell_began)
            self._methods.take_partial(target, standing, limit, self._partials.note_cost)


def _system_seconds() -> float:
    if sys.platform != "win32":
        return resource.getrusage(resource.RUSAGE_SELF).ru_stime
    return 0
