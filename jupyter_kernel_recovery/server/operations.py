"""Every operation of the REST API. After a change, run `python -m tools.api`."""

from dataclasses import dataclass

from ..core.health import Health, SnapshotInfo
from ..core.incident import Incident
from ..core.plan.rows import Plan
from ..core.stack import Stack
from ..core.unsaved import UnsavedCells
from .bodies import (
    Acknowledgement,
    Crossing,
    CulledList,
    IncidentList,
    KernelList,
    Largest,
    Page,
    Restart,
    Restored,
    Resume,
    SavedCells,
    ShutDownList,
    SnapshotList,
    Status,
)

PREFIX = "kernel-recovery/v1"
MOST_INCIDENTS = 10**9


@dataclass(frozen=True)
class Query:
    name: str
    kind: type = str
    minimum: int | None = None
    maximum: int | None = None
    default: int | None = None


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    #: None stands for 204, with no body.
    response: type | None = None
    body: type | None = None
    #: Besides 403, which any operation may give. 503 is for a gateway that cannot be reached.
    errors: tuple[int, ...] = (400, 404, 503)
    query: tuple[Query, ...] = ()


LIMIT = Query("limit", int, minimum=0, maximum=MOST_INCIDENTS, default=100)
OUTPUTS = Query("outputs", int, minimum=0, maximum=1, default=1)
SAVED = Query("saved", int, minimum=0, maximum=1, default=0)

OPERATIONS = (
    Operation("GET", "kernels", "The health of every supervised kernel", KernelList, errors=()),
    Operation("GET", "kernels/{id}", "The health of one kernel", Health),
    Operation(
        "POST",
        "kernels/{id}/restore",
        "Restore the snapshot on offer. Names that the kernel has are kept.",
        Restored,
        errors=(400, 404, 409, 503),
    ),
    Operation(
        "DELETE",
        "kernels/{id}/restore",
        "Skip the restore under way, or else discard the snapshot on offer",
    ),
    Operation("GET", "kernels/{id}/snapshots", "The timeline, newest first", SnapshotList),
    Operation(
        "POST",
        "kernels/{id}/snapshots",
        "Save now. Answers once the snapshot is on disk.",
        SnapshotInfo,
        errors=(400, 404, 409, 503),
    ),
    Operation(
        "POST",
        "kernels/{id}/restart",
        "Replace the kernel, even one that hangs. Answers once the new one is ready.",
        Restored,
        body=Restart,
        errors=(400, 404, 409, 503),
    ),
    Operation(
        "GET",
        "kernels/{id}/plan",
        "The cells to run to carry on, with the code as it was sent",
        Plan,
    ),
    Operation(
        "POST",
        "kernels/{id}/plan",
        "The same, for the notebook as it now reads. It runs nothing.",
        Plan,
        body=Page,
    ),
    Operation(
        "DELETE", "kernels/{id}/plan", "Forget the cells that were rolled back or never finished"
    ),
    Operation(
        "GET",
        "kernels/{id}/stack",
        "What the kernel is doing. Asking does not disturb it.",
        Stack,
        errors=(400, 404, 409, 503),
    ),
    Operation("GET", "kernels/{id}/variables", "The largest variables now", Largest),
    Operation(
        "GET",
        "kernels/{id}/cells",
        "The cells that run, wait, or have finished and are not saved, with their outputs so far",
        UnsavedCells,
        query=(OUTPUTS, SAVED),
    ),
    Operation("PATCH", "kernels/{id}/cells", "Say which cells a page has saved", body=SavedCells),
    Operation(
        "GET",
        "kernels/{id}/clients/{session_id}",
        "Whether a client's silent WebSocket may only be slow",
        Crossing,
    ),
    Operation(
        "PUT",
        "kernels/{id}/clients/{session_id}",
        "Say what a client last saw. After one call, its reconnections wait up to 2 s for the "
        "next; a page's, 8 s.",
        body=Resume,
    ),
    Operation(
        "GET",
        "incidents",
        "Incidents, newest first",
        IncidentList,
        errors=(400,),
        query=(Query("kernel_id"), Query("path"), LIMIT),
    ),
    Operation("GET", "incidents/{id}", "One incident", Incident),
    Operation("PATCH", "incidents/{id}", "Acknowledge an incident", Incident, body=Acknowledgement),
    Operation(
        "GET",
        "culled",
        "The last 100 kernels that were shut down for being idle, newest first",
        CulledList,
        errors=(),
    ),
    Operation(
        "GET",
        "shut-down",
        "The last 100 kernels that this server has shut down, for any reason",
        ShutDownList,
        errors=(),
    ),
    Operation("GET", "status", "The mode that the extension runs in", Status, errors=()),
    Operation("GET", "openapi.json", "This description", dict, errors=()),
)
