"""The bodies of REST requests and responses.

Docstrings and `#:` comments are published as descriptions, and a field's metadata as constraints.
"""

from dataclasses import dataclass, field
from typing import Literal

from ..core.health import Health, SnapshotInfo, VariableSize
from ..core.incident import Incident, Variables
from ..core.plan.rows import PageCell

MOST_UNANSWERED = MOST_PAGE_CELLS = 10_000

ModeName = Literal["full", "partial", "stock"]
FeatureName = Literal["answers", "explanations", "restore", "guard", "server_side_execution"]


@dataclass(frozen=True)
class Acknowledgement:
    acknowledged: bool


@dataclass(frozen=True)
class Header:
    msg_id: str
    msg_type: str


@dataclass(frozen=True)
class Resume:
    #: The msg_id of the last message received.
    last_seen: str | None = None
    #: Shell requests sent on earlier connections that have no reply.
    unanswered: tuple[Header, ...] = field(default=(), metadata={"maxItems": MOST_UNANSWERED})
    #: From a page: the id of its notebook's session, or "" if it takes up no cells.
    notebook: str | None = None


@dataclass(frozen=True)
class Crossing:
    #: A large message may be on its way, so a silence on the WebSocket proves nothing yet.
    crossing: bool


@dataclass(frozen=True)
class SavedCells:
    #: The msg_ids of finished cells whose output is now in the file, or is not wanted.
    saved: tuple[str, ...] = field(default=(), metadata={"maxItems": MOST_PAGE_CELLS})
    #: Those of unfinished cells whose output so far is.
    saved_in_part: tuple[str, ...] = field(default=(), metadata={"maxItems": MOST_PAGE_CELLS})


@dataclass(frozen=True)
class Restart:
    #: "latest", the id of a snapshot, or null for a clean kernel.
    restore: str | None


@dataclass(frozen=True)
class SnapshotList:
    snapshots: tuple[SnapshotInfo, ...]
    #: The id of the one that undoes the last restart of this kernel.
    before_restart: str | None = None


@dataclass(frozen=True)
class Page:
    #: The notebook's code cells as they now read, in order.
    cells: tuple[PageCell, ...] = field(metadata={"maxItems": MOST_PAGE_CELLS})


@dataclass(frozen=True)
class Largest:
    #: At most ten, largest first. Null if the kernel cannot say, or does not in 5 s.
    largest: tuple[VariableSize, ...] | None


@dataclass(frozen=True)
class Culled:
    kernel_id: str
    time: str


@dataclass(frozen=True)
class CulledList:
    culled: tuple[Culled, ...]


@dataclass(frozen=True)
class ShutDownList:
    #: Ids of kernels, newest first.
    shut_down: tuple[str, ...]


@dataclass(frozen=True)
class KernelList:
    kernels: tuple[Health, ...]


@dataclass(frozen=True)
class IncidentList:
    incidents: tuple[Incident, ...]


@dataclass(frozen=True)
class Restored:
    variables: Variables


@dataclass(frozen=True)
class Feature:
    name: FeatureName
    works: bool
    #: Why it does not.
    reason: str | None


@dataclass(frozen=True)
class Status:
    mode: ModeName
    detail: str
    #: Of settings that are probably not what was meant.
    warnings: tuple[str, ...]
    features: tuple[Feature, ...] = ()
