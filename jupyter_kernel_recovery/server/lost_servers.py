"""Makes incidents of the records that a lost server left, and clears up after it."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from ..agents.python.folder import FOLDER_PREFIX, remove_folder
from ..core import explain
from ..core.classify import Diagnosis, classify_lost_server
from ..core.enums import RecoveryState
from ..core.health import CellMarks
from ..core.incident import Cells, Incident, Orphans, Recovery
from ..core.message import timestamp
from ..host import processes
from ..store.disk import Disk
from ..store.servers import DeadServer, KernelRecord, ServerRecords
from ..tasks import Tasks
from .incidents import Incidents
from .notebooks import Notebooks

_SERVER_GONE = Recovery(RecoveryState.STOPPED, "The server ended.")
SERVER_STOPPED = Recovery(RecoveryState.STOPPED, explain.SERVER_STOPPED)


class LostServers:
    def __init__(
        self,
        records: ServerRecords,
        disk: Disk,
        incidents: Incidents,
        notebooks: Notebooks,
        tasks: Tasks,
    ) -> None:
        self._records, self._disk, self._tasks = records, disk, tasks
        self._incidents, self._notebooks = incidents, notebooks

    async def sweep(self) -> None:
        """A server's records are cleared only once its incidents are in the journal."""
        try:
            found: list[DeadServer] = await self._disk.attempt(
                "state_dir", lambda: list(self._records.dead_servers()), list
            )
            for server in found:
                await self._bury(server)
        finally:
            self._incidents.note_swept()

    async def _bury(self, server: DeadServer) -> None:
        ours_to_see = server.record.pid_space == self._records.record.pid_space
        known = {entry.incident.id: entry.incident for entry in await self._incidents.entries()}
        doomed = []
        for kernel in server.kernels:
            found = (record.find() for record in kernel.processes if ours_to_see)
            doomed += (left := list(filter(None, found)))
            incident = _incident(server, kernel, Orphans(processes.as_orphans(left)))
            if not (server.stopped_cleanly or kernel.stopping) and incident.id not in known:
                self._incidents.file(incident, server.record.root, is_new=True)
            if ours_to_see and os.path.basename(kernel.link_folder or "").startswith(FOLDER_PREFIX):
                remove_folder(Path(kernel.link_folder or ""))
        kernels = {kernel.kernel_id for kernel in server.kernels}
        for incident in known.values():
            is_open = incident.recovery.state is RecoveryState.RESTARTING
            if is_open and incident.kernel_id in kernels:
                recovery = SERVER_STOPPED if server.stopped_cleanly else _SERVER_GONE
                await self._incidents.amend(incident.id, recovery=recovery)
        self._tasks.spawn("retiring a lost server's kernels", processes.retire(doomed))
        self._tasks.spawn("releasing a lost server's snapshots", self._notebooks.release(server.id))
        self._disk.later("state_dir", lambda: self._records.clear(server.id))


def _incident(server: DeadServer, kernel: KernelRecord, orphans: Orphans) -> Incident:
    diagnosis = classify_lost_server(
        kernel.memory, near_limit=kernel.near_limit, after_oom_kill=server.after_oom_kill
    )
    time = max(kernel.time, timestamp(server.last_heartbeat))
    return replace(incident_of(server.id, kernel, diagnosis), time=time, orphans=orphans)


def incident_of(server_id: str, kernel: KernelRecord, diagnosis: Diagnosis) -> Incident:
    """For a kernel that ended with its server."""
    died = kernel.running.cell_id if kernel.running else None
    not_run = {cell.cell_id for cell in kernel.queued} - {died}
    return Incident(
        # The same for any server that finds these records, so that one death is one incident.
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{server_id} {kernel.kernel_id}")),
        kernel_id=kernel.kernel_id,
        kernel_name=kernel.kernel_name,
        paths=kernel.paths,
        generation=kernel.generation,
        pid=kernel.pid,
        time=kernel.time,
        cause=diagnosis.cause,
        certainty=diagnosis.certainty,
        summary=diagnosis.summary,
        advice=diagnosis.advice,
        evidence=diagnosis.evidence,
        notice=explain.notice_of_next_server(diagnosis.summary),
        memory=kernel.memory,
        cells=Cells(
            kernel.running, not_run=kernel.queued, as_of=kernel.as_of, unsaved=kernel.unsaved
        ),
        marks=CellMarks((died,) if died else (), tuple(sorted(filter(None, not_run)))),
        recovery=_SERVER_GONE,
    )
