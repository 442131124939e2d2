"""Surviving the loss of a server: records of our kernels, and incidents from a dead server's."""

import asyncio
import atexit
import contextlib
import os
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ..agents.python.folder import FOLDER_PREFIX, remove_folder
from ..core.classify import classify_lost_server
from ..core.enums import RecoveryState
from ..core.explain import describe_variables
from ..core.incident import CellMarks, Cells, Incident, Orphans, Recovery, Variables
from ..core.lifecycle import Stage
from ..core.message import timestamp
from ..host import processes
from ..store.disk import Disk
from ..store.servers import DeadServer, KernelRecord, ProcessRecord, ServerRecords
from ..supervision.supervisor import Supervisor
from ..tasks import happens

if TYPE_CHECKING:
    from .service import RecoveryService

#: Seconds by which a record may lag behind a stream of cells or readings.
_LAG = 0.2
_MOST_PROCESSES = 256


class LostServers:
    def __init__(self, service: "RecoveryService", disk: Disk) -> None:
        self._service, self._disk = service, disk
        self._records = ServerRecords(Path(service.services.settings.state_dir), disk, service.root)
        self.server_id = self._records.id
        # With no terminal, SIGINT ends the server without stopping its extensions. JupyterHub
        # stops servers that way.
        atexit.register(self._records.mark_stopping)
        self._swept = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._written: dict[str, tuple[float, object]] = {}

    def record(self, supervisor: Supervisor, *, urgent: bool) -> None:
        kernel_id = supervisor.kernel_id
        if urgent or kernel_id not in self._timers:
            wait = self._written.get(kernel_id, (0.0, None))[0] + _LAG - time.monotonic()
            self._cancel(kernel_id)
            loop = asyncio.get_running_loop()
            self._timers[kernel_id] = loop.call_later(
                0 if urgent else wait, self._write, supervisor
            )

    def forget(self, supervisor: Supervisor) -> None:
        self._cancel(supervisor.kernel_id)
        self._written.pop(supervisor.kernel_id, None)
        self._disk.later("state_dir", lambda: self._records.remove(supervisor.kernel_id))

    async def mark_stopping(self) -> None:
        self._disk.later("state_dir", self._records.mark_stopping)
        await self._disk.flush(1)

    def close(self) -> None:
        atexit.unregister(self._records.mark_stopping)
        for kernel_id in list(self._timers):
            self._cancel(kernel_id)
        self._disk.later("state_dir", self._records.close)

    async def first_sweep(self) -> None:
        await happens(self._swept, 3)

    async def sweep(self) -> None:
        """A server's records are cleared only once its incidents are in the journal."""
        found: list[DeadServer] = []

        def look() -> None:
            if self._records.heartbeat():
                self._written.clear()
            found.extend(self._records.dead_servers())

        try:
            self._disk.later("state_dir", look)
            self._service.journal.save()
            await self._disk.run(lambda: None)
            for server in found:
                await self._bury(server)
        finally:
            self._swept.set()

    async def _bury(self, server: DeadServer) -> None:
        service = self._service
        ours_to_see = server.record.pid_space == self._records.record.pid_space
        known = {entry.incident.id: entry.incident for entry in await service.journal.entries()}
        doomed = []
        for kernel in server.kernels:
            left = list(filter(None, map(_find, kernel.processes))) if ours_to_see else []
            doomed += left
            incident = _incident(server, kernel, Orphans(processes.as_orphans(left)))
            if not (server.stopped_cleanly or kernel.stopping) and incident.id not in known:
                service.file_incident(incident, server.record.root, is_new=True)
            if ours_to_see and os.path.basename(kernel.link_folder or "").startswith(FOLDER_PREFIX):
                remove_folder(Path(kernel.link_folder or ""))
        kernels = {kernel.kernel_id for kernel in server.kernels}
        for incident in known.values():
            if (
                incident.kernel_id in kernels
                and incident.recovery.state is RecoveryState.RESTARTING
            ):
                await service.amend(incident.id, recovery=_SERVER_GONE)
        service.tasks.spawn("retiring a lost server's kernels", processes.retire(doomed))
        service.notebooks.release(server.id)
        self._disk.later("state_dir", lambda: self._records.clear(server.id))

    def _write(self, supervisor: Supervisor) -> None:
        kernel_id, vitals, family = (
            supervisor.kernel_id,
            supervisor.vitals,
            supervisor.generation.family,
        )
        self._timers.pop(kernel_id, None)
        if supervisor.state.stage in (Stage.STOPPED, Stage.CLOSED):
            return self.forget(supervisor)
        cell, memory = supervisor.relay.ledger.current_cell, vitals.memory
        self._service.notebooks.saw_cell(supervisor, cell.ref.cell_id if cell else None)
        members = family.processes()[:_MOST_PROCESSES] if family else []
        gist = (
            supervisor.generation.number,
            self._service.notebooks.paths_of(kernel_id),
            cell and cell.ref,
            members,
            vitals.near_shared_limit,
            supervisor.state.closing,
            memory and memory.used_bytes * 100 // memory.limit_bytes,
        )
        if gist == self._written.get(kernel_id, (0.0, None))[1]:
            return None
        self._written[kernel_id] = (time.monotonic(), gist)
        record = KernelRecord(
            kernel_id=kernel_id,
            kernel_name=supervisor.manager.kernel_name,
            generation=supervisor.generation.number,
            time=timestamp(),
            paths=gist[1],
            pid=supervisor.generation.pid,
            link_folder=str(link.folder.path) if (link := supervisor.generation.link) else None,
            running=cell.ref if cell else None,
            memory=vitals.memory_use(),
            near_limit=vitals.near_shared_limit,
            stopping=supervisor.state.closing,
        )

        def write() -> None:
            attached = [p for p in members if family and family.is_attached(p)]
            try:
                if self._records.heartbeat():
                    self._written.clear()
                self._records.write(
                    replace(record, processes=tuple(filter(None, map(_note, attached))))
                )
            except OSError:
                # So that the kernel's next reading tries again.
                self._written[kernel_id] = (time.monotonic(), None)
                raise

        return self._disk.write("state_dir", write)

    def _cancel(self, kernel_id: str) -> None:
        if timer := self._timers.pop(kernel_id, None):
            timer.cancel()


