"""OOM-kill counters that may outlast this process, so that the next can tell how it ended."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from ..agents.python.inkernel.procfs import read_counters
from .probe import cgroup_of


@dataclass(frozen=True)
class OomCount:
    file: str
    #: Of its cgroup. systemd makes one of the same name at each start, with a count of zero.
    inode: int
    kills: int

    def rise(self) -> int | None:
        """None if its cgroup is gone. It means something only in the same boot."""
        now = _read(Path(self.file))
        return now.kills - self.kills if now and now.inode == self.inode else None


def own_oom_counts() -> tuple[OomCount, ...]:
    """Of our cgroup and, on v2, of the one above, which counts its children's kills too."""
    if (cgroup := cgroup_of(os.getpid())) is None:
        return ()
    name = "memory.oom_control" if cgroup.version == 1 else "memory.events"
    counts = (_read(folder / name) for folder in cgroup.folders[: cgroup.version])
    return tuple(filter(None, counts))


def _read(file: Path) -> OomCount | None:
    kills = read_counters(str(file)).get("oom_kill")
    with contextlib.suppress(OSError):
        return None if kills is None else OomCount(str(file), file.parent.stat().st_ino, kills)
    return None
