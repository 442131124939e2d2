"""The memory guard: applies each limit to the kernels under it."""

import contextlib
import os
from dataclasses import dataclass
from typing import Protocol

from ..core import pressure
from ..core.enums import Level, LimitSource
from ..core.health import Memory
from ..core.pressure import Enforcer, Measure
from ..core.sizes import MiB, format_size, parse_size
from ..host import processes
from ..settings.options import KernelRecovery
from ..tasks import Tasks
from . import measures
from .vitals import Vitals

_LEVELS = list(Level)
#: A kernel that holds less than this share of a limit is not why it is close, and is not told.
_BYSTANDER = 0.1
#: Seconds that a killed writer's memory may take to come back.
_WRITER_GOES = 0.1
#: A cell's steps are watched again each time that it has grown this much.
_NEW_HIGH = 4 * MiB


class Told(Protocol):
    def cell_stopped(self) -> None: ...
    def name_of(self, kernel_id: str) -> str: ...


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
    def __init__(self, settings: KernelRecovery, tasks: Tasks, told: Told) -> None:
        self._settings, self._tasks, self._told = settings, tasks, told
        self._writers_killed_at = -_WRITER_GOES
        self._ladders: dict[object, pressure.Ladder] = {}
        self._pools: dict[Vitals, list[Pool]] = {}
        self._hub_limit: int | None = None
        with contextlib.suppress(ValueError):
            self._hub_limit = parse_size(os.environ.get("MEM_LIMIT"))

    def forget(self, vitals: Vitals) -> None:
        self._pools.pop(vitals, None)
        keys = {pool.key for pools in self._pools.values() for pool in pools}
        self._ladders = {key: ladder for key, ladder in self._ladders.items() if key in keys}

    def next_look(self, vitals: Vitals) -> float:
        pools = self._pools.get(vitals, ())
        looks = (
            pressure.next_look(
                p.total, p.limit, active=vitals.active, growing=vitals.has_grown_lately
            )
            for p in pools
            if p.actionable
        )
        return min(looks, default=pressure.SLOWEST)

    def consider(self, fresh: list[Vitals], now: float) -> None:
        everyone = {*self._pools, *fresh}
        held = sum(v.reading.used for v in everyone if v.reading) if self._hub_limit else 0
        for vitals in fresh:
            self._pools[vitals] = self._pools_of(vitals, held)
            self._gauge(vitals)
        if self._settings.memory_guard == "protect":
            pools = {p.key: p for vitals in fresh for p in self._pools[vitals] if p.actionable}
            for pool in pools.values():
                self._protect(pool, now)

    def _pools_of(self, vitals: Vitals, held_by_all: int) -> list[Pool]:
        reading = vitals.reading
        if reading is None:
            return []
        machine, pools = reading.machine, []
        if reading.limit and (use := reading.cgroup_use) and reading.limit.memory < machine.total:
            who = Enforcer.SYSTEM_WITH_SERVER if reading.takes_us_along else Enforcer.SYSTEM
            key = reading.limit.folder
            pools.append(Pool(LimitSource.CGROUP, key, use.total, use.most, who, use.freed))
        elif self._hub_limit:
            pools.append(Pool(LimitSource.HUB, "hub", held_by_all, self._hub_limit))
        if ceiling := self._settings.memory_limit:
            pools.append(Pool(LimitSource.SETTING, vitals, reading.used, ceiling, Enforcer.GUARD))
        in_use, most = machine.total - machine.available, machine.total + machine.swap_free
        return [*pools, Pool(LimitSource.MACHINE, "machine", in_use, most)]

    def _gauge(self, vitals: Vitals) -> None:
        if vitals.reading is None:
            return
        used, before = vitals.reading.used, vitals.memory.level if vitals.memory else Level.OK

        def level_in(pool: Pool) -> Level:
            bystander = pool.source is LimitSource.MACHINE and used < _BYSTANDER * pool.limit
            if self._settings.memory_guard == "off" or bystander:
                return Level.OK
            level = pressure.level_of(pool.total, pool.limit, before)
            return level if pool.actionable or level is Level.OK else Level.WARNING

        pool = max(self._pools[vitals], key=lambda p: (_LEVELS.index(level_in(p)), -p.limit))
        level = level_in(pool)
        vitals.room = min(p.room for p in self._pools[vitals] if p.source is not LimitSource.HUB)
        if level is Level.OK and before is not Level.OK:
            vitals.calm_down()
        largest, holder = (
            vitals.largest,
            self._holder(pool, used) if level is not Level.OK else None,
        )
        vitals.memory = Memory(used, pool.limit, level, pool.total, pool.source, largest, holder)
        if before is Level.OK and level is not Level.OK and used >= _BYSTANDER * pool.limit:
            self._tasks.spawn("warning of low memory", vitals.warn(vitals.memory))

    def _sharing(self, pool: Pool) -> list[Vitals]:
        return [v for v, pools in self._pools.items() if any(p.key == pool.key for p in pools)]

    def _holder(self, pool: Pool, own: int) -> str | None:
        largest = max(self._sharing(pool), key=lambda vitals: vitals.usage.used)
        if (used := largest.usage.used) <= max(own, pool.total / 3):
            return None
        # Rounded, since each change of these words is an event.
        size = format_size(used - used % (1 << max(0, used.bit_length() - 5)))
        return f"{self._told.name_of(largest.generation.kernel_id)} (over {size})"

    def _protect(self, pool: Pool, now: float) -> None:
        assert pool.enforcer
        sharing = self._sharing(pool)
        if pool.source is LimitSource.CGROUP and self._makes_way(pool, sharing, now):
            return
        kernels = {str(id(v)): v for v in sharing if v.generation.interpreter}
        ladder = self._ladders.setdefault(pool.key, pressure.Ladder(pool.enforcer))
        ladder.enforcer = pool.enforcer
        usages = {name: vitals.usage for name, vitals in kernels.items()}
        if verdict := ladder.judge(pool.total, pool.limit, usages, now):
            vitals, measure = kernels[verdict[0]], verdict[1]
            if measure is Measure.KILL:
                return measures.kill(vitals)
            if measure is Measure.STOP_CELL and not vitals.has_agent:
                # The others report it themselves.
                self._told.cell_stopped()
            self._tasks.spawn("stopping a cell", measures.stop_cell(vitals, pool.total, pool.limit))
        elif pool.source is LimitSource.CGROUP:
            for vitals in kernels.values():
                _watch_if_growing(vitals, pool)

    def _makes_way(self, pool: Pool, sharing: list[Vitals], now: float) -> bool:
        """A snapshot's memory goes before anyone's cell does."""
        if pool.total + pool.freed >= pressure.critical_line(pool.limit):
            families = filter(None, (vitals.generation.family for vitals in sharing))
            if writers := [process for family in families for process in family.writer_processes()]:
                processes.send_signal(writers, processes.KILL)
                self._writers_killed_at = now
        return now - self._writers_killed_at < _WRITER_GOES


def _watch_if_growing(vitals: Vitals, pool: Pool) -> None:
    used, limit = vitals.usage.used, vitals.reading.limit if vitals.reading else None
    # With swap, a step that does not fit in memory is only slow.
    is_near = (
        limit and limit.memory == pool.limit and pool.total > pressure.WATCH_STEPS_AT * pool.limit
    )
    if vitals.cell and is_near and used >= vitals.cell_high + _NEW_HIGH:
        vitals.cell_high = used
        measures.watch_steps(vitals, pool.total, pool.limit, pressure.stop_line(pool.limit))
