"""One generation's signs of life and memory, as the monitor's readings come in."""

import asyncio
import dataclasses
from collections import deque
from collections.abc import Callable

import psutil

from ..agents.base import Agent
from ..agents.protocol import Cgroup, NoCgroup
from ..agents.python.inkernel.protocol import FEW, LARGE
from ..core import explain, pressure
from ..core.enums import Level, LimitSource
from ..core.health import Memory, Signs, VariableSize, doubt
from ..core.incident import MemoryUse, Sample
from ..host.probe import Machine, Reading, Survey
from ..host.processes import Moment
from ..process.base import KernelProcess
from ..relay.relay import Relay
from ..relay.sessions import ClientSessions
from ..relay.transport import Transport
from ..tasks import happens, now

#: The chart of an incident has a point for each of these many seconds, and this many points.
_HISTORY_STEP, _HISTORY_POINTS = 2.0, 150
_HEARTBEAT = 0.4
_LARGEST_WAIT = 5.0
#: The largest variables are listed again after this many bytes, but no sooner than these seconds.
_LIST_STEP, _LIST_PAUSE = 8 * 2**20, 1.0
#: Seconds for which a kernel that has grown is read as if it will again.
_STILL_GROWING = 2.0
#: A cell's steps are watched again each time that it has grown this much.
_NEW_HIGH = 4 * 2**20


@dataclasses.dataclass(frozen=True)
class Subject:
    """The kernel that is read, the same for all its generations."""

    kernel_id: str
    relay: Relay
    sessions: ClientSessions
    on_reading: Callable[[], None]
    on_cell_stopped: Callable[[], None]