_SERVER_GONE = Recovery(RecoveryState.STOPPED, "The server ended.")


def _note(process: psutil.Process) -> ProcessRecord | None:
    with contextlib.suppress(psutil.Error):
        return ProcessRecord(process.pid, processes.started_after_boot(process))
    return None


def _find(record: ProcessRecord) -> psutil.Process | None:
    """Only the very process: its pid may have been reused."""
    process = processes.find_process(record.pid)
    now = _note(process) if process and processes.is_alive(process) else None
    return process if now and abs(now.started - record.started) < 0.005 else None


def _incident(server: DeadServer, kernel: KernelRecord, orphans: Orphans) -> Incident:
    diagnosis = classify_lost_server(kernel.memory, near_limit=kernel.near_limit)
    died = kernel.running.cell_id if kernel.running else None
    return Incident(
        # The same for any server that finds these records, so that one death is one incident.
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{server.id} {kernel.kernel_id}")),
        kernel_id=kernel.kernel_id,
        kernel_name=kernel.kernel_name,
        paths=kernel.paths,
        generation=kernel.generation,
        pid=kernel.pid,
        time=max(kernel.time, timestamp(server.last_heartbeat)),
        cause=diagnosis.cause,
        certainty=diagnosis.certainty,
        summary=diagnosis.summary,
        advice=diagnosis.advice,
        evidence=diagnosis.evidence,
        notice=f"{diagnosis.summary} This is a new kernel. {describe_variables(Variables())}",
        memory=kernel.memory,
        cells=Cells(running=kernel.running),
        marks=CellMarks(died=(died,) if died else ()),
        orphans=orphans,
        recovery=_SERVER_GONE,
    )
