"""Takes readings of all kernels, on one thread, each as often as its situation calls for."""

import asyncio
import math
from collections.abc import Callable

from ..core.pressure import FASTEST, SLOWEST
from ..error_log import ErrorLog
from ..host.alarms import Alarm
from ..host.cgroup import Limit
from ..host.probe import Reading, Survey
from ..host.processes import ProcessTable
from ..settings.options import KernelRecovery
from ..tasks import Tasks, Threads, now
from .guard import Guard
from .readings import KernelReadings

#: Seconds between readings of a kernel that is busy, starting or in doubt, at the most.
_ATTENTIVE = 0.25
#: Cells that come faster than this share a reading.
_CELL_GAP = 0.05
#: After a cgroup's alarm, its kernels are read this often, for this long.
_ALARMED, _ALARM_LASTS = 0.01, 0.3


class Monitor:
    def __init__(
        self,
        settings: KernelRecovery,
        table: ProcessTable,
        errors: ErrorLog,
        name_of: Callable[[str], str],
        threads: Threads,
    ) -> None:
        self._table, self._errors = table, errors
        self._tasks = Tasks(errors)
        self._guard = Guard(settings, self._tasks, name_of)
        self._thread = threads(1, "kernel-recovery-monitor")
        #: When each is to be read next.
        self._watched: dict[KernelReadings, float] = {}
        self._alarms: dict[Limit, Alarm] = {}
        self._alarmed_until: dict[Limit | None, float] = {}
        self._survey: Survey | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._reading = False

    def add(self, kernel: KernelReadings) -> None:
        self._watched[kernel] = math.inf
        self.look_soon(kernel)

    def remove(self, kernel: KernelReadings) -> None:
        self._watched.pop(kernel, None)
        self._guard.forget(kernel)
        self._update_alarms()

    def look_soon(self, kernel: KernelReadings) -> None:
        if kernel in self._watched:
            gap = min(_CELL_GAP, self._guard.next_look(kernel))
            self._look_at(kernel, max(now() + FASTEST, kernel.looked_at + gap))

    def look_at_neighbours(self, kernel: KernelReadings) -> None:
        """A kernel has died. If that was an OOM kill, the others must be seen to outlive it."""
        if kernel.reading:
            self._ring(kernel.reading.limit, lasting=0)

    async def close(self) -> None:
        self._watched.clear()
        self._update_alarms()
        if self._timer:
            self._timer.cancel()
        await self._tasks.close()
        self._thread.shutdown()

    def _look_at(self, kernel: KernelReadings, when: float) -> None:
        self._watched[kernel] = min(self._watched[kernel], when)
        self._wake_at(when)

    def _wake_at(self, when: float) -> None:
        if when < self._timer_due and not self._reading:
            if self._timer:
                self._timer.cancel()
            self._timer_due = when
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(max(0, when - now()), self._wake)

    def _wake(self) -> None:
        self._timer_due, self._reading = math.inf, True
        self._tasks.spawn("monitoring kernels", self._round())

    async def _round(self) -> None:
        due = [kernel for kernel, when in self._watched.items() if when <= now() + 0.001]
        self._watched.update(dict.fromkeys(due, math.inf))
        results: dict[KernelReadings, tuple[Reading | None, bool]] = {}
        try:
            with self._errors.contained("reading from the host"):
                results = await asyncio.wrap_future(self._thread.submit(self._read, due))
            self._apply({v: result for v, result in results.items() if v in self._watched})
        finally:
            for kernel in self._watched.keys() & due:
                self._look_at(kernel, self._next_due(kernel, results.get(kernel, (None, False))[1]))
            self._reading = False
            self._wake_at(min(self._watched.values(), default=math.inf))

    def _read(self, due: list[KernelReadings]) -> dict[KernelReadings, tuple[Reading | None, bool]]:
        self._survey = survey = Survey(self._survey)
        self._table.refresh(if_older_than=_CELL_GAP)
        return {kernel: kernel.read(survey) for kernel in due}

    def _apply(self, results: dict[KernelReadings, tuple[Reading | None, bool]]) -> None:
        at = now()
        for kernel, (reading, _) in results.items():
            kernel.take(reading, at)
        self._guard.consider([v for v, (reading, _) in results.items() if reading], at)
        self._update_alarms()
        for kernel in results:
            kernel.subject.on_reading()

    def _next_due(self, kernel: KernelReadings, is_flooding: bool) -> float:
        at, wait = now(), self._guard.next_look(kernel)
        if kernel.active or not kernel.process.was_ready or kernel.doubt:
            wait = min(wait, _ATTENTIVE)
        limit = kernel.reading.limit if kernel.reading else None
        if is_flooding or at < self._alarmed_until.get(limit, 0):
            wait = min(wait, _ALARMED)
        # Quiet kernels are read together, so that the server wakes once for all of them.
        return (at // SLOWEST + 1) * SLOWEST if wait >= SLOWEST else at + wait

    def _update_alarms(self) -> None:
        wanted = {v.reading.limit for v in self._watched if v.reading and v.reading.limit}
        for limit in self._alarms.keys() - wanted:
            self._alarms.pop(limit).close()
            self._alarmed_until.pop(limit, None)
        for limit in wanted - self._alarms.keys():
            self._alarms[limit] = Alarm(limit, lambda limit=limit: self._ring(limit))  # type: ignore[misc]

    def _ring(self, limit: Limit | None, lasting: float = _ALARM_LASTS) -> None:
        at = now()
        if lasting:
            self._alarmed_until[limit] = at + lasting
        for kernel in self._watched:
            if kernel.reading and kernel.reading.limit == limit:
                self._look_at(kernel, max(at, kernel.looked_at + FASTEST / 2))
