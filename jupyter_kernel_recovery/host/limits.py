"""The limits on a process, other than its cgroup's on memory."""

import re

from ..agents.python.inkernel.procfs import read_text
from ..core.evidence import Limits
from .cgroup import Cgroup


def read_limits(pid: int, cgroup: Cgroup | None) -> Limits | None:
    """`cgroup` is its pids controller's. A zombie still has limits; a reaped process gives None."""
    if not (table := read_text(f"/proc/{pid}/limits")):
        return None

    def limit(name: str) -> int | None:
        match = re.search(rf"^Max {name} +(\d+) ", table, re.MULTILINE)
        return int(match[1]) if match else None

    caps = (read_text(folder / "pids.max").strip() for folder in (cgroup.folders if cgroup else ()))
    return Limits(
        address_space=limit("address space"),
        # The hard one, since the memory guard sets the soft one.
        data=limit(r"data size +\w+"),
        processes=limit("processes"),
        tasks=min((int(cap) for cap in caps if cap.isdigit()), default=None),
        open_files=limit("open files"),
    )
