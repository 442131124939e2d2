"""The record of one death. `python -m tools.api` publishes the docstrings and `#:` comments."""

from dataclasses import dataclass

from .enums import Cause, Certainty, RecoveryState
from .health import CellMarks, Partial


@dataclass(frozen=True)
class CellRef:
    msg_id: str
    cell_id: str | None = None


@dataclass(frozen=True)
class FinishedCell:
    #: An execution count.
    cell: int
    cell_id: str


@dataclass(frozen=True)
class Cells:
    running: CellRef | None = None
    may_have_run: tuple[CellRef, ...] = ()
    not_run: tuple[CellRef, ...] = ()
    handed_over: tuple[CellRef, ...] = ()
    #: Only if the server ended too: the count of the last cell that it saw finish, and the cells
    #: that had finished since the newest snapshot.
    as_of: int | None = None
    unsaved: tuple[FinishedCell, ...] = ()


@dataclass(frozen=True)
class Sample:
    seconds_before: float
    used_bytes: int


@dataclass(frozen=True)
class MemoryUse:
    used_bytes: int
    limit_bytes: int
    history: tuple[Sample, ...] = ()


@dataclass(frozen=True)
class Orphan:
    pid: int
    name: str


@dataclass(frozen=True)
class Orphans:
    retired: tuple[Orphan, ...] = ()
    left: tuple[Orphan, ...] = ()


@dataclass(frozen=True)
class Recovery:
    state: RecoveryState = RecoveryState.RESTARTING
    reason: str | None = None


@dataclass(frozen=True)
class Lost:
    name: str
    reason: str
    #: The execution count of the cell that bound the name, where known.
    cell: int | None = None
    cell_id: str | None = None


@dataclass(frozen=True)
class Changed:
    name: str
    reason: str


@dataclass(frozen=True)
class LostSetting:
    name: str
    reason: str
    #: The execution count of the cell that changed it, where known.
    cell: int | None = None


@dataclass(frozen=True)
class Settings:
    """What cells changed outside their variables."""

    restored: tuple[str, ...] = ()
    lost: tuple[LostSetting, ...] = ()


@dataclass(frozen=True)
class Variables:
    """What a restore brought back."""

    #: An execution count. Null if nothing was restored.
    as_of: int | None = None
    #: All but those of `import *`, and those that nobody would miss.
    restored: tuple[str, ...] = ()
    #: Largest first.
    lost: tuple[Lost, ...] = ()
    #: Restored with equal values, but no longer shared with an array or a module.
    copies: tuple[str, ...] = ()
    #: Execution counts of the cells that finished after the snapshot.
    later_cells: tuple[int, ...] = ()
    #: Why the newest snapshot was not the one used, or why none was.
    note: str | None = None
    #: Restored, with a difference that is named.
    changed: tuple[Changed, ...] = ()
    #: Null unless they are from the middle of a cell.
    partial: Partial | None = None
    #: Of `restored`, all but imports: data, largest first, and then functions and classes.
    #: Null in an incident that the first release recorded.
    own: tuple[str, ...] | None = None
    #: The names that were imported again, those of `import *` too.
    imports: tuple[str, ...] = ()
    settings: Settings = Settings()


@dataclass(frozen=True)
class PartialOffer:
    """A snapshot from the middle of a cell that never finished. It is only restored if asked."""

    #: The snapshot's.
    id: str
    #: An execution count.
    cell: int
    line: int
    #: The loop's counters, such as `epoch = 47`. Empty if it has none that can be shown.
    progress: str
    #: How long the cell ran on. Null if that is not known, or an earlier end cut it short.
    seconds_before: float | None = None


@dataclass(frozen=True)
class Incident:
    """One death of a kernel."""

    id: str
    kernel_id: str
    kernel_name: str
    generation: int
    time: str
    cause: Cause
    certainty: Certainty
    summary: str
    advice: str
    paths: tuple[str, ...] = ()
    pid: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    notice: str = ""
    evidence: tuple[str, ...] = ()
    #: Not in events.
    stderr_tail: str = ""
    #: Not in events.
    traceback: str | None = None
    memory: MemoryUse | None = None
    cells: Cells = Cells()
    #: As they were after the recovery. Health has them as they are now.
    marks: CellMarks = CellMarks()
    orphans: Orphans = Orphans()
    recovery: Recovery = Recovery()
    variables: Variables = Variables()
    acknowledged: bool = False
    partial: PartialOffer | None = None
    #: The name of its console, if it served no notebook.
    title: str | None = None
