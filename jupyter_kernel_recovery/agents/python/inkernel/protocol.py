"""All that a supervisor and the agent in its kernel say to each other, each as a line of JSON.

Here and in the other files, json's functions are imported by name, since a cell may replace them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from json import dumps, loads
from typing import Any, TypeVar

#: How many variables, of at least what size, a warning of low memory names.
FEW, LARGE = 5, 2**20
#: What stands among them for the results of cells that no variable holds.
RESULTS = "Out"
ABOUT_RESULTS = "`Out` holds the results that cells have shown; `%reset -f out` frees them."
#: In the reason for a loss.
LIVE_WIDGET = "a live widget"
#: In place of a writer's pid, for a kernel that saves inline.
ITSELF = -1


class Order:
    """To the kernel."""


class Report:
    """From the kernel."""


Said = TypeVar("Said", Order, Report)


@dataclass(frozen=True)
class SaveTo(Order):
    folder: str
    quota: int
    #: After every cell, whatever it costs.
    eager: bool
    #: What the kernel holds is not in that folder.
    is_empty: bool
    #: The setting `snapshot_method`.
    method: str = "auto"


@dataclass(frozen=True)
class AboutToSave(Order):
    """The folder is being prepared. `SaveTo` follows, unless that fails."""


@dataclass(frozen=True)
class StopSaving(Order):
    pass


@dataclass(frozen=True)
class SaveNow(Order):
    #: It rises, and the reports on that snapshot repeat it.
    ticket: int


@dataclass(frozen=True)
class Queued(Order):
    #: The msg_id of the last of several cells that wait for the kernel. None if none waits.
    last: str | None


@dataclass(frozen=True)
class Restore(Order):
    folder: str
    #: Manifests, to be tried in turn.
    names: list[str]
    #: The kernel is new, and has no work of its own.
    automatic: bool
    #: Variables to leave out, and why.
    skip: dict[str, str]
    #: The bytes of memory that it may fill.
    room: int
    #: Cells are numbered on from here.
    count: int
    #: Load nothing that runs a library's code or the user's.
    plain: bool
    #: The kernel has the state from before this partial snapshot's cell, which is to give way.
    goes_on: bool = False


@dataclass(frozen=True)
class SkipRestore(Order):
    pass


@dataclass(frozen=True)
class Cgroup(Order):
    """The limit that applies to the kernel."""

    version: int
    folder: str
    limit: int
    oom_group: bool


@dataclass(frozen=True)
class NoCgroup(Order):
    pass


@dataclass(frozen=True)
class StopCell(Order):
    """The server's signal follows."""

    #: None stands for a cell that did not pass through the server.
    msg_id: str | None
    text: str
    name_largest: bool


@dataclass(frozen=True)
class WatchSteps(Order):
    """Refuse a step of the cell's loop that would take the cgroup from `total` over `line`."""

    msg_id: str | None
    text: str
    name_largest: bool
    total: int
    line: int


@dataclass(frozen=True)
class AskLargest(Order):
    pass


@dataclass(frozen=True)
class AskCalls(Order):
    pass


@dataclass(frozen=True)
class Wake(Order):
    """ipykernel does not act on an interrupt of a cell that awaits, until its loop next wakes."""


@dataclass(frozen=True)
class Hello(Report):
    runtime: str
    #: As the kernel sees it.
    pid: int
    #: Where its stacks lie in memory. Empty for an interpreter that we do not know.
    anatomy: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Calls(Report):
    #: Each thread's id and its [file, line, function], innermost first. The main one is first.
    threads: list[list[int | list[list[str | int]]]]
    #: Pids of the workers that a pool has lost, and that a thread surely or maybe waits for.
    awaited: list[int]
    maybe_awaited: list[int]
    #: Pids of multiprocessing's living workers.
    workers: list[int]


@dataclass(frozen=True)
class WorkerEnded(Report):
    pid: int
    code: int
    in_pool: bool
    #: It was not forked from the kernel.
    is_spawned: bool


@dataclass(frozen=True)
class NoReply(Report):
    """A cell has ended, and the kernel could not send its reply."""

    msg_id: str
    why: str
    #: Code that mends it.
    repair: str | None


@dataclass(frozen=True)
class LoopStopped(Report):
    pass


@dataclass(frozen=True)
class ProofVoid(Report):
    """The record of which cells have begun can no longer be trusted."""


@dataclass(frozen=True)
class Failure(Report):
    traceback: str


@dataclass(frozen=True)
class CellStopped(Report):
    is_first: bool


@dataclass(frozen=True)
class Largest(Report):
    sizes: dict[str, int]


@dataclass(frozen=True)
class Writing(Report):
    """A process now holds the state. Whatever becomes of the kernel, it or a later one writes."""

    #: Or `ITSELF`, which promises nothing, and is said again while the kernel writes.
    pid: int
    folder: str
    as_of: int
    ticket: int
    #: It is of the middle of the next cell.
    is_partial: bool = False


@dataclass(frozen=True)
class Saved(Report):
    folder: str
    ticket: int
    error: str | None


@dataclass(frozen=True)
class Loading(Report):
    name: str


@dataclass(frozen=True)
class Loaded(Report):
    done_bytes: int
    total_bytes: int
    #: A long import is progress too.
    modules: int


@dataclass(frozen=True)
class Restored(Report):
    #: The `variables` of an incident.
    variables: dict[str, Any]
    #: The manifest that was loaded.
    snapshot: str | None
    #: What it holds that did not come back: since loading failed, or the name was taken.
    unloaded: list[str]
    kept: list[str]
    #: What plans are made from: the server's `Recall`.
    recall: dict[str, Any] = field(default_factory=dict)


def encode(said: Order | Report) -> bytes:
    return dumps([type(said).__name__, vars(said)]).encode() + b"\n"


def decode(direction: type[Said], line: bytes) -> Said:
    """Raises ValueError for anything else."""
    try:
        name, fields = loads(line)
        return {kind.__name__: kind for kind in direction.__subclasses__()}[name](**fields)
    except (TypeError, KeyError, RecursionError):
        raise ValueError(f"not a {direction.__name__}: {line!r:.80}") from None
