"""The kernel's side of its inline saves: it starts them, waits for them, and has them give way."""

from __future__ import annotations

import math
import time
from typing import Callable

from ..boards import Gauge
from ..chunks import NoSnapshot, Written
from ..forks import Outcome
from ..holder import rested_at
from ..protocol import Cgroup
from ..standing import Standing
from ..worker import Job
from .interpreter import Loan
from .run import GAVE_WAY, Kernel, Run

NO_THREAD = "the kernel could start neither a process nor a thread"
#: Seconds without progress after which nobody waits any longer.
_STALLED = 10.0
_LOOK = 0.01


class Runs:
    """`give_way` is for any thread. The rest is for one at a time."""

    def __init__(
        self, gauge: Gauge, soon: Callable[[Callable[[], None]], None], hurry: Callable[[], None]
    ) -> None:
        """`hurry` has `reap` called."""
        self._gauge, self._soon, self._hurry = gauge, soon, hurry
        self._runs: list[tuple[Run, Callable[[Outcome], None]]] = []
        self._loan, self._written = Loan(), Written()
        #: What the next is expected to take, from the last two. None until one has been tried.
        self._prices: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def is_reading(self) -> bool:
        return any(not run.is_stopped for run, _ in self._runs)

    @property
    def price(self) -> float | None:
        return min(self._prices, default=None)

    def start(
        self,
        job: Job,
        cgroup: Cgroup | None,
        standing: Standing | None,
        *,
        sign: Callable[[], None],
        on_end: Callable[[Outcome], None],
        has_gui: bool,
        hold: float | None = None,
    ) -> None:
        """With `hold`, the main thread waits for it, and after that many seconds it gives way."""
        kernel = Kernel(
            self._soon, sign, self._hurry, self._loan, self._written, cgroup, standing, has_gui
        )
        run = Run(job, kernel, is_main_held=hold is not None)
        try:
            run.start(after=self._runs[-1][0] if self._runs else None)
        except RuntimeError:
            raise NoSnapshot(NO_THREAD) from None
        self._runs = [*self._runs, (run, on_end)]
        if hold is not None:
            self._wait(run, hold)
            self.reap()

    def give_way(self) -> None:
        for run, _ in self._runs:
            run.give_way()
        self._loan.give_back()

    def reap(self) -> None:
        while self._runs and self._runs[0][0].has_ended.is_set():
            (run, on_end), *self._runs = self._runs
            self._gauge.rested_at = rested_at(self._gauge.rested_at, run.cpu_seconds)
            if run.seconds < math.inf:
                self._prices = (*self._prices[-1:], run.seconds)
            cost = min(run.seconds, time.perf_counter() - run.began)
            on_end(Outcome(run.error == GAVE_WAY, run.error, cost, 0, run.harms))

    def _wait(self, run: Run, seconds: float) -> None:
        try:
            while (now := time.perf_counter()) < run.ticked_at + _STALLED:
                if (left := run.began + seconds - now) <= 0:
                    # The whole cost is not known, so the next try waits until it could pay twice.
                    self._prices = (2 * seconds,)
                    break
                if run.has_ended.wait(min(left, _LOOK)):
                    break
        finally:
            run.give_way()
