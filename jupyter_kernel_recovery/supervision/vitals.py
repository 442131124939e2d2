"""One generation's signs of life and memory, as the monitor's readings come in."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import psutil

from ..agents.python.inkernel.layout import STOP_SIGNAL
from ..core import explain, pressure
from ..core.enums import Level, LimitSource
from ..core.health import Memory, Signs, VariableSize, doubt
from ..core.incident import MemoryUse, Sample
from ..host.probe import Machine, Reading
from ..host.processes import Moment
from ..relay.relay import Relay
from ..tasks import happens

if TYPE_CHECKING:
    from .generation import Generation

#: The chart of an incident has a point for each of these many seconds, and this many points.
_HISTORY_STEP, _HISTORY_POINTS = 2.0, 150
_HEARTBEAT = 0.4
_LARGEST_WAIT = 5.0
#: Seconds for which a kernel that has grown is read as if it will again.
_STILL_GROWING = 2.0
#: Seconds of idleness before `recycle_above` applies. The last cell is in a snapshot by then.
_RECYCLE_IDLE = 2.0


class Vitals:
    def __init__(
        self, generation: "Generation", relay: Relay, on_reading: Callable[[], None]
    ) -> None:
        self.generation, self.relay, self.on_reading = generation, relay, on_reading
        self.reading: Reading | None = None
        self.memory: Memory | None = None
        #: What a restore may fill under the limit that has least to spare.
        self.room = 2**62
        self.largest: tuple[VariableSize, ...] = ()
        #: When the monitor last looked, and is to look next.
        self.looked_at = self.due = 0.0
        self.growing = self.restoring = False
        self._history: deque[tuple[float, int]] = deque(maxlen=_HISTORY_POINTS)
        self._silent_for, self._beat_at = 0.0, time.monotonic()
        self._read = asyncio.Event()
        self._cpu_moved = False
        #: Bytes a second, between the last two readings; and when the last was taken.
        self._growth = self._read_at = 0.0
        self._cgroup: object = None
        self._grew_at, self._grew_from = 0.0, 0
        #: Stands for the running cell; when that began; and the most that it is known to have held.
        self.cell: object = None
        self.cell_began: Moment | None = None
        self.cell_high = 0
        #: The signal that the guard last sent to stop that cell, and when.
        self.signalled: tuple[int, float] | None = None

    @property
    def active(self) -> bool:
        family = self.generation.family
        writing = bool(family and family.writers)
        return self.relay.busy or self.growing or self.restoring or writing

    @property
    def doubt(self) -> str | None:
        generation, reading = self.generation, self.reading
        local = reading if generation.interpreter or not generation.was_ready else None
        sockets = self.relay.sockets
        excused = self.relay.busy or self._cpu_moved or not (sockets and sockets.has_heartbeat)
        return doubt(
            Signs(
                silent_for=self._silent_for,
                stopped=bool(local and local.status == psutil.STATUS_STOPPED),
                frozen=bool(local and local.frozen),
                working=bool(local and excused and local.status != psutil.STATUS_TRACING_STOP),
                lost_contact=generation.lost_contact,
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
        return pressure.Usage(self.reading.used if self.reading else 0, self.cell, self.has_agent)

    @property
    def has_agent(self) -> bool:
        """The kernel can raise a MemoryError in its cell."""
        return bool((link := self.generation.link) and link.python and STOP_SIGNAL)

    def follow_cells(self) -> None:
        cell = self.relay.ledger.current_cell or ("direct" if self.relay.busy else None)
        if cell != self.cell:
            self.cell, self.cell_began = cell, Moment.now() if cell else None
            self.cell_high, self._grew_at = self.usage.used, time.monotonic()
            # A kernel may answer its cell, and only then die of the signal.
            self.signalled = None if cell else self.signalled

    def take(self, reading: Reading | None, now: float) -> None:
        self.looked_at = now
        self._read.set()
        self._listen(now)
        if reading is None:
            return
        before, self.reading = self.reading, reading
        grown = max(0, reading.used - before.used) if before else 0
        self.growing = grown > 2**20
        self._grew_from = min(self._grew_from, reading.used)
        if reading.used - self._grew_from > 2**20:
            self._grew_at, self._grew_from = now, reading.used
        self._growth, self._read_at = grown / max(now - self._read_at, pressure.FASTEST), now
        self._cpu_moved = bool(before and reading.cpu_seconds - before.cpu_seconds > 0.05)
        if not self._history or now - self._history[-1][0] >= _HISTORY_STEP:
            self._history.append((now, reading.used))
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
        now = time.monotonic()
        points = [*self._history, (self.looked_at, self.memory.used_bytes)]
        history = tuple(Sample(round(now - then, 2), used) for then, used in points)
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
        unseen = int(self._growth * min(1, time.monotonic() - self._read_at))
        before, used = self.reading.machine, self.reading.used + unseen
        free = min(before.available + before.swap_free - unseen, after.available + after.swap_free)
        return pressure.is_starved(free, after.total, used)

    def idle_above(self, ceiling: int) -> int | None:
        """What the kernel holds, if that is over the ceiling and it may be recycled now."""
        used = self.memory.used_bytes if self.memory else 0
        # Only after a cell: a kernel that starts out too large would be recycled for ever.
        if used > ceiling and self.relay.progress.finished_count and not self.doubt:
            return used if self.relay.idle_for(_RECYCLE_IDLE) else None
        return None

    async def warn(self, memory: Memory) -> None:
        """The notice is posted at once, and again with the variables if the kernel names them."""
        audience, link = self.relay.audience, self.generation.link
        total, limit = memory.total_bytes, memory.limit_bytes
        audience.post_notice("memory", explain.memory_warning(total, limit, (), memory.holder))
        sizes = await link.ask_largest(_LARGEST_WAIT) if link and link.python else []
        if sizes and self.memory and self.memory.level is not Level.OK:
            self.largest = tuple(VariableSize(name, size) for name, size in sizes)
            words = explain.memory_warning(total, limit, self.largest, self.holder)
            audience.reword_notice("memory", words)

    def calm_down(self) -> None:
        self.largest = ()
        self.relay.audience.post_notice("memory", None)

    def _listen(self, now: float) -> None:
        sockets, elapsed = self.relay.sockets, now - self._beat_at
        if elapsed < _HEARTBEAT or sockets is None or not self.generation.was_ready:
            return
        self._beat_at = now
        # A pause of our own, as in a suspended laptop, is not the kernel's silence.
        awake = min(elapsed, pressure.SLOWEST + 0.5)
        self._silent_for = 0.0 if sockets.beat() else self._silent_for + awake

    def _tell_cgroup(self, reading: Reading) -> None:
        link, limit = self.generation.link, reading.limit
        if link and link.python and limit != self._cgroup:
            self._cgroup = limit
            cgroup = limit and {
                "version": limit.version,
                "folder": str(limit.folder),
                "limit": limit.memory,
                "oom_group": limit.oom_group,
            }
            link.send("cgroup", cgroup=cgroup)
