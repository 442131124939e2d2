"""Readings of a living kernel. They block, so they are taken off the event loop."""

import contextlib
import functools
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..agents.python.inkernel.layout import FORK_NAMES
from ..agents.python.inkernel.procfs import read_counters, read_stat, read_text
from ..core.evidence import Limits
from ..core.pressure import WARN_CLEARS_AT, stop_line
from .cgroup import Cgroup, Limit, Use, find_cgroup, freezer_files, is_frozen
from .limits import read_limits
from .processes import Family, is_dying, leaves_room_for_a_victim, title_of
from .system import HOST

#: Limits change seldom, and shared pages are costly to count, so both are kept this long.
_FRESH = 1.0
#: Less than this in freed pages is not worth the count, which walks every page of a process.
_FEW_FREED = 16 * 2**20
_GROWTH = 4 * 2**20
#: Seconds between a worker's death and an OOM kill that are still one event; and between two
#: readings of the limits, which only count if the process is reaped before it is examined.
_SAME_KILL, _LIMITS_LAST = 2.5, 30.0


@dataclass(frozen=True)
class Machine:
    total: int
    available: int
    swap_free: int
    oom_kills: int | None


@dataclass(frozen=True)
class Reading:
    #: The kernel and its descendants, with shared pages counted once and freed ones not at all.
    used: int
    cpu_seconds: float
    cpu_limit: int | None
    status: str
    frozen: bool
    machine: Machine
    limit: Limit | None
    cgroup_use: Use | None
    #: An OOM kill at that limit would take this process too.
    takes_us_along: bool
    #: What this process holds of that limit. It is read only if the use is an upper bound.
    our_share: int = 0
    #: If the kernel has a snapshot writer, the OOM killer would take that, and nothing else.
    writer_goes_first: bool = True


def read_machine() -> Machine:
    info = read_counters("/proc/meminfo")
    if "MemAvailable" not in info:
        memory = psutil.virtual_memory()
        return Machine(memory.total, memory.available, 0, None)
    total, available, swap = (
        info.get(n, 0) * 1024 for n in ("MemTotal", "MemAvailable", "SwapFree")
    )
    kills = re.search(r"^oom_kill ([0-9]{1,20})$", read_text("/proc/vmstat"), re.MULTILINE)
    return Machine(total, available, swap, int(kills[1]) if kills else None)


def shm_is_full() -> bool:
    """Or so small, as in a container, that what a death has just freed may have filled it."""
    try:
        usage = shutil.disk_usage("/dev/shm")
    except OSError:
        return False
    return usage.free <= 64 * 2**20


@functools.lru_cache(maxsize=256)
def _locate(membership: str) -> tuple[Cgroup | None, list[Path], Cgroup | None]:
    """Its memory cgroup, its freezers, and its pids cgroup."""
    mountinfo = read_text("/proc/self/mountinfo")
    memory, pids = (find_cgroup(membership, mountinfo, name) for name in ("memory", "pids"))
    return memory, freezer_files(membership, mountinfo), pids


def cgroup_of(pid: int) -> Cgroup | None:
    return _locate(read_text(f"/proc/{pid}/cgroup"))[0]


def _our_share(limit: Limit) -> int:
    ours = cgroup_of(os.getpid())
    is_shared = ours and limit.folder in ours.folders
    return sum(_private_memory([psutil.Process()]).values()) if is_shared else 0


def _takes_us_along(cgroup: Cgroup, limit: Limit) -> bool:
    ours = cgroup_of(os.getpid()) if limit.oom_group else None
    return bool(ours and ours.dies_with(cgroup, limit))


class Survey:
    """One round of readings. Kernels share a machine and often a cgroup, which is read once."""

    def __init__(self, earlier: "Survey | None" = None) -> None:
        if earlier and time.monotonic() - earlier.began > _FRESH:
            earlier = None
        self.began: float = earlier.began if earlier else time.monotonic()
        self.machine: Machine = earlier.machine if earlier else read_machine()
        self.limit: Callable[[Cgroup], Limit | None] = (
            earlier.limit if earlier else functools.cache(Cgroup.limit)
        )
        self.takes_us_along: Callable[[Cgroup, Limit], bool] = (
            earlier.takes_us_along if earlier else functools.cache(_takes_us_along)
        )
        self.oom_kills = functools.cache(Cgroup.oom_kills)
        self.use = functools.cache(Limit.use)


