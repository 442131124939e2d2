"""Takes readings of all kernels, on one thread, each as often as its situation calls for."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

from ..core.pressure import FASTEST, SLOWEST
from ..host.alarms import Alarm
from ..host.cgroup import Limit
from ..host.probe import Reading, Survey
from ..host.processes import ProcessTable
from ..settings.options import KernelRecovery
from ..tasks import ErrorLog, Tasks
from .guard import Guard, Told
from .vitals import Vitals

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
        faults: ErrorLog,
        told: Told,
    ) -> None:
        self._table, self._faults = table, faults
        self._tasks = Tasks(faults)
        self._guard = Guard(settings, self._tasks, told)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="kernel-recovery-monitor")
        self._watched: dict[Vitals, None] = {}
        self._alarms: dict[Limit, Alarm] = {}
        self._alarmed_until: dict[Limit | None, float] = {}
        self._survey: Survey | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._reading = False

    def add(self, vitals: Vitals) -> None:
        self._watched[vitals] = None
        self.look_soon(vitals)

    def remove(self, vitals: Vitals) -> None:
        self._watched.pop(vitals, None)
        self._guard.forget(vitals)
        self._update_alarms()

    def look_soon(self, vitals: Vitals) -> None:
        if vitals in self._watched:
            gap = min(_CELL_GAP, self._guard.next_look(vitals))
            self._look_at(vitals, max(time.monotonic() + FASTEST, vitals.looked_at + gap))

    def look_at_neighbours(self, vitals: Vitals) -> None:
        """A kernel has died. If that was an OOM kill, the others must be seen to outlive it."""
        if vitals.reading:
            self._ring(vitals.reading.limit, lasting=0)

    async def close(self) -> None:
        self._watched.clear()
        self._update_alarms()
        if self._timer:
            self._timer.cancel()
        await self._tasks.close()
        self._thread.shutdown()

    def _look_at(self, vitals: Vitals, when: float) -> None:
        vitals.due = min(vitals.due, when)
        self._wake_at(vitals.due)

    def _wake_at(self, when: float) -> None:
        if when < self._timer_due and not self._reading:
            if self._timer:
                self._timer.cancel()
            self._timer_due = when
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(max(0, when - time.monotonic()), self._wake)

    def _wake(self) -> None:
        self._timer_due, self._reading = math.inf, True
        self._tasks.spawn("monitoring kernels", self._round())

    async def _round(self) -> None:
        due = [vitals for vitals in self._watched if vitals.due <= time.monotonic() + 0.001]
        for vitals in due:
            vitals.due = math.inf
        results: dict[Vitals, tuple[Reading | None, bool]] = {}
        try:
            with self._faults.contained("reading from the host"):
                results = await asyncio.wrap_future(self._thread.submit(self._read, due))
            self._apply({v: result for v, result in results.items() if v in self._watched})
        finally:
            for vitals in due:
                vitals.due = min(
                    vitals.due, self._next_due(vitals, results.get(vitals, (None, False))[1])
                )
            self._reading = False
            self._wake_at(min((vitals.due for vitals in self._watched), default=math.inf))

    def _read(self, due: list[Vitals]) -> dict[Vitals, tuple[Reading | None, bool]]:
        self._survey = survey = Survey(self._survey)
        self._table.refresh(if_older_than=_CELL_GAP)
        results = {}
        for vitals in due:
            probe, stderr = vitals.generation.probe, vitals.generation.stderr
            results[vitals] = (
                probe.read(survey) if probe else None,
                bool(stderr and stderr.pump()),
            )
        return results

    def _apply(self, results: dict[Vitals, tuple[Reading | None, bool]]) -> None:
        now = time.monotonic()
        for vitals, (reading, _) in results.items():
            vitals.take(reading, now)
        self._guard.consider([v for v, (reading, _) in results.items() if reading], now)
        self._update_alarms()
        for vitals in results:
            vitals.on_reading()

    def _next_due(self, vitals: Vitals, flooding_stderr: bool) -> float:
        now, wait = time.monotonic(), self._guard.next_look(vitals)
        if vitals.active or not vitals.generation.was_ready or vitals.doubt:
            wait = min(wait, _ATTENTIVE)
        limit = vitals.reading.limit if vitals.reading else None
        if flooding_stderr or now < self._alarmed_until.get(limit, 0):
            wait = min(wait, _ALARMED)
        # Quiet kernels are read together, so that the server wakes once for all of them.
        return (now // SLOWEST + 1) * SLOWEST if wait >= SLOWEST else now + wait

    def _update_alarms(self) -> None:
        wanted = {v.reading.limit for v in self._watched if v.reading and v.reading.limit}
        for limit in self._alarms.keys() - wanted:
            self._alarms.pop(limit).close()
            self._alarmed_until.pop(limit, None)
        for limit in wanted - self._alarms.keys():
            self._alarms[limit] = Alarm(limit, lambda limit=limit: self._ring(limit))  # type: ignore[misc]

    def _ring(self, limit: Limit | None, lasting: float = _ALARM_LASTS) -> None:
        now = time.monotonic()
        if lasting:
            self._alarmed_until[limit] = now + lasting
        for vitals in self._watched:
            if vitals.reading and vitals.reading.limit == limit:
                self._look_at(vitals, max(now, vitals.looked_at + FASTEST / 2))
