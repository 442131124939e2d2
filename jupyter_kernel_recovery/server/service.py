"""The server's side of all its supervisors: the journal, events, metrics and the log."""

import asyncio
import json
import os
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.serverapp import ServerApp
from tornado.ioloop import IOLoop

from ..core.enums import RecoveryState
from ..core.incident import Incident
from ..core.text import one_line
from ..core.wire import to_json
from ..settings.options import KernelRecovery
from ..store.disk import Disk
from ..store.journal import Entry, Journal
from ..store.servers import HEARTBEAT
from ..supervision.services import Observer, Services
from ..supervision.supervisor import Supervisor
from ..tasks import Tasks
from . import api, metrics
from .lost_servers import LostServers
from .mode import install_supervision
from .notebooks import Notebooks

_CONTENTS_EVENT = "https://events.jupyter.org/jupyter_server/contents_service/v1"
#: JupyterLab opens a session under a random path, and gives it the real one a moment later.
_PLACEHOLDER = re.compile(r"(^|/)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_LOGGED = (
    "id", "kernel_id", "kernel_name", "generation", "pid", "cause", "certainty", "exit_code",
    "signal", "summary", "advice",
)  # fmt: skip


class RecoveryService(Observer):
    def __init__(self, app: ServerApp, settings: KernelRecovery) -> None:
        assert app.event_logger
        self._app, self._events = app, app.event_logger
        self.root = os.path.realpath(app.root_dir)
        tokens = (getattr(app.identity_provider, "token", ""), os.getenv("JUPYTERHUB_API_TOKEN"))
        self.secrets = tuple(filter(None, tokens))
        self.services = Services(settings, app.log, self)
        self.tasks = Tasks(self.services.faults)
        self._disk = Disk(app.log)
        self.journal = Journal(Path(settings.state_dir), self._disk)
        self._survival = LostServers(self, self._disk)
        self.server_id = self._survival.server_id
        self.notebooks = Notebooks(self)
        #: Also those that are starting, which the kernel manager does not list yet.
        self._living: set[Supervisor] = set()
        self._unsent: deque[tuple[str, dict[str, Any]]] = deque()
        #: When each incident that is still being recovered from began.
        self._began: dict[str, float] = {}
        for schema in api.event_schemas():
            self._events.register_event_schema(schema)
        self._events.add_listener(schema_id=_CONTENTS_EVENT, listener=self._on_contents)
        metrics.SNAPSHOT_BYTES.set_function(self._snapshot_bytes)
        IOLoop.current().add_callback(self._start)
        self.mode = install_supervision(app, self.services)

    def supervisors(self) -> dict[str, Supervisor]:
        if self.mode.mode == "stock":
            return {}
        outer = self._app.kernel_manager
        kernels = (outer.get_kernel(kernel_id) for kernel_id in outer.list_kernel_ids())
        found = filter(None, (getattr(kernel, "supervisor", None) for kernel in kernels))
        return {supervisor.kernel_id: supervisor for supervisor in found}

    async def incidents(self, kernel_id: str | None, path: str | None) -> list[Incident]:
        await self._survival.first_sweep()
        return [
            entry.incident
            for entry in await self.journal.entries()
            if kernel_id in (None, entry.incident.kernel_id)
            and (path is None or (entry.root == self.root and path in entry.incident.paths))
        ]

    async def find_incident(self, incident_id: str) -> Incident | None:
        """A live kernel's incident is answered from memory, whatever the disk is doing."""
        if holder := self._holder_of(incident_id):
            return holder.casebook.find(incident_id)
        return next((i for i in await self.incidents(None, None) if i.id == incident_id), None)

    async def amend(self, incident_id: str, **changes: Any) -> None:
        if holder := self._holder_of(incident_id):
            holder.casebook.update(incident_id, **changes)
            return
        for entry in await self.journal.entries():
            if entry.incident.id == incident_id:
                self.file_incident(replace(entry.incident, **changes), entry.root, is_new=False)

    async def stop(self) -> None:
        """The record says why before any kernel is stopped, in case SIGKILL follows."""
        self.services.stopping = True
        await self._survival.mark_stopping()
        await self.tasks.close()
        # Before the services go. The server's own shutdown of them then finds nothing left to do.
        await asyncio.gather(*(each.shutdown(keep_snapshot=True) for each in self._living))
        await self.services.close()
        self._survival.close()
        await self._disk.close()

    # Observer

    def incident_changed(self, incident: Incident, *, is_new: bool) -> None:
        self.file_incident(incident, self.root, is_new=is_new)
        if is_new and not incident.paths and incident.generation == 1:
            self.tasks.spawn("finding an incident's notebook", self._add_paths(incident))

    def file_incident(self, incident: Incident, root: str, *, is_new: bool) -> None:
        self.journal.put(Entry(root, incident))
        self._emit_incident(incident)
        state = incident.recovery.state
        if is_new:
            metrics.DEATHS.labels(incident.cause.value).inc()
            fields = {name: to_json(getattr(incident, name)) for name in _LOGGED}
            self._app.log.warning("kernel_recovery_incident %s", json.dumps(fields))
        if state is RecoveryState.RESTARTING:
            if is_new:
                self._began[incident.id] = time.monotonic()
        elif (began := self._began.pop(incident.id, None)) is not None:
            metrics.RECOVERIES.labels(state.value).inc()
            if state is RecoveryState.RECOVERED:
                metrics.RECOVERY_SECONDS.observe(time.monotonic() - began)

    def health_changed(self, supervisor: Supervisor) -> None:
        self._living.add(supervisor)
        self._emit(api.HEALTH_EVENT, to_json(supervisor.health()))
        self.notebooks.notice(supervisor)
        self._survival.record(supervisor, urgent=True)

    def activity(self, supervisor: Supervisor) -> None:
        self._survival.record(supervisor, urgent=False)

    def cell_stopped(self) -> None:
        metrics.CELLS_STOPPED.inc()

    def limitation(self) -> str | None:
        cost = (
            "so incidents are kept only in memory, and the loss of this server would go unexplained"
        )
        return self._disk.problem and f"{self._disk.problem}, {cost}."

    def name_of(self, kernel_id: str) -> str:
        paths = self.notebooks.paths_of(kernel_id)
        return f"the notebook {one_line(paths[0], 120)}" if paths else super().name_of(kernel_id)

    def closing(self, supervisor: Supervisor) -> None:
        self._survival.record(supervisor, urgent=True)

    def closed(self, supervisor: Supervisor) -> None:
        self._living.discard(supervisor)
        self.notebooks.forget(supervisor)
        self._survival.forget(supervisor)

    async def paths(self, kernel_id: str) -> tuple[str, ...]:
        return (await self.sessions()).get(kernel_id, ())

    async def named_paths(self, kernel_id: str) -> tuple[str, ...]:
        """As `paths`, but waits a little for a session that has no real path yet."""
        for wait in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
            if (await self.sessions()).get(kernel_id) != ():
                break
            await asyncio.sleep(wait)
        return await self.paths(kernel_id)

    async def sessions(self) -> dict[str, tuple[str, ...]]:
        """The paths that each kernel with a session serves."""
        paths: dict[str, tuple[str, ...]] = {}
        with self.services.faults.contained("listing sessions"):
            for session in await ensure_async(self._app.session_manager.list_sessions()):
                kernel_id, path = session["kernel"]["id"], session.get("path")
                real = (path,) if path and not _PLACEHOLDER.search(path) else ()
                paths[kernel_id] = (*paths.get(kernel_id, ()), *real)
        return paths

    async def _add_paths(self, incident: Incident) -> None:
        """A kernel can fail before the session that asked for it has been saved."""
        await asyncio.sleep(0.05)
        if paths := await self.named_paths(incident.kernel_id):
            await self.amend(incident.id, paths=paths)

    def _start(self) -> None:
        # Apart, so that a slow snapshot folder cannot make our heartbeat look stale.
        for doing, work in (
            ("looking for lost servers", self._survival.sweep),
            ("keeping the snapshot folder", self.notebooks.keep_house),
        ):
            self.tasks.spawn(doing, self._repeat(doing, work))

    async def _repeat(self, doing: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            with self.services.faults.contained(doing):
                await work()
            await asyncio.sleep(HEARTBEAT)

    async def _on_contents(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] in ("rename", "delete") and not self.services.stopping:
            old, new = data.get("source_path"), data["path"]
            old, new = (old, new) if data["action"] == "rename" else (new, None)
            self.tasks.spawn("following a rename", self.notebooks.moved(old or "", new))

    def _holder_of(self, incident_id: str) -> Supervisor | None:
        return next((s for s in self.supervisors().values() if s.casebook.find(incident_id)), None)

    def _emit_incident(self, incident: Incident) -> None:
        data = {k: v for k, v in to_json(incident).items() if k not in api.NOT_IN_EVENTS}
        self._emit(api.INCIDENT_EVENT, data)

    def _emit(self, schema_id: str, data: dict[str, Any]) -> None:
        """One in each turn of the event loop, because validating an event is slow."""
        self._unsent.append((schema_id, data))
        if len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self._emit_next)

    def _emit_next(self) -> None:
        schema_id, data = self._unsent.popleft()
        if self._unsent:
            asyncio.get_running_loop().call_soon(self._emit_next)
        with self.services.faults.contained("emitting an event"):
            self._events.emit(schema_id=schema_id, data=data)

    def _snapshot_bytes(self) -> float:
        snapshots = filter(None, (s.keeper.snapshot for s in self.supervisors().values()))
        return sum(snapshot.bytes for snapshot in snapshots)