class Probe:
    def __init__(self, family: Family, ceiling: int | None) -> None:
        """`ceiling` is a size at which a setting has something done to the kernel."""
        self._family, self._ceiling = family, ceiling
        self._freed = self._last_used = 0
        self._recount_at = 0.0
        #: The interpreter once it is known; until then, the launcher.
        self.process = family.root
        self._cgroup: Cgroup | None = None
        self._kills: int | None = None
        self._host_kills: int | None = None
        self._least: dict[int, int] = {}
        #: The pids of the processes that have grown since they were first seen.
        self.growers: set[int] = set()
        self._seen: set[psutil.Process] = set()
        #: Descendants that have ended and not been reaped, with their return codes.
        self.zombies: dict[psutil.Process, int] = {}
        #: When OOM kills were seen that the kernel outlived: how many in its cgroup, and in all.
        self._outlived: deque[tuple[float, int | None, int | None]] = deque(maxlen=32)
        self._limits, self._limits_due = Limits(), 0.0
        self._shared: tuple[float, frozenset[int], int] = (0.0, frozenset(), 0)

    def read(self, survey: Survey) -> Reading | None:
        """None if the process is gone, or so far gone that its numbers say nothing."""
        process = self.process
        try:
            with process.oneshot():
                status, times = HOST.status_of(process), process.cpu_times()
            cgroup, freezers, _ = _locate(read_text(f"/proc/{process.pid}/cgroup"))
            limit = survey.limit(cgroup) if cgroup else None
            use = survey.use(limit, survey.machine.swap_free) if limit else None
            used, cpu_limit = self._less_freed(self._used(), use), HOST.cpu_limit(process)
            if not process.memory_info().rss:
                return None
        except (psutil.Error, OSError):
            return None
        self._account_for_kills(cgroup, survey)
        if time.monotonic() >= self._limits_due:
            self._limits_due = time.monotonic() + _LIMITS_LAST
            self.limits()
        cpu, frozen = times.user + times.system, is_frozen(freezers)
        along = bool(cgroup and limit and survey.takes_us_along(cgroup, limit))
        ours = _our_share(limit) if limit and use and use.is_upper_bound else 0
        first = self._writer_goes_first(limit)
        return Reading(
            used, cpu, cpu_limit, status, frozen, survey.machine, limit, use, along, ours, first
        )

    def new_oom_kills(self, machine: Machine) -> tuple[int | None, int | None]:
        """Kills that the kernel did not outlive: in its cgroup, and on the machine."""
        kills = self._cgroup.oom_kills() if self._cgroup else None
        return _rise(self._kills, kills), _rise(self._host_kills, machine.oom_kills)

    def oom_kills_around(self, moment: float) -> tuple[int | None, int | None]:
        """The same for kills of other processes, about that time of the monotonic clock."""
        near = [seen for seen in self._outlived.copy() if abs(seen[0] - moment) < _SAME_KILL]
        own = None if self._kills is None else sum(seen[1] or 0 for seen in near)
        return own, sum(seen[2] or 0 for seen in near)

    def follows_oom_kill(self) -> bool:
        """Some process of its cgroup was killed for memory just now."""
        unseen = _rise(self._kills, self._cgroup.oom_kills()) if self._cgroup else None
        return bool(unseen or self.oom_kills_around(time.monotonic())[0])

    def limits(self) -> Limits:
        pid = self.process.pid
        *_, cgroup = _locate(read_text(f"/proc/{pid}/cgroup"))
        self._limits = read_limits(pid, cgroup) or self._limits
        return self._limits

    def final_cpu(self) -> tuple[float, int | None] | None:
        """CPU time and its limit. A zombie still has both, so this must come before the reaping."""
        try:
            times = self.process.cpu_times()
            return times.user + times.system, HOST.cpu_limit(self.process)
        except (psutil.Error, OSError):
            return None

    def _writer_goes_first(self, limit: Limit | None) -> bool:
        if not (limit and self._family.writers):
            return True
        return not (limit.oom_group or limit.throttles) and leaves_room_for_a_victim(
            self.process.pid
        )

    def _account_for_kills(self, cgroup: Cgroup | None, survey: Survey) -> None:
        """A kill that the kernel outlived was of another process, and says nothing about it."""
        seen = (cgroup, survey.oom_kills(cgroup) if cgroup else None, survey.machine.oom_kills)
        if seen == (self._cgroup, self._kills, self._host_kills):
            return
        if cgroup == self._cgroup and self._kills is not None:
            # Linux counts a kill just before it sends the signal.
            time.sleep(0.002)
        if not is_dying(self.process):
            if cgroup == self._cgroup:
                rises = _rise(self._kills, seen[1]), _rise(self._host_kills, seen[2])
                self._outlived.append((time.monotonic(), *rises))
            self._cgroup, self._kills, self._host_kills = seen

    def _less_freed(self, used: int, use: Use | None) -> int:
        """Allocators give pages back with MADV_FREE, and they stay in a process's size."""
        ceiling, now = self._ceiling, time.monotonic()
        crosses = ceiling and self._last_used < stop_line(ceiling) <= used - self._freed
        if not ((use and use.freed > _FEW_FREED) or (ceiling and used > ceiling * WARN_CLEARS_AT)):
            self._freed = 0
        elif crosses or now >= self._recount_at:
            rollups = (read_counters(f"/proc/{p.pid}/smaps_rollup") for p in self._seen)
            self._freed = sum(rollup.get("LazyFree", 0) for rollup in rollups) * 1024
            # Some may have been reclaimed since `used` was read.
            used = min(used, self._used())
            self._recount_at = now + 10 * (time.monotonic() - now)
        self._last_used = max(0, used - self._freed)
        return self._last_used

    def _used(self) -> int:
        # A child of vfork shows its parent's memory until it execs, so a newcomer waits a reading.
        members = self._family.processes()
        settled = [p for p in members if p in self._seen or p in (self.process, self._family.root)]
        self._seen = set(members)
        private = _private_memory(settled)
        self.zombies = _return_codes([p for p in settled if not private.get(p.pid)])
        self._least = {pid: min(size, self._least.get(pid, size)) for pid, size in private.items()}
        self.growers = {pid for pid, size in private.items() if size - self._least[pid] > _GROWTH}
        if len(private) < 2:
            return sum(private.values())
        counted_at, pids, shared = self._shared
        if pids != private.keys() or time.monotonic() - counted_at > _FRESH:
            shared = sum(map(_counted_twice, private))
            self._shared = (time.monotonic(), frozenset(private), shared)
            # One that exits meanwhile has had none of its share taken off.
            after = _private_memory(settled)
            private = {pid: min(size, after.get(pid, 0)) for pid, size in private.items()}
        return max(sum(private.values()) - shared, *private.values())


def _private_memory(processes: list[psutil.Process]) -> dict[int, int]:
    private = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            info = process.memory_info()
            private[process.pid] = info.rss - getattr(info, "shared", 0)
    return private


def _return_codes(processes: list[psutil.Process]) -> dict[psutil.Process, int]:
    stats = ((process, read_stat(process.pid)) for process in processes)
    return {
        process: os.waitstatus_to_exitcode(stat.wait_status)
        for process, stat in stats
        if stat and stat.state == "Z" and title_of(process.pid) not in FORK_NAMES
    }


def _counted_twice(pid: int) -> int:
    """The part of a process's anonymous memory that is its relatives' share of common pages."""
    rollup = read_counters(f"/proc/{pid}/smaps_rollup")
    anonymous = rollup.get("Anonymous", 0)
    return max(0, anonymous - rollup.get("Pss_Anon", rollup.get("Pss", anonymous))) * 1024


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else max(0, after - before)
