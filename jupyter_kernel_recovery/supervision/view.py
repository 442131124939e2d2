"""What the server and programs may know of a kernel. It is a copy, and never changes."""

from dataclasses import dataclass

import psutil

from ..core.health import Memory
from ..core.incident import CellRef, Incident
from ..core.lifecycle import State


@dataclass(frozen=True)
class KernelView:
    state: State
    busy: bool
    running_cell: CellRef | None
    #: The execution count of the last user's cell that this generation finished.
    finished_count: int
    #: That cell is in a snapshot, or never will be.
    is_saved: bool
    #: The one that explains the kernel's present state.
    incident: Incident | None


@dataclass(frozen=True)
class Footprint:
    """What the next server needs in order to explain and clear up, if this one is lost."""

    pid: int | None
    processes: tuple[psutil.Process, ...]
    agent_folder: str | None
    memory: Memory | None
    near_limit: bool
