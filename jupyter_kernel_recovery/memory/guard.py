"""The memory guard: applies each limit to the kernels under it."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..core import pressure
from ..core.enums import Level, LimitSource
from ..core.health import Memory
from ..core.pressure import Enforcer, Measure
from ..core.sizes import format_size, parse_size
from ..host import processes
from ..host.cgroup import Limit
from ..settings.options import KernelRecovery
from ..tasks import Tasks
from . import measures
from .readings import KernelReadings

_LEVELS = list(Level)
#: A kernel that holds less than this share of a limit is not why it is close, and is not told.
_BYSTANDER = 0.1
#: Of our own limit: what a kernel may hold between the end of a stopped cell and its reply.
_OVERRUN = 1.25


@dataclass(frozen=True)
class Pool:
    """One limit, and what is held against it."""

    source: LimitSource
    #: The same for all kernels that share the limit.
    key: object
    total: int
    limit: int
    #: None for a limit that the guard only warns of.
    enforcer: Enforcer | None = None
    #: Given back but not yet reclaimed. It is no part of the total.
    freed: int = 0

    @property
    def actionable(self) -> bool:
        return self.enforcer is not None

    @property
    def room(self) -> int:
        """What can be filled while leaving the user room to work."""
        return int(self.limit * (0.85 if self.actionable else 0.95)) - self.total


class Guard:
    def __init__(
        self, settings: KernelRecovery, tasks: Tasks, name_of: Callable[[str], str]
    ) -> None:
        self._settings, self._tasks, self._name_of = settings, tasks, name_of
        self._writers_killed_at = -pressure.WRITER_GOES
        self._ladders: dict[object, pressure.Ladder] = {}
        self._paces: dict[object, pressure.Pace] = {}
        self._pools: dict[KernelReadings, list[Pool]] = {}
        self._hub_limit: int | None = None
        with contextlib.suppress(ValueError):
            self._hub_limit = parse_size(os.environ.get("MEM_LIMIT"))

    def forget(self, kernel: KernelReadings) -> None:
        self._pools.pop(kernel, None)
        keys = {pool.key for pools in self._pools.values() for pool in pools}
        self._ladders = {key: ladder for key, ladder in self._ladders.items() if key in keys}
        self._paces = {key: pace for key, pace in self._paces.items() if key in keys}

    def next_look(self, kernel: KernelReadings) -> float:
        pools = self._pools.get(kernel, ())
        looks = [
            pressure.next_look(
                p.total, p.limit, active=kernel.active, growing=kernel.has_grown_lately
            )
            for p in pools
            if p.actionable
        ]
        if kernel.reading and not kernel.reading.writer_goes_first:
            cgroups = (pool for pool in pools if pool.source is LimitSource.CGROUP)
            looks += [pressure.next_look_at_writers(p.total + p.freed, p.limit) for p in cgroups]
        return min(looks, default=pressure.SLOWEST)

    def consider(self, fresh: list[KernelReadings], now: float) -> None:
        held: Counter[Limit | None] = Counter()
        for reading in filter(None, (kernel.reading for kernel in {*self._pools, *fresh})):
            held[reading.limit] += reading.used
        for kernel in fresh:
            self._pools[kernel] = self._pools_of(kernel, held)
            self._gauge(kernel)
        pools = {p.key: p for kernel in fresh for p in self._pools[kernel] if p.actionable}
        for pool in pools.values():
            makes_way = pool.source is LimitSource.CGROUP and self._makes_way(pool, now)
            if self._settings.memory_guard == "protect" and not makes_way:
                self._protect(pool, now)

    def _pools_of(self, kernel: KernelReadings, held: Counter[Limit | None]) -> list[Pool]:
        """`held` is by all kernels, under each limit."""
        reading = kernel.reading
        if reading is None:
            return []
        machine, pools = reading.machine, []
        limit, use = reading.limit, reading.cgroup_use
        # A sandbox may show the limit as the machine's size.
        if limit and use and limit.memory <= machine.total:
            who = Enforcer.SYSTEM_WITH_SERVER if reading.takes_us_along else Enforcer.SYSTEM
            who = Enforcer.THROTTLE if limit.throttles else who
            counted = held[limit] + reading.our_share
            total = min(use.total, counted) if use.is_upper_bound else use.total
            pools.append(Pool(LimitSource.CGROUP, limit.folder, total, use.most, who, use.freed))
        elif self._hub_limit:
            pools.append(Pool(LimitSource.HUB, "hub", held.total(), self._hub_limit))
        if ceiling := self._settings.memory_limit:
            pools.append(Pool(LimitSource.SETTING, kernel, reading.used, ceiling, Enforcer.GUARD))
        in_use, most = machine.total - machine.available, machine.total + machine.swap_free
        return [*pools, Pool(LimitSource.MACHINE, "machine", in_use, most)]

    def _gauge(self, kernel: KernelReadings) -> None:
        if kernel.reading is None:
            return
        used, before = kernel.reading.used, kernel.memory.level if kernel.memory else Level.OK

        def level_in(pool: Pool) -> Level:
            bystander = pool.source is LimitSource.MACHINE and used < _BYSTANDER * pool.limit
            if self._settings.memory_guard == "off" or bystander:
                return Level.OK
            level = pressure.level_of(pool.total, pool.limit, before)
            return level if pool.actionable or level is Level.OK else Level.WARNING

        pool = max(self._pools[kernel], key=lambda p: (_LEVELS.index(level_in(p)), -p.limit))
        level = level_in(pool)
        holder = self._holder(pool, used) if level is not Level.OK else None
        memory = Memory(used, pool.limit, level, pool.total, pool.source, holder=holder)
        room = min(p.room for p in self._pools[kernel] if p.source is not LimitSource.HUB)
        kernel.gauge(memory, room)
        if before is Level.OK and level is not Level.OK and used >= _BYSTANDER * pool.limit:
            kernel.warn(memory)
        if kernel.list_is_outdated:
            self._tasks.spawn("listing the largest variables", kernel.list_largest())

    def _sharing(self, pool: Pool) -> list[KernelReadings]:
        return [v for v, pools in self._pools.items() if any(p.key == pool.key for p in pools)]

    def _holder(self, pool: Pool, own: int) -> str | None:
        largest = max(self._sharing(pool), key=lambda kernel: kernel.usage.used)
        if (used := largest.usage.used) <= max(own, pool.total / 3):
            return None
        # Rounded, since each change of these words is an event.
        size = format_size(used - used % (1 << max(0, used.bit_length() - 5)))
        return f"{self._name_of(largest.subject.kernel_id)} (over {size})"

    def _protect(self, pool: Pool, now: float) -> None:
        assert pool.enforcer
        kernels = {str(id(v)): v for v in self._sharing(pool) if v.process.interpreter}
        ladder = self._ladders.setdefault(pool.key, pressure.Ladder(pool.enforcer))
        ladder.enforcer = pool.enforcer
        usages = {name: kernel.usage for name, kernel in kernels.items()}
        if verdict := ladder.judge(pool.total, pool.limit, usages, now):
            kernel, measure = kernels[verdict[0]], verdict[1]
            if measure is Measure.KILL:
                may_wait = pool.enforcer is Enforcer.GUARD and pool.total < pool.limit * _OVERRUN
                if may_wait and measures.cell_has_ended(kernel):
                    return None
                return measures.kill(kernel)
            if measure is Measure.STOP_CELL and not kernel.agent.stops_cells:
                # The others report it themselves.
                kernel.subject.on_cell_stopped()
            self._tasks.spawn("stopping a cell", measures.stop_cell(kernel, pool.total, pool.limit))
        elif pool.source is LimitSource.CGROUP:
            for kernel in kernels.values():
                _watch_if_growing(kernel, pool)

    def _makes_way(self, pool: Pool, now: float) -> bool:
        """A snapshot's memory goes before anyone's cell does, whatever `memory_guard` is."""
        sharing, total = self._sharing(pool), pool.total + pool.freed
        first = all(kernel.reading.writer_goes_first for kernel in sharing if kernel.reading)
        if first:
            # The growth of the cell that a writer is about to save must not count against it.
            self._paces.pop(pool.key, None)
        pace = self._paces.setdefault(pool.key, pressure.Pace())
        pace.note(total, now)
        if pressure.writers_must_go(total, pool.limit, pace.sustained, are_first_choice=first):
            families = filter(None, (kernel.process.family for kernel in sharing))
            if writers := [process for family in families for process in family.writer_processes()]:
                processes.kill_for_memory(writers)
                self._writers_killed_at = now
        return now - self._writers_killed_at < pressure.WRITER_GOES


def _watch_if_growing(kernel: KernelReadings, pool: Pool) -> None:
    reading = kernel.reading
    if not (reading and reading.limit and reading.cgroup_use) or reading.cgroup_use.is_upper_bound:
        return
    # With swap, a step that does not fit in memory is only slow.
    is_near = (
        reading.limit.memory == pool.limit and pool.total > pressure.WATCH_STEPS_AT * pool.limit
    )
    if is_near and kernel.is_at_new_high():
        line = pool.limit if reading.limit.throttles else pressure.stop_line(pool.limit)
        measures.watch_steps(kernel, pool.total, pool.limit, line)
