"""A plan as clients get it. `python -m tools.api` publishes the docstrings and `#:` comments."""

from dataclasses import dataclass
from enum import Enum


class RowKind(str, Enum):
    REMAKE = "remake"
    ROLLED_BACK = "rolled_back"
    DIED = "died"
    NOT_RUN = "not_run"


class Concern(str, Enum):
    EDITED = "edited"
    DELETED = "deleted"
    NO_CODE = "no_code"
    WRITES_OUTSIDE = "writes_outside"
    TRAINS = "trains"
    CHANGES = "changes"
    MAY_DIFFER = "may_differ"
    FAILED = "failed"
    MAY_HAVE_RUN = "may_have_run"
    PARTIAL = "partial"


@dataclass(frozen=True)
class RowWarning:
    kind: Concern
    text: str


@dataclass(frozen=True)
class Replay:
    """To be sent whole, as `kernel_recovery` in the metadata of the row's execute_request."""

    row: str
    #: When the cell ends, the kernel puts back every variable but those of `makes`. What the cell
    #: gave them is set aside, for the rows that follow it at once.
    shield: bool = False
    makes: tuple[str, ...] = ()
    binds: tuple[str, ...] = ()
    #: These have the values that were set aside, while the cell runs.
    borrows: tuple[str, ...] = ()
    #: These are changed in place, so one with no value set aside is copied for the cell.
    copies: tuple[str, ...] = ()
    #: These are put back after each statement, so that what the cell makes refers to them.
    same: tuple[str, ...] = ()
    #: No later row needs what was set aside.
    is_last: bool = False
    #: These are put back even with no `shield`.
    keeps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    id: str
    kind: RowKind
    cell_id: str | None
    #: The execution count that it ran under, if it ran.
    cell: int | None
    #: What to run. Null if that is private, or not known.
    code: str | None
    why: str
    #: It is in the default plan.
    ticked: bool
    replay: Replay
    warnings: tuple[RowWarning, ...] = ()
    #: Ids of the earlier rows whose results it uses.
    needs: tuple[str, ...] = ()
    #: It is unticked only because one of those is.
    waits: bool = False
    #: It ended in an error when it first ran, so an error in it does not stop the plan.
    may_fail: bool = False
    #: The kernel's variables that it may change. It leaves all others as they are.
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """The cells to run, in order, to carry on."""

    rows: tuple[Row, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PageCell:
    id: str
    code: str
