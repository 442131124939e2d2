"""The memory guard's judgement: levels, how often to look, and whom to stop."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from .enums import Level
from .sizes import GiB, MiB

WARN_AT, WARN_CLEARS_AT = 0.80, 0.75
#: The sampler assumes that a busy kernel may grow this many bytes a second.
_FAST_GROWTH = 4 * GiB
FASTEST, SLOWEST = 0.003, 2.0
#: A kernel that stays near its limit without growing is read no more often than this.
_STEADY = 0.02
#: Seconds that a stopped cell gets to unwind, where no one else enforces the limit.
_GRACE = 1.0
#: Seconds that it may take for a stop to bite, and for a kill; and over which a pace is measured.
_STOP_TAKES, _KILL_TAKES, _PACE_OVER = 0.1, 0.01, 0.05
#: From this share of an enforced limit, the steps of a growing loop are watched.
WATCH_STEPS_AT = 0.70
#: Of memory.high. Here Linux has every process sleep for 0.6 s for each MiB that it takes.
THROTTLED_TOO_FAR = 1.05
#: Seconds that a stopped cell gets to unwind while it is slowed like that.
_THROTTLED_GRACE = 10.0
#: Seconds that a killed writer's memory may take to come back.
WRITER_GOES = 0.1


def stop_line(limit: int) -> int:
    """Below this nothing is stopped, however fast it grows: it may be about to end."""
    return int(limit * 0.9825)


def room_needed(limit: int, pace: float) -> int:
    """A cell is stopped with this much left. `pace` is in bytes a second.

    Some is for what the system holds for the cgroup, such as page tables and running code.
    """
    return min(limit - stop_line(limit), int(6 * MiB + limit * 0.004 + pace * _STOP_TAKES))


def critical_line(limit: int) -> int:
    return limit - min(int(limit * 0.07), 512 * MiB)


def watch_line(limit: int) -> int:
    """Growth is counted from the last reading below this line."""
    return limit - 2 * (limit - critical_line(limit))


def level_of(total: int, limit: int, before: Level) -> Level:
    if total >= critical_line(limit):
        return Level.CRITICAL
    line = WARN_AT if before is Level.OK else WARN_CLEARS_AT
    return Level.WARNING if total >= line * limit else Level.OK


def next_look(total: int, limit: int, *, active: bool, growing: bool) -> float:
    """Seconds until the next reading: the time that the headroom could last."""
    if not active:
        return SLOWEST if total < WARN_AT * limit else SLOWEST / 4
    lasts = (min(stop_line(limit), limit - 32 * MiB) - total) / _FAST_GROWTH
    return max(FASTEST if growing else _STEADY, min(SLOWEST, lasts))


def writers_must_go(total: int, limit: int, pace: float, *, are_first_choice: bool) -> bool:
    """If the OOM killer would take something else, their memory has to be back before it comes."""
    if are_first_choice:
        return total >= critical_line(limit)
    return total >= watch_line(limit) or total + pace * WRITER_GOES >= critical_line(limit)


def next_look_at_writers(total: int, limit: int) -> float:
    """For those that are not its first choice. Their copies grow while no kernel seems to."""
    return max(FASTEST, (watch_line(limit) - total) / _FAST_GROWTH / 2)


def is_starved(free: int, total: int, used: int) -> bool:
    """A kill is blamed on the machine's memory. earlyoom acts as that falls past 10% free."""
    return free < total * (0.12 if used > total / 10 else 0.05)


class Measure(Enum):
    STOP_CELL = auto()
    #: The cell grows on, so it may have caught the first MemoryError.
    STOP_AGAIN = auto()
    KILL = auto()


class Enforcer(Enum):
    """Who kills at a limit."""

    #: The guard: it is `memory_limit`.
    GUARD = auto()
    #: The system, and only one process. The guard has nothing to add to that.
    SYSTEM = auto()
    #: The system, and the server too. The guard kills first.
    SYSTEM_WITH_SERVER = auto()
    #: Nobody: it is memory.high. There is no race to win, so nothing is stopped below it.
    THROTTLE = auto()


@dataclass(frozen=True)
class Usage:
    used: int
    #: Identifies the running cell; None while the kernel is idle.
    cell: object
    #: False where a stop is an interrupt: a second one ends R while it is answering the first.
    bears_two_stops: bool = True


