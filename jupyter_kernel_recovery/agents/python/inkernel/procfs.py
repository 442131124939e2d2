"""Linux's files about processes and memory, where psutil is absent or does not show them."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Stat:
    #: R if it runs, S if it sleeps, Z for a zombie, and so on.
    state: str
    cpu_seconds: float
    #: Seconds after boot.
    started: float
    #: As wait() would give it. Another user's zombie shows 0, whatever its status.
    wait_status: int
    system_seconds: float
    #: Page faults that needed no disk, and the pages that it has in memory.
    faults: int
    pages: int


def read_stat(process: int | str) -> Stat | None:
    """`process` is a pid, or a thread as `self/task/ID`."""
    return parse_stat(read_text(f"/proc/{process}/stat"))


def parse_stat(text: str) -> Stat | None:
    # The name comes before these, in brackets, and may hold anything.
    fields = text.rpartition(")")[2].split()
    try:
        user, system, started, status = (int(fields[index]) for index in (11, 12, 19, 49))
        ticks, memory = os.sysconf("SC_CLK_TCK"), (int(fields[7]), int(fields[21]))
        cpu = (user + system) / ticks
        return Stat(fields[0], cpu, started / ticks, status, system / ticks, *memory)
    except (IndexError, ValueError, OverflowError):
        return None


def read_counters(path: str) -> dict[str, int]:
    """Read `name value` lines, as in memory.stat and /proc/meminfo. Unreadable means empty."""
    return parse_counters(read_text(path))


def parse_counters(text: str) -> dict[str, int]:
    counters = {}
    for line in text.splitlines():
        words = line.split()
        if len(words) > 1 and words[1].isascii() and words[1].isdigit() and len(words[1]) <= 20:
            counters[words[0].rstrip(":")] = int(words[1])
    return counters


def read_text(path: str | os.PathLike[str]) -> str:
    """Unreadable means empty."""
    if sys.platform != "linux" and os.fspath(path).startswith(("/proc/", "/sys/")):
        # On Windows, anyone may make such a folder.
        return ""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except (OSError, ValueError):
        return ""
