"""The limit that the guard acts on, and what happens at it."""

import os
from collections.abc import Iterator

from ...core.sizes import format_size
from ...host.probe import cgroup_of, read_machine
from ...settings.options import KernelRecovery
from .check import Check


def checks(settings: KernelRecovery) -> Iterator[Check]:
    cgroup = cgroup_of(os.getpid())
    limit = cgroup.limit() if cgroup else None
    place = f"cgroup v{cgroup.version} at {cgroup.folders[0]}" if cgroup else "no memory cgroup"
    if limit:
        yield Check(
            "memory", "ok", f"{place}; limit {format_size(limit.memory)}, set by {limit.folder}"
        )
    elif settings.memory_limit:
        yield Check(
            "memory", "ok", f"{place}; memory_limit is {format_size(settings.memory_limit)}"
        )
    else:
        words = f"{place}; no limit below the machine's {format_size(read_machine().total)}"
        fix = "Set KernelRecovery.memory_limit, or a cgroup limit, for the guard to stop cells."
        yield Check("memory", "limited", f"{words}, so the guard only warns", fix)
    if cgroup and cgroup.oom_kills() is not None:
        yield Check("oom", "ok", "an OOM kill can be confirmed")
    else:
        fix = "Run the server on Linux 4.13 or later, in a memory cgroup whose files it may read."
        yield Check("oom", "limited", "an OOM kill can only be called likely", fix)
