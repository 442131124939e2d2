"""What a plan is made from: the cells as they ran, and what the kernel lacks of their work."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from ..language import Language

#: Begins the id of a row whose cell was never sent.
NEW_ROW = "new-"


class Outcome(str, Enum):
    """The values are stored."""

    OK = "ok"
    FAILED = "failed"
    #: By an interrupt, or for lack of memory. To run it again would not end at the same place.
    STOPPED = "stopped"


@dataclass(frozen=True)
class Run:
    """One run of a cell, to its end."""

    id: str
    count: int
    cell_id: str | None
    #: None if it was too long, or a snapshot left it out.
    code: str | None
    outcome: Outcome = Outcome.OK
    #: Rises with each run. A run that makes up for one that was rolled back takes its place.
    order: int = 0
    shows_widgets: bool = False
    #: A snapshot holds its code, so it is no secret.
    is_public: bool = False
    #: The variables that were lost at the time, so that it cannot have used them.
    lacked: frozenset[str] = frozenset()

    @property
    def cell(self) -> str:
        """The same for each run of a cell. One with no id is known by its code."""
        return cell_key(self.cell_id, self.code, self.id)


class Fate(Enum):
    DIED = "died"
    #: It was running, and the death was not its doing.
    BYSTANDER = "bystander"
    RESTARTED = "restarted"
    MAY_HAVE_RUN = "may_have_run"
    NOT_RUN = "not_run"
    #: It was never sent, and the page has it among those that did not run.
    NEW = "new"


@dataclass(frozen=True)
class Unfinished:
    """A cell that was sent, and did not reach its end."""

    id: str
    cell_id: str | None
    code: str | None
    count: int | None = None
    fate: Fate = Fate.NOT_RUN

    @property
    def cell(self) -> str:
        return cell_key(self.cell_id, self.code, self.id)


@dataclass(frozen=True)
class Account:
    #: Those whose effects are in the kernel, in the order that they had them.
    runs: tuple[Run, ...] = ()
    rolled_back: tuple[Run, ...] = ()
    unfinished: tuple[Unfinished, ...] = ()
    #: Lost variables, each with the id of the run that the kernel saw bind it, if that is known.
    missing: Mapping[str, str | None] = field(default_factory=dict)
    #: By id: the runs that made something else that is lost, and what that is.
    owed: Mapping[str, str] = field(default_factory=dict)
    #: The variables that a snapshot brought back, and those whose values cannot be changed.
    restored: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()
    #: Those of `missing` that there was no room for.
    too_large: frozenset[str] = frozenset()
    #: Those that are back with stand-ins for their widgets.
    without_widgets: frozenset[str] = frozenset()
    #: Ids: of the runs that the plan under way has made again, and of those that ended a kernel.
    replayed: frozenset[str] = frozenset()
    fatal: frozenset[str] = frozenset()
    #: Ids: of the cells that have been unfinished since none was, and of the cells and rows that
    #: are running or queued.
    cut_short: frozenset[str] = frozenset()
    under_way: frozenset[str] = frozenset()
    language: Language = Language.PYTHON
    #: The oldest runs have been forgotten.
    is_cut: bool = False
    #: Code that is not `is_public` is given only to a client that has shown that it has it.
    is_private: bool = False
    #: Counts: of the cell whose partial progress is on offer, and of the one whose is restored.
    partial_offered: int | None = None
    partial_restored: int | None = None


def cell_key(cell_id: str | None, code: str | None, own_id: str) -> str:
    return f"cell {cell_id}" if cell_id else f"code {code}" if code else f"run {own_id}"


def is_same_code(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one.strip() == other.strip()
