"""The memory guard: applies each limit to the kernels under it."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from ..core import pressure
from ..core.health import Memory
from ..core.sizes import parse_size
from ..core.words import Level, LimitSource
from ..host import processes
from .settings import KernelRecovery
from .tasks import Tasks
from .vitals import Vitals

_LEVELS = list(Level)
#: A kernel that holds less than this share of a limit is not why it is close, and is not told.
_BYSTANDER = 0.1


@dataclass(frozen=True)
class Pool:
    """One limit, and what is held against it."""

    source: LimitSource
    #: The same for all kernels that share the limit.
    key: object
    total: int
    limit: int

    @property
    def actionable(self) -> bool:
        return self.source in (LimitSource.CGROUP, LimitSource.SETTING)

    @property
    def room(self) -> int:
        """What can be filled while leaving the user room to work."""
        return int(self.limit * (0.85 if self.actionable else 0.95)) - self.total


class Guard:
    def __init__(
        self, settings: KernelRecovery, tasks: Tasks, on_cell_stopped: Callable[[], None]
    ) -> None:
        self._settings, self._tasks, self._on_cell_stopped = settings, tasks, on_cell_stopped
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
            pressure.next_look(p.total, p.limit, active=vitals.active)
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
        if reading.limit and reading.cgroup_use and reading.limit.memory < machine.total:
            pools.append(Pool(LimitSource.CGROUP, reading.limit.folder, *reading.cgroup_use))
        elif self._hub_limit:
            pools.append(Pool(LimitSource.HUB, "hub", held_by_all, self._hub_limit))
        if ceiling := self._settings.memory_limit:
            pools.append(Pool(LimitSource.SETTING, vitals, reading.used, ceiling))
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
        vitals.memory = Memory(used, pool.limit, level, pool.total, pool.source, vitals.largest)
        if before is Level.OK and level is not Level.OK and used >= _BYSTANDER * pool.limit:
            self._tasks.spawn("warning of low memory", vitals.warn(vitals.memory))

    def _protect(self, pool: Pool, now: float) -> None:
        sharing = [v for v, pools in self._pools.items() if any(p.key == pool.key for p in pools)]
        if pool.source is LimitSource.CGROUP and pool.total >= pressure.stop_line(pool.limit):
            # A snapshot's memory goes before anyone's cell does.
            families = filter(None, (vitals.generation.family for vitals in sharing))
            if writers := [process for family in families for process in family.writer_processes()]:
                processes.send_signal(writers, processes.KILL)
                return
        kernels = {str(id(v)): v for v in sharing if v.generation.interpreter}
        ladder = self._ladders.setdefault(
            pool.key, pressure.Ladder(enforced=pool.source is LimitSource.CGROUP)
        )
        usages = {name: vitals.usage for name, vitals in kernels.items()}
        if verdict := ladder.judge(pool.total, pool.limit, usages, now):
            name, measure = verdict
            if measure is pressure.Measure.KILL:
                kernels[name].kill()
                return
            if measure is pressure.Measure.STOP_CELL:
                self._on_cell_stopped()
            self._tasks.spawn("stopping a cell", kernels[name].stop_cell(pool.total, pool.limit))