@dataclass
class Pace:
    """Growth over the last moments, in bytes a second."""

    _readings: deque[tuple[float, int]] = field(default_factory=deque)

    def note(self, total: int, now: float) -> None:
        readings = self._readings
        while len(readings) > 1 and now - readings[1][0] > _PACE_OVER:
            readings.popleft()
        readings.append((now, total))

    @property
    def fastest(self) -> float:
        now, total = self._readings[-1]
        return max((total - then) / max(now - at, FASTEST) for at, then in self._readings)

    @property
    def sustained(self) -> float:
        (began, first), (now, total) = self._readings[0], self._readings[-1]
        return max(0, total - first) / max(now - began, _PACE_OVER)


@dataclass
class _Baseline:
    cell: object
    used: int
    total: int
    #: The least that all have held since.
    lowest: int
    stopped_at: float | None = None
    used_at_stop: int = 0
    stopped_again: bool = False


@dataclass
class Ladder:
    """Follows the kernels that share one limit, and picks at most one of them to act on."""

    enforcer: Enforcer
    _baselines: dict[str, _Baseline] = field(default_factory=dict)
    _pace: Pace = field(default_factory=Pace)

    def judge(
        self, total: int, limit: int, kernels: Mapping[str, Usage], now: float
    ) -> tuple[str, Measure] | None:
        self._follow(total, limit, kernels)
        self._pace.note(total, now)
        pace, room = self._pace.fastest, limit - total
        needed = 0 if self.enforcer is Enforcer.THROTTLE else room_needed(limit, pace)
        if room > needed or not kernels:
            return None
        name = max(kernels, key=lambda k: kernels[k].used - self._baselines[k].used)
        usage, baseline = kernels[name], self._baselines[name]
        share = 100 if self.enforcer is Enforcer.GUARD else 400
        growth, step = usage.used - baseline.used, min(max(2 * MiB, limit // share), 32 * MiB)
        # A kernel that is merely large, or that grew a little beside a greedy process, is spared.
        small = usage.used < limit / 10
        if growth < (3 * step if small else step) or growth * 3 < total - baseline.total:
            return None
        # A kernel's share of pages that it has in common with a fork moves, with nothing new held.
        if total - baseline.lowest < step / 2:
            return None
        if self.enforcer is Enforcer.SYSTEM_WITH_SERVER and room < pace * _KILL_TAKES:
            return name, Measure.KILL
        if usage.cell is not None and baseline.stopped_at is None:
            baseline.stopped_at, baseline.used_at_stop = now, usage.used
            return name, Measure.STOP_CELL
        grew_on = usage.used - baseline.used_at_stop >= step
        if (grew_on or baseline.stopped_again) and self._must_kill(total, limit, baseline, now):
            return name, Measure.KILL
        if grew_on and usage.cell is not None and usage.bears_two_stops:
            baseline.used_at_stop, baseline.stopped_again = usage.used, True
            return name, Measure.STOP_AGAIN
        return None

    def _must_kill(self, total: int, limit: int, baseline: _Baseline, now: float) -> bool:
        if self.enforcer is Enforcer.THROTTLE:
            # It would never end, and all that shares the limit would crawl with it.
            waited = baseline.stopped_at is None or now - baseline.stopped_at >= _THROTTLED_GRACE
            return waited and total >= limit * THROTTLED_TOO_FAR
        if self.enforcer is not Enforcer.GUARD:
            at_stake = self.enforcer is Enforcer.SYSTEM_WITH_SERVER
            return at_stake and limit - total < room_needed(limit, 0) * 0.8
        waited = baseline.stopped_at is None or now - baseline.stopped_at >= _GRACE
        return total >= limit * (1 if waited else 1.25)

    def _follow(self, total: int, limit: int, kernels: Mapping[str, Usage]) -> None:
        calm = total < watch_line(limit)
        previous, self._baselines = self._baselines, {}
        for name, usage in kernels.items():
            old = previous.get(name)
            if old is None or old.cell != usage.cell or calm:
                old = _Baseline(usage.cell, usage.used, total, total)
            elif usage.used < old.used:
                old.used, old.total = usage.used, total
            old.lowest = min(old.lowest, total)
            self._baselines[name] = old
