"""A process's memory cgroup, on v1 and v2. What cannot be read is None; nothing here raises."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..agents.python.inkernel.procfs import read_counters, read_text
from ..agents.python.inkernel.room import held, maybe_freed, usage
from ..core.pressure import THROTTLED_TOO_FAR

#: v1 spells "no limit" as a huge number.
_UNLIMITED = 2**60
_LIMIT_FILE = {1: "memory.limit_in_bytes", 2: "memory.max"}
_SWAPPINESS = Path("/proc/sys/vm/swappiness")


def _read_number(path: Path) -> int | None:
    text = read_text(path).strip()
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text) and int(text) < _UNLIMITED else None


@dataclass(frozen=True)
class Use:
    """What is held, and the most that can be, each with its share of swap."""

    total: int
    most: int
    #: Given back but not yet reclaimed. It is no part of the total.
    freed: int
    #: There is no memory.stat, as under gVisor, so the total may be mostly page cache.
    is_upper_bound: bool = False


@dataclass(frozen=True)
class Limit:
    """The tightest limit over a cgroup, and the cgroup that sets it."""

    version: int
    folder: Path
    memory: int
    #: How much swap it may use as well.
    swap: int
    #: An OOM kill takes every process in the cgroup.
    oom_group: bool
    #: It is memory.high. Above it processes are slowed, more and more, and none is killed.
    throttles: bool = False
    #: False at a swappiness of 0, where only the whole machine's shortage sends pages to swap.
    swaps: bool = True

    def use(self, swap_free: int) -> Use:
        stat = read_counters(str(self.folder / "memory.stat"))
        in_memory = held(stat, self.version)
        if in_memory is None:
            total = usage(str(self.folder), self.version)
            return Use(_UNLIMITED if total is None else total, self.memory, 0, is_upper_bound=True)
        swapped = stat.get("total_swap", 0)
        if self.version == 2 and self.swap:
            swapped = _read_number(self.folder / "memory.swap.current") or 0
        most = self.memory + min(self.swap, swapped + swap_free * self.swaps)
        return Use(in_memory + swapped, most, maybe_freed(stat, self.version))


@dataclass(frozen=True)
class Cgroup:
    version: int
    #: The process's own cgroup first, then each visible one above it.
    folders: tuple[Path, ...]

    def limit(self) -> Limit | None:
        # From the top down, so that of two equal limits the wider cgroup's is taken.
        limits = [(_read_number(f / _LIMIT_FILE[self.version]), f) for f in reversed(self.folders)]
        if self.version == 1:
            # A container cannot see the cgroups above its own, but it is told their limit.
            stat = read_counters(str(self.folders[0] / "memory.stat"))
            limits.append((stat.get("hierarchical_memory_limit"), self.folders[-1]))
        real = [(size, folder, False) for size, folder in limits if size and size < _UNLIMITED]
        if self.version == 2:
            highs = ((_read_number(f / "memory.high"), f) for f in reversed(self.folders))
            real += [(size, folder, True) for size, folder in highs if size]
        if not real:
            return None
        # Throttling leaves time only if the kill is some way above it.
        size, folder, throttles = min(real, key=lambda x: x[0] * (THROTTLED_TOO_FAR if x[2] else 1))
        below = self.folders[: self.folders.index(folder) + 1]
        oom_group = any(_read_number(f / "memory.oom.group") for f in below)
        swaps = (
            _read_number(folder / "memory.swappiness" if self.version == 1 else _SWAPPINESS) != 0
        )
        swap = self._swap(size, folder)
        return Limit(self.version, folder, size, swap, oom_group, throttles, swaps)

    def dies_with(self, other: "Cgroup", limit: Limit) -> bool:
        """An OOM kill in `other`, at that limit, would take our processes too."""
        shared = (f for f in self.folders if f in other.folders and f.is_relative_to(limit.folder))
        return any(_read_number(folder / "memory.oom.group") for folder in shared)

    def oom_kills(self) -> int | None:
        names = ("memory.oom_control",) if self.version == 1 else _V2_EVENTS
        # On v2, a cgroup without the memory controller is charged to the nearest one with it.
        for folder in self.folders[: 1 if self.version == 1 else None]:
            for name in names:
                if (kills := read_counters(str(folder / name)).get("oom_kill")) is not None:
                    return kills
        return None

    def _swap(self, memory: int, folder: Path) -> int:
        if self.version == 2:
            names = ("memory.swap.max", "memory.swap.high")
            limits = [_read_number(f / name) for f in self.folders for name in names]
            return min((size for size in limits if size is not None), default=_UNLIMITED)
        return max(0, (_read_number(folder / "memory.memsw.limit_in_bytes") or _UNLIMITED) - memory)


_V2_EVENTS = ("memory.events.local", "memory.events")


def find_cgroup(membership: str, mountinfo: str, controller: str = "memory") -> Cgroup | None:
    """From the text of /proc/PID/cgroup and of our own /proc/self/mountinfo."""
    lines = [line.split(":", 2) for line in membership.splitlines() if line.count(":") >= 2]
    v1 = [path for _, controllers, path in lines if controller in controllers.split(",")]
    v2 = [path for number, controllers, path in lines if (number, controllers) == ("0", "")]
    version, paths = (1, v1) if v1 else (2, v2)
    for root, mount_point in _mounts(mountinfo, version, controller) if paths else ():
        path = PurePosixPath(paths[0])
        if path.is_relative_to(root) and ".." not in path.parts:
            inside = path.relative_to(root)
            return Cgroup(version, tuple(Path(mount_point, p) for p in (inside, *inside.parents)))
    return None


def freezer_files(membership: str, mountinfo: str) -> list[Path]:
    """The files that would say that the process is frozen. A hybrid host has both kinds."""
    places = (("freezer", "freezer.state"), ("no v1 controller", "cgroup.events"))
    found = ((find_cgroup(membership, mountinfo, name), file) for name, file in places)
    files = [cgroup.folders[0] / file for cgroup, file in found if cgroup]
    return [file for file in files if read_text(file)]


def is_frozen(files: list[Path]) -> bool:
    return any(re.search("^(FROZEN|FREEZING|frozen 1)$", read_text(f), re.MULTILINE) for f in files)


def _mounts(mountinfo: str, version: int, controller: str) -> Iterator[tuple[str, str]]:
    for line in mountinfo.splitlines():
        before, _, after = line.partition(" - ")
        fields, kind = before.split(" "), after.split(" ")
        if len(fields) < 5 or len(kind) < 3:
            continue
        v1 = kind[0] == "cgroup" and controller in kind[2].split(",")
        if v1 if version == 1 else kind[0] == "cgroup2":
            yield _unescape(fields[3]), _unescape(fields[4])


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
