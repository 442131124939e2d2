"""The limit that the guard acts on, and what happens at it."""

from collections.abc import Iterator

from ...core.sizes import format_size
from ...host.cgroup import Cgroup, Limit
from ...host.probe import cgroup_of, read_machine
from ...host.processes import leaves_room_for_a_victim
from ...settings.options import KernelRecovery
from ..servers import pids_to_examine
from .check import Check


def checks(settings: KernelRecovery) -> Iterator[Check]:
    for pid in pids_to_examine():
        cgroup = cgroup_of(pid)
        limit = cgroup.limit() if cgroup else None
        place = f"cgroup v{cgroup.version} at {cgroup.folders[0]}" if cgroup else "no memory cgroup"
        yield _of_limit(place, limit) if limit else _of_no_limit(place, settings)
        yield _counter(cgroup)
        yield from _victims(pid, limit) if limit else ()


def _of_limit(place: str, limit: Limit) -> Check:
    words = f"{place}; limit {format_size(limit.memory)}, set by {limit.folder}; {_swap(limit)}"
    if limit.throttles:
        cost = "It is memory.high, above which all is slowed, the server too, and nothing is killed"
        fix = "Set MemoryMax (memory.max) in place of MemoryHigh."
    elif limit.use(swap_free=0).is_upper_bound:
        cost = "It has no memory.stat, as under gVisor, so only kernels and the server are counted"
        fix = "If other programs share the limit, set KernelRecovery.memory_limit below it."
    else:
        return Check("memory", "ok", words)
    return Check("memory", "limited", f"{words}. {cost}", fix)


def _swap(limit: Limit) -> str:
    if not (free := read_machine().swap_free):
        return "there is no swap to count on"
    if not limit.swap:
        return "the cgroup may not swap"
    if not limit.swaps:
        return "swap is not counted on, as swappiness is 0"
    return f"{format_size(min(free, limit.swap))} of swap is counted on too"


def _of_no_limit(place: str, settings: KernelRecovery) -> Check:
    if ceiling := settings.memory_limit:
        return Check("memory", "ok", f"{place}; memory_limit is {format_size(ceiling)}")
    words = f"{place}; no limit below the machine's {format_size(read_machine().total)}"
    fix = "Set KernelRecovery.memory_limit, or a cgroup limit, for the guard to stop cells."
    return Check("memory", "limited", f"{words}, so the guard only warns", fix)


def _counter(cgroup: Cgroup | None) -> Check:
    if cgroup and cgroup.oom_kills() is not None:
        return Check("oom", "ok", "an OOM kill can be confirmed")
    fix = "Run the server on Linux 4.13 or later, in a memory cgroup whose files it may read."
    return Check("oom", "limited", "an OOM kill can only be called likely", fix)


def _victims(pid: int, limit: Limit) -> Iterator[Check]:
    if limit.oom_group:
        yield Check(
            "oom_group",
            "limited",
            "an OOM kill takes the server too (memory.oom.group), so a snapshot is taken only "
            "while there is room to copy the whole kernel",
            "On Kubernetes 1.32 or later, set kubelet's singleProcessOOMKill. Under systemd, set "
            "OOMPolicy=continue.",
        )
    if not leaves_room_for_a_victim(pid):
        yield Check(
            "oom_score",
            "limited",
            "oom_score_adj is too high for a snapshot's writer to be made the OOM killer's first "
            "choice, so writers are given up sooner when memory fills",
            "On Kubernetes, make the pod Guaranteed: requests equal to limits, for memory and CPU. "
            "Under systemd, lower OOMScoreAdjust.",
        )
