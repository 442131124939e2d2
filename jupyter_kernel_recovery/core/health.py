"""What is known about a kernel now, and the verdict that follows from it.

The docstrings and `#:` comments of `Health` and its parts are published by `python -m tools.api`.
"""

from dataclasses import dataclass, replace

from .enums import Level, LimitSource, Phase, TroubleKind, Verdict

#: Seconds without a heartbeat before a kernel with no other proof of life is doubted.
SILENCE = 12.0


@dataclass(frozen=True)
class VariableSize:
    name: str
    bytes: int


@dataclass(frozen=True)
class Memory:
    #: The kernel and its descendants.
    used_bytes: int
    limit_bytes: int
    level: Level
    #: Use by everything that shares the limit: the server and other kernels too.
    total_bytes: int
    limit_source: LimitSource
    largest: tuple[VariableSize, ...] = ()
    #: While memory is low: another kernel that holds much of it, in words.
    holder: str | None = None


@dataclass(frozen=True)
class Unprotected:
    name: str
    reason: str
    #: The execution count of the cell that made it, where known.
    cell: int | None = None


@dataclass(frozen=True)
class Partial:
    """Where the cell had got to."""

    #: An execution count.
    cell: int
    line: int
    #: The loop's counters, such as `epoch = 47`. Empty if it has none that can be shown.
    progress: str


@dataclass(frozen=True)
class SnapshotInfo:
    id: str
    #: An execution count.
    as_of: int
    time: str
    bytes: int
    #: How many it holds, apart from those of `import *`.
    variables: int
    #: The variables that it leaves out, largest first; at most 200.
    unprotected: tuple[Unprotected, ...] = ()
    #: Null for the state between two cells.
    partial: Partial | None = None
    #: What cells changed outside their variables, and it is known to leave out; at most 200.
    unprotected_settings: tuple[Unprotected, ...] = ()


@dataclass(frozen=True)
class Progress:
    done_bytes: int
    total_bytes: int
    #: What it is waiting for, in words. Null once it loads.
    waiting: str | None = None


@dataclass(frozen=True)
class CellMarks:
    """Ids of notebook cells. Each stays until its cell succeeds."""

    died: tuple[str, ...] = ()
    not_run: tuple[str, ...] = ()
    #: They finished, but their results are no longer in the kernel.
    stale: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outstanding:
    """What deaths and restarts have cost, less what has been made good since."""

    marks: CellMarks = CellMarks()
    #: How many cells are left to run, and how many of those were rolled back. A later cell may add
    #: rows to the plan that only prepare for these.
    rows: int = 0
    rolled_back: int = 0
    lost: tuple[Unprotected, ...] = ()
    settings: tuple[Unprotected, ...] = ()
    #: Variables that are back with a difference.
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trouble:
    """A kernel that is alive, and looks stuck. It is never ended for that."""

    kind: TroubleKind
    summary: str
    advice: str


@dataclass(frozen=True)
class Health:
    """What is known about a kernel now."""

    kernel_id: str
    verdict: Verdict
    #: Why it is unverifiable, or why it is stopped.
    detail: str | None
    phase: Phase
    generation: int
    pid: int | None
    memory: Memory | None
    snapshot: SnapshotInfo | None
    #: Why there is no snapshot, or why the last was not taken.
    snapshot_detail: str | None
    offer: SnapshotInfo | None
    restore: Progress | None
    incident_id: str | None
    #: News of a restart that was not a death, until the next cell runs.
    notice: str | None
    #: What is off because the temp folder or state_dir cannot be written, or a snapshot is refused.
    limitations: tuple[str, ...] = ()
    outstanding: Outstanding = Outstanding()
    trouble: Trouble | None = None

    @property
    def gist(self) -> "Health":
        """Without the numbers of a memory reading, which change all the time and are no news."""
        memory = self.memory and replace(self.memory, used_bytes=0, total_bytes=0, limit_bytes=0)
        return replace(self, memory=memory)


@dataclass(frozen=True)
class Signs:
    """Signs of life in a kernel whose exit the host has not reported."""

    #: Seconds that the server was awake and the kernel said nothing.
    silent_for: float = 0.0
    stopped: bool = False
    frozen: bool = False
    #: The host shows a process at work. R answers no heartbeat while it computes.
    working: bool = False
    #: Why the launcher or provisioner can no longer vouch for the kernel.
    lost_contact: str | None = None


def doubt(signs: Signs) -> str | None:
    """Why the kernel is `unverifiable`, or None if it is `live`."""
    if signs.lost_contact:
        return signs.lost_contact
    if signs.stopped:
        return "The kernel was stopped by a signal, or suspended. It carries on if it is resumed."
    if signs.frozen:
        return "The kernel is frozen by the system. It carries on when it is thawed."
    if signs.silent_for >= SILENCE and not signs.working:
        return f"The kernel has sent no heartbeat for {SILENCE:.0f} s. It may still be running."
    return None
