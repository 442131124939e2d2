"""Takes a snapshot by the method that applies: in a fork, or inline."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import mmap
import time
from functools import partial
from typing import Callable

from . import fork, holder, room, writer
from .boards import Gauge
from .chunks import NoSnapshot
from .forks import Forks, Outcome
from .holder import Terms
from .inline.runs import Runs
from .jobs import Jobs
from .lessons import Lessons
from .namespace import Namespace
from .protocol import ITSELF, Cgroup, Report, SaveTo, Writing
from .stacks import OtherThreads
from .standing import Standing

#: Seconds for which `auto` saves inline once a fork has been refused.
_WITHOUT_FORKS = 30.0
#: Seconds. A briefer inline save leaves too few dirty pages to matter under a memory limit.
_LONG_HOLD = 1.0
_CANNOT_FORK = "snapshot_method is fork, and this system has no fork that is safe"

OnEnd = Callable[[Outcome], None]


class Methods:
    """For one thread at a time. `reap` calls each snapshot's `on_end`."""

    def __init__(
        self,
        namespace: Namespace,
        jobs: Jobs,
        send: Callable[[Report], None],
        *,
        may_fork: bool,
        soon: Callable[[Callable[[], None]], None],
        hurry: Callable[[], None],
    ) -> None:
        self._namespace, self._jobs, self._send = namespace, jobs, send
        self.gauge, self.lessons = Gauge.shared(), Lessons()
        self.cgroup: Cgroup | None = None
        self.inline = Runs(self.gauge, soon, hurry)
        self.forks: Forks | None = None
        if may_fork and (forker := fork.Forker()).is_possible:
            self.forks = Forks(forker, self.gauge)
        self._refused_at, self._was_midway = -math.inf, False

    @property
    def has_gui(self) -> bool:
        return self._namespace.shell.kernel.eventloop is not None

    def is_inline(self, target: SaveTo | None) -> bool:
        if target and target.method != "auto":
            return target.method == "inline"
        return self.forks is None or time.monotonic() < self._refused_at + _WITHOUT_FORKS

    def reap(self) -> None:
        self.inline.reap()
        if self.forks is not None:
            self.forks.reap()

    def fork(
        self,
        target: SaveTo,
        ticket: int,
        terms: Terms,
        on_end: OnEnd,
        *,
        is_wanted: bool = False,
        standing: Standing | None = None,
    ) -> None:
        if self.forks is None:
            raise NoSnapshot(_CANNOT_FORK)
        threads, as_of = OtherThreads(), self._namespace.as_of
        job = self._jobs.for_a_fork(target, threads, sync=bool(self.cgroup), standing=standing)
        if not room.may_fork(self.cgroup, job.pages * mmap.PAGESIZE):
            raise fork.Unlucky(writer.NO_ROOM)

        def announce(pid: int) -> None:
            self._send(Writing(pid, target.folder, as_of, ticket, terms.is_partial))

        try:
            with contextlib.closing(threads):
                self.forks.start(
                    job,
                    self.lessons.harms,
                    terms,
                    self.cgroup,
                    announce=announce,
                    on_end=partial(self._learn, on_end, terms.is_partial, threads.exist),
                    is_wanted=is_wanted,
                )
        except fork.Refused:
            self._refused_at = time.monotonic()
            raise

    def save_inline(
        self,
        target: SaveTo,
        ticket: int,
        hold: float | None,
        on_end: OnEnd,
        standing: Standing | None = None,
    ) -> None:
        """With `hold`, the main thread waits for it, and after that many seconds it gives way."""
        sync = bool(self.cgroup) and (hold is None or hold > _LONG_HOLD)
        job = self._jobs.inline(target, sync=sync, standing=standing)
        report = Writing(ITSELF, target.folder, self._namespace.as_of, ticket, job.is_partial)
        sign = partial(self._send, report)

        def tell_the_kind(outcome: Outcome) -> None:
            if not outcome.error and (report.is_partial or self._was_midway):
                self._was_midway = report.is_partial
                sign()
            on_end(outcome)

        self.inline.start(
            job,
            self.cgroup,
            standing,
            sign=sign,
            on_end=tell_the_kind,
            has_gui=self.has_gui,
            hold=hold,
        )

    def take_partial(
        self, target: SaveTo, standing: Standing, limit: float, note_cost: Callable[[float], None]
    ) -> None:
        """One that was given up counts double, since its whole cost is not known."""

        def on_end(outcome: Outcome) -> None:
            is_cut = outcome.error == holder.TOO_DEAR or (is_inline and outcome.was_replaced)
            note_cost(outcome.cost * (2 if is_cut else 1))

        with contextlib.suppress(fork.Unlucky, NoSnapshot):
            if is_inline := self.is_inline(target):
                self.save_inline(target, 0, limit, on_end, standing)
            else:
                self.fork(target, 0, Terms(0, limit, is_partial=True), on_end, standing=standing)

    def _learn(
        self, on_end: OnEnd, is_partial: bool, beside_threads: bool, outcome: Outcome
    ) -> None:
        if (outcome.error or "").startswith(fork.Refused.WORDS):
            self._refused_at = time.monotonic()
        if is_partial:
            self.lessons.harms.classes.update(outcome.found.classes)
        elif not outcome.was_replaced:
            may_do_better = self.lessons.learn(outcome.found, beside_threads=beside_threads)
            found = dataclasses.replace(outcome.found, is_premature=may_do_better)
            outcome = dataclasses.replace(outcome, found=found)
        on_end(outcome)
