"""How much of a cgroup's memory, or the machine's, cannot be reclaimed."""

from __future__ import annotations

import mmap
import os
import sys

from .procfs import read_counters, read_text
from .protocol import Cgroup

_HELD = {
    1: ("total_rss", "total_shmem"),
    2: ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"),
}
_USAGE = {1: "memory.usage_in_bytes", 2: "memory.current"}
_DIRTY = {1: ("total_dirty", "total_writeback"), 2: ("file_dirty", "file_writeback")}


def held(stat: dict[str, int], version: int) -> int | None:
    """What only swap or a kill can free. Page cache is left out, and so is `maybe_freed`."""
    names = _HELD[version]
    if names[0] not in stat:
        return None
    return sum(stat.get(name, 0) for name in names) - maybe_freed(stat, version)


def maybe_freed(stat: dict[str, int], version: int) -> int:
    """What was given back with MADV_FREE, though it may be in use again.

    Linux counts such pages as anonymous, but moves them off its lists of anonymous pages.
    """
    prefix = "total_" if version == 1 else ""
    lists = [stat.get(prefix + name) for name in ("active_anon", "inactive_anon", "unevictable")]
    counted = sum(stat.get(name, 0) for name in _HELD[version][:2])
    return 0 if None in lists else max(0, counted - sum(filter(None, lists)))


def usage(folder: str, version: int) -> int | None:
    """All that a cgroup is charged for, page cache too."""
    text = read_text(os.path.join(folder, _USAGE[version])).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else None


def spare(cgroup: Cgroup | None) -> int:
    """Bytes that a snapshot may still use, counting dirty pages and leaving a margin.

    Freed pages count too. If Linux comes to reclaim one while a writer that shares it is exiting,
    it takes the page to be in use again, for good.
    """
    machine = read_counters("/proc/meminfo")
    rooms = [2**62]
    if "MemAvailable" in machine:
        rooms.append(machine["MemAvailable"] * 1024 - _margin(machine["MemTotal"] * 1024))
    elif psutil := sys.modules.get("psutil"):
        # ipykernel has imported it.
        memory = psutil.virtual_memory()
        rooms.append(memory.available - _margin(memory.total) // 4)
    if cgroup:
        version, limit = cgroup.version, cgroup.limit
        stat = read_counters(os.path.join(cgroup.folder, "memory.stat"))
        dirty = sum(stat.get(name, 0) for name in _DIRTY[version])
        taken = held(stat, version)
        taken = _most_held(cgroup) if taken is None else taken + maybe_freed(stat, version) + dirty
        rooms.append(limit - _margin(limit) - taken)
    return min(rooms)


def may_fork(cgroup: Cgroup | None, own: int) -> bool:
    """Where an OOM kill takes the whole cgroup, there must be room to copy every page."""
    whole_group = bool(cgroup and cgroup.oom_group)
    return spare(cgroup) > (own if whole_group else own // 100) + 16 * 2**20


def _most_held(cgroup: Cgroup) -> int:
    """With no memory.stat. One bound counts page cache, and the other counts shared pages twice."""
    bounds = [usage(cgroup.folder, cgroup.version)]
    if pids := read_text(os.path.join(cgroup.folder, "cgroup.procs")).split():
        sizes = (read_text(f"/proc/{pid}/statm").split() for pid in pids)
        bounds.append(sum(int(size[1]) - int(size[2]) for size in sizes if size) * mmap.PAGESIZE)
    return min((bound for bound in bounds if bound is not None), default=0)


def _margin(limit: int) -> int:
    return min(limit // 8, 2**30)