class KernelReadings:
    def __init__(
        self, subject: Subject, process: KernelProcess, agent: Agent, transport: Transport | None
    ) -> None:
        self.subject, self.process, self.agent = subject, process, agent
        self._relay, self._sessions, self._transport = subject.relay, subject.sessions, transport
        self.reading: Reading | None = None
        self.memory: Memory | None = None
        #: What a restore may fill under the limit that has least to spare.
        self.room = 2**62
        self._largest: tuple[VariableSize, ...] = ()
        #: While a warning stands: the kernel's size and last cell when they were listed, and when.
        self._listed: tuple[int, int, float] | None = None
        self._is_listing = False
        self.looked_at = 0.0
        self._growing = self._restoring = False
        self._history: deque[tuple[float, int]] = deque(maxlen=_HISTORY_POINTS)
        self._silent_for, self._beat_at = 0.0, now()
        self._read = asyncio.Event()
        self._cpu_moved = False
        #: Bytes a second, between the last two readings; and when the last was taken.
        self._growth = self._read_at = 0.0
        self._cgroup: object = None
        self._grew_at, self._grew_from = 0.0, 0
        #: Stands for the running cell; when that began; and the most that it is known to have held.
        self.cell: object = None
        self.cell_began: Moment | None = None
        self._cell_high = 0
        #: The signal that the guard last sent to stop that cell, and when.
        self.signalled: tuple[int, float] | None = None
        self.killed_by_guard = False

    @property
    def active(self) -> bool:
        family = self.process.family
        writing = bool(family and family.writers)
        return self._relay.busy or self._growing or self._restoring or writing

    @property
    def doubt(self) -> str | None:
        process, transport = self.process, self._transport
        local = self.reading if process.interpreter or not process.was_ready else None
        excused = self._relay.busy or self._cpu_moved or not (transport and transport.has_heartbeat)
        return doubt(
            Signs(
                silent_for=self._silent_for,
                stopped=bool(local and local.status == psutil.STATUS_STOPPED),
                frozen=bool(local and local.frozen),
                working=bool(local and excused and local.status != psutil.STATUS_TRACING_STOP),
                lost_contact=process.lost_contact,
            )
        )

    @property
    def has_grown_lately(self) -> bool:
        return self.looked_at - self._grew_at < _STILL_GROWING

    @property
    def holder(self) -> str | None:
        return self.memory.holder if self.memory else None

    @property
    def usage(self) -> pressure.Usage:
        used = self.reading.used if self.reading else 0
        return pressure.Usage(used, self.cell, bears_two_stops=self.agent.stops_cells)

    def follow(self, process: KernelProcess) -> None:
        self.process = process

    def expect_growth(self, *, restoring: bool) -> None:
        self._restoring = restoring

    def read(self, survey: Survey) -> tuple[Reading | None, bool]:
        """Blocks. Also says whether the kernel floods its stderr or stdout."""
        probe, floods = self.process.probe, [c.pump() for c in self.process.captures.values()]
        return probe.read(survey) if probe else None, any(floods)

    def follow_cells(self) -> None:
        cell = self._relay.current_cell or ("direct" if self._relay.busy else None)
        if cell != self.cell:
            self.cell, self.cell_began = cell, Moment.now() if cell else None
            self._cell_high, self._grew_at = self.usage.used, now()
            # A kernel may answer its cell, and only then die of the signal.
            self.signalled = None if cell else self.signalled

    def take(self, reading: Reading | None, at: float) -> None:
        self.looked_at = at
        self._read.set()
        self._listen(at)
        if reading is None:
            return
        before, self.reading = self.reading, reading
        grown = max(0, reading.used - before.used) if before else 0
        self._growing = grown > 2**20
        self._grew_from = min(self._grew_from, reading.used)
        if reading.used - self._grew_from > 2**20:
            self._grew_at, self._grew_from = at, reading.used
        self._growth, self._read_at = grown / max(at - self._read_at, pressure.FASTEST), at
        self._cpu_moved = bool(before and reading.cpu_seconds - before.cpu_seconds > 0.05)
        if not self._history or at - self._history[-1][0] >= _HISTORY_STEP:
            self._history.append((at, reading.used))
        elif reading.used > self._history[-1][1]:
            self._history[-1] = (self._history[-1][0], reading.used)
        self._tell_cgroup(reading)

    async def fresh_memory(self) -> Memory | None:
        """The next reading, which must already have been asked for."""
        self._read.clear()
        await happens(self._read, 0.5)
        return self.memory

    def memory_use(self) -> MemoryUse | None:
        if self.memory is None:
            return None
        points = [*self._history, (self.looked_at, self.memory.used_bytes)]
        history = tuple(Sample(round(now() - then, 2), used) for then, used in points)
        return MemoryUse(self.memory.used_bytes, self.memory.limit_bytes, history)

    @property
    def near_shared_limit(self) -> bool:
        memory = self.memory
        if memory is None or memory.limit_source is LimitSource.SETTING:
            return False
        return memory.total_bytes >= pressure.watch_line(memory.limit_bytes)

    def was_starved(self, after: Machine) -> bool:
        """The worst came after the last reading, and the death has since freed the memory."""
        if self.reading is None:
            return False
        unseen = int(self._growth * min(1, now() - self._read_at))
        before, used = self.reading.machine, self.reading.used + unseen
        free = min(before.available + before.swap_free - unseen, after.available + after.swap_free)
        return pressure.is_starved(free, after.total, used)

    def gauge(self, memory: Memory, room: int) -> None:
        """The guard's view of the last reading."""
        if memory.level is Level.OK and self.memory and self.memory.level is not Level.OK:
            self._largest, self._listed = (), None
            self._sessions.post_notice("memory", None)
        self.memory, self.room = dataclasses.replace(memory, largest=self._largest), room

    def is_at_new_high(self) -> bool:
        """True once for each step by which the running cell grows."""
        is_new = self.cell is not None and self.usage.used >= self._cell_high + _NEW_HIGH
        self._cell_high = self.usage.used if is_new else self._cell_high
        return is_new

    def note_signal(self, number: int) -> None:
        self.signalled = (number, now())

    def note_kill(self) -> None:
        self.killed_by_guard = True

    async def ask_largest(self) -> tuple[VariableSize, ...] | None:
        return await self.agent.largest(_LARGEST_WAIT)

    def warn(self, memory: Memory) -> None:
        """The notice is posted at once, and again with the variables if the kernel names them."""
        words = explain.memory_warning(memory.total_bytes, memory.limit_bytes, (), memory.holder)
        self._sessions.post_notice("memory", words)
        self._listed = (0, -1, -_LIST_PAUSE)

    @property
    def list_is_outdated(self) -> bool:
        """While memory is low: a cell has ended, or the kernel's size has changed."""
        if self._listed is None or self._is_listing:
            return False
        used, count, at = self._listed
        has_moved = abs(self.usage.used - used) >= _LIST_STEP
        has_run = count != self._relay.progress.finished_count
        return (has_moved or has_run) and now() - at >= _LIST_PAUSE

    async def list_largest(self) -> None:
        self._listed = (self.usage.used, self._relay.progress.finished_count, now())
        self._is_listing = True
        try:
            sizes = await self.ask_largest()
        finally:
            self._is_listing = False
        if sizes is not None and (memory := self.memory) and memory.level is not Level.OK:
            self._largest = tuple(size for size in sizes[:FEW] if size.bytes >= LARGE)
            self.memory = dataclasses.replace(memory, largest=self._largest)
            total, limit = memory.total_bytes, memory.limit_bytes
            words = explain.memory_warning(total, limit, self._largest, self.holder)
            self._sessions.reword_notice("memory", words)
            self.subject.on_reading()

    def _listen(self, at: float) -> None:
        elapsed = at - self._beat_at
        if elapsed < _HEARTBEAT or self._transport is None or not self.process.was_ready:
            return
        self._beat_at = at
        # A pause of our own, as in a suspended laptop, is not the kernel's silence.
        awake = min(elapsed, pressure.SLOWEST + 0.5)
        self._silent_for = 0.0 if self._transport.beat() else self._silent_for + awake

    def _tell_cgroup(self, reading: Reading) -> None:
        if self.agent.runtime and (limit := reading.limit) != self._cgroup:
            self._cgroup = limit
            cgroup = limit and Cgroup(
                limit.version, str(limit.folder), limit.memory, limit.oom_group
            )
            self.agent.send(cgroup or NoCgroup())
