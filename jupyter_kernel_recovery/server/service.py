"""Puts the server's parts together, and hands each supervisor's events to them."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from jupyter_server.serverapp import ServerApp
from tornado.ioloop import IOLoop

from ..core.message import timestamp
from ..core.text import one_line
from ..settings.options import KernelRecovery
from ..store.disk import Disk
from ..store.journal import Journal
from ..store.servers import HEARTBEAT, ServerRecords
from ..supervision import events
from ..supervision.services import Application, Services
from ..supervision.supervisor import Supervisor
from ..tasks import Tasks
from . import metrics
from .bodies import Culled
from .emitter import Emitter
from .incidents import Incidents
from .kernels import Kernels
from .lost_servers import LostServers
from .mode import install_supervision
from .notebooks import Notebooks
from .operations import PREFIX
from .records import KernelRecords
from .stop import ServerStop

_CONTENTS_EVENT = "https://events.jupyter.org/jupyter_server/contents_service/v1"


class RecoveryService(Application):
    def __init__(self, app: ServerApp, settings: KernelRecovery) -> None:
        assert app.event_logger
        self._root, state_dir = os.path.realpath(app.root_dir), Path(settings.state_dir)
        self._disk = disk = Disk(app.log)
        records = ServerRecords(state_dir, disk, self._root)
        tokens = (getattr(app.identity_provider, "token", ""), os.getenv("JUPYTERHUB_API_TOKEN"))
        self.secrets, self.server_id = tuple(filter(None, tokens)), records.id
        self.services = services = Services(settings, app.log, self)
        self._tasks = Tasks(services.errors)
        self.emitter = Emitter(app.event_logger, services.errors)
        self.kernels = kernels = Kernels(app, services.errors)
        journal = Journal(state_dir, disk)
        self.incidents = Incidents(journal, self._root, kernels, self.emitter, app.log)
        self.notebooks = Notebooks(app.root_dir, kernels, self.incidents, services, self._tasks)
        self._records = KernelRecords(records, disk, self.notebooks)
        self._lost = LostServers(records, disk, self.incidents, self.notebooks, self._tasks)
        self._stop = ServerStop(
            records.id, self._root, self._records, self.incidents, services.errors
        )
        app.event_logger.add_listener(schema_id=_CONTENTS_EVENT, listener=self._on_contents)
        metrics.SNAPSHOT_BYTES.set_function(self._snapshot_bytes)
        IOLoop.current().add_callback(self._start)
        self.mode = install_supervision(app, self)

    def supervise(self, supervisor: Supervisor) -> None:
        self.kernels.add(supervisor)
        supervisor.subscribe(lambda event: self._on_event(supervisor, event))

    async def stop(self) -> None:
        """The record says why before any kernel is stopped, in case SIGKILL follows."""
        self.services.begin_to_stop()
        await self._records.mark_stopping()
        await self._tasks.close()
        # Before the services go. The server's own shutdown of them then finds nothing left to do.
        await self._stop.shut_down(list(self.kernels.all()))
        await self.services.close()
        self._records.close()
        await self._disk.close()

    def limitation(self) -> str | None:
        cost = (
            "so incidents are kept only in memory, and the loss of this server would go unexplained"
        )
        return self._disk.problem and f"{self._disk.problem}, {cost}."

    def name_of(self, kernel_id: str) -> str:
        if kernel_id in self.kernels.guests:
            # These words may go to another user of the gateway.
            return super().name_of(kernel_id)
        if title := self.title_of(kernel_id):
            return f"the console {one_line(title, 120)}"
        paths = self.notebooks.paths_of(kernel_id)
        return f"the notebook {one_line(paths[0], 120)}" if paths else super().name_of(kernel_id)

    async def read_catalog(self) -> None:
        await self.notebooks.first_reading()

    def notebook_at(self, kernel_id: str, session_name: str) -> str | None:
        return self.notebooks.at(kernel_id, session_name)

    def restart_route(self, kernel_id: str) -> str | None:
        return f"{PREFIX}/kernels/{kernel_id}/restart"

    async def paths(self, kernel_id: str) -> tuple[str, ...]:
        return await self.kernels.paths(kernel_id)

    def title_of(self, kernel_id: str) -> str | None:
        return self.kernels.titles.get(kernel_id)

    def _on_event(self, supervisor: Supervisor, event: events.Event) -> None:
        match event:
            case events.Output():
                pass
            case events.Activity():
                self._records.note(supervisor, urgent=False)
            case events.HealthChanged(health):
                self.emitter.health(health)
                self.notebooks.notice(supervisor)
                self._records.note(supervisor, urgent=True)
            case events.IncidentChanged(incident, is_new):
                self.incidents.file(incident, self._root, is_new=is_new)
                if is_new:
                    self._stop.note_death(supervisor, incident)
                if is_new and not incident.paths and incident.generation == 1:
                    work = self.incidents.add_paths(incident)
                    self._tasks.spawn("finding an incident's notebook", work)
            case events.GuardStoppedCell():
                metrics.CELLS_STOPPED.inc()
            case events.Closing():
                if not self.services.stopping:
                    self.kernels.shut_down.appendleft(supervisor.kernel_id)
                if supervisor.state.stop.keep_snapshot and not self.services.stopping:
                    self.kernels.culled.appendleft(Culled(supervisor.kernel_id, timestamp()))
                self._records.note(supervisor, urgent=True)
            case events.Closed():
                self.kernels.remove(supervisor)
                self.notebooks.forget(supervisor)
                self._records.forget(supervisor)

    def _start(self) -> None:
        # Apart, so that a slow snapshot folder cannot make our heartbeat look stale.
        for doing, work in (
            ("looking for lost servers", self._sweep),
            ("keeping the snapshot folder", self.notebooks.keep_house),
        ):
            self._tasks.spawn(doing, self._repeat(doing, work))

    async def _sweep(self) -> None:
        self._records.heartbeat()
        await self._lost.sweep()

    async def _repeat(self, doing: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            with self.services.errors.contained(doing):
                await work()
            await asyncio.sleep(HEARTBEAT)

    async def _on_contents(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] in ("rename", "delete") and not self.services.stopping:
            old, new = data.get("source_path"), data["path"]
            old, new = (old, new) if data["action"] == "rename" else (new, None)
            self._tasks.spawn("following a rename", self.notebooks.moved(old or "", new))

    def _snapshot_bytes(self) -> float:
        snapshots = filter(None, (each.health().snapshot for each in self.kernels.all()))
        return sum(snapshot.bytes for snapshot in snapshots)
