"""The REST routes. `operations` describes them."""

import asyncio
import contextlib
import functools
import inspect
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..core.incident import Incident
from ..core.message import Message
from ..core.wire import to_json
from ..relay.returns import Report
from ..supervision.errors import CannotDo, NoSuchSnapshot
from ..supervision.supervisor import Supervisor
from .api import openapi
from .bodies import (
    MOST_PAGE_CELLS,
    MOST_UNANSWERED,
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
from .features import beside_extensions, features, lacking_on_this_host
from .gateway import near_routes
from .gateway.far import Unreachable
from .gateway.service import GatewayService
from .gateway.watched import WatchedKernel
from .json_handler import JsonHandler, refuse
from .operations import LIMIT, OUTPUTS, SAVED
from .service import RecoveryService
from .upstream import censored_error

#: Seconds. A kernel whose start hangs can be restarted too.
_START_WAIT = 10.0
_NO_CLIENT = "No client has that session id."


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except CannotDo as why:
        refuse(404 if isinstance(why, NoSuchSnapshot) else 409, str(why))


def _operation(action: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Authorized here, for `action` or that of its method, wherever the kernel runs."""

    def decorate(method: Callable[..., Any]) -> Any:
        @functools.wraps(method)
        async def serve(self: "_Handler", *ids: str) -> None:
            try:
                if self.gateway and await near_routes.answer(self.gateway, self, self.route, *ids):
                    return
                if inspect.isawaitable(rest := method(self, *ids)):
                    await rest
            except Unreachable as why:
                refuse(503, str(why))

        return web.authenticated(authorized(action=action)(serve))

    return decorate


class _Handler(JsonHandler):
    #: The path of its operations. Each subclass is served.
    route: str

    def initialize(self, service: RecoveryService, gateway: GatewayService | None = None) -> None:
        self.service, self.gateway = service, gateway
        self.incidents = gateway.incidents if gateway else service.incidents

    def watched(self, kernel_id: str) -> WatchedKernel | None:
        found = self.gateway.kernels.find(kernel_id) if self.gateway else None
        return found if isinstance(found, WatchedKernel) else None

    def relayed(self, kernel_id: str) -> Supervisor | WatchedKernel:
        """Its relay is in this server."""
        return self.watched(kernel_id) or self.supervisor(kernel_id)

    def supervisor(self, kernel_id: str) -> Supervisor:
        found = self.service.kernels.listed().get(kernel_id)
        return found or refuse(404, "No supervised kernel has that id.")

    async def with_timeline(self, kernel_id: str) -> Supervisor:
        """Its notebook is known only once it has started."""
        supervisor = self.supervisor(kernel_id)
        if not supervisor.state.was_ready and supervisor.health().trouble:
            return supervisor
        has_started = supervisor.until(lambda view: view.state.was_ready or view.state.settled)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(has_started, _START_WAIT)
        await self.service.notebooks.introduce(supervisor, patience=_START_WAIT)
        return supervisor

    async def incident(self, incident_id: str) -> Incident:
        found = await self.incidents.find(incident_id)
        return found or refuse(404, "No incident has that id.")


class KernelsHandler(_Handler):
    route = "kernels"

    @_operation()
    def get(self) -> None:
        self.reply(KernelList(tuple(s.health() for s in self.service.kernels.listed().values())))


class CulledHandler(_Handler):
    route = "culled"

    @_operation()
    def get(self) -> None:
        self.reply(CulledList(tuple(self.service.kernels.culled)))


class ShutDownHandler(_Handler):
    route = "shut-down"

    @_operation()
    def get(self) -> None:
        self.reply(ShutDownList(tuple(self.service.kernels.shut_down)))


class KernelHandler(_Handler):
    route = "kernels/{id}"

    @_operation()
    async def get(self, kernel_id: str) -> None:
        supervisor = self.supervisor(kernel_id)
        await self.service.notebooks.introduce(supervisor, patience=1)
        self.reply(supervisor.health())


class RestoreHandler(_Handler):
    route = "kernels/{id}/restore"

    @_operation()
    async def post(self, kernel_id: str) -> None:
        await self.supervisor(kernel_id).settled()
        supervisor = await self.with_timeline(kernel_id)
        with _refusals():
            self.reply(Restored(await supervisor.restore_offer()))

    @_operation()
    async def delete(self, kernel_id: str) -> None:
        with contextlib.suppress(CannotDo):
            await self.supervisor(kernel_id).decline_snapshot()
        self.done()


class SnapshotsHandler(_Handler):
    route = "kernels/{id}/snapshots"

    @_operation()
    async def get(self, kernel_id: str) -> None:
        supervisor = await self.with_timeline(kernel_id)
        self.reply(SnapshotList(tuple(await supervisor.snapshots()), supervisor.before_restart))

    @_operation()
    async def post(self, kernel_id: str) -> None:
        with _refusals():
            self.reply(await self.supervisor(kernel_id).save())


class RestartHandler(_Handler):
    route = "kernels/{id}/restart"

    @_operation()
    async def post(self, kernel_id: str) -> None:
        which = self.body(Restart).restore
        supervisor = await self.with_timeline(kernel_id)
        with _refusals():
            self.reply(Restored(await supervisor.restart_and_restore(which)))


class PlanHandler(_Handler):
    """It shows code that others ran, so it is for those who could read `In`."""

    route = "kernels/{id}/plan"

    @_operation("execute")
    async def get(self, kernel_id: str) -> None:
        kernel = self.watched(kernel_id) or await self.with_timeline(kernel_id)
        self.reply(await kernel.plan())

    @_operation("execute")
    async def post(self, kernel_id: str) -> None:
        cells = self.body(Page).cells
        if len(cells) > MOST_PAGE_CELLS:
            refuse(400, f"cells may list {MOST_PAGE_CELLS} cells at most.")
        kernel = self.watched(kernel_id) or await self.with_timeline(kernel_id)
        self.reply(await kernel.plan(cells))

    @_operation()
    def delete(self, kernel_id: str) -> None:
        self.relayed(kernel_id).leave_out_cells()
        self.done()


class StackHandler(_Handler):
    route = "kernels/{id}/stack"

    @_operation()
    async def get(self, kernel_id: str) -> None:
        self.reply(await self.supervisor(kernel_id).stack())


class VariablesHandler(_Handler):
    route = "kernels/{id}/variables"

    @_operation()
    async def get(self, kernel_id: str) -> None:
        self.reply(Largest(await self.supervisor(kernel_id).largest()))


class CellsHandler(_Handler):
    """It shows code and output, as the kernel's WebSocket does to those who may open it."""

    route = "kernels/{id}/cells"

    @_operation("execute")
    def get(self, kernel_id: str) -> None:
        found = self.relayed(kernel_id).clients.cells(
            with_outputs=bool(self.number(OUTPUTS)), with_saved=bool(self.number(SAVED))
        )
        hidden = censored_error(self.kernel_manager)
        for output in (output for cell in found.cells for output in cell.outputs):
            output.update(hidden if output["output_type"] == "error" else {})
        self.reply(found)

    @_operation("execute")
    def patch(self, kernel_id: str) -> None:
        body = self.body(SavedCells)
        if max(len(body.saved), len(body.saved_in_part)) > MOST_PAGE_CELLS:
            refuse(400, f"Each list may have {MOST_PAGE_CELLS} cells at most.")
        self.relayed(kernel_id).clients.cells_saved(body.saved, body.saved_in_part)
        self.done()


class ClientHandler(_Handler):
    route = "kernels/{id}/clients/{session_id}"

    @_operation()
    def get(self, kernel_id: str, session_id: str) -> None:
        is_crossing = self.relayed(kernel_id).clients.is_crossing(session_id)
        self.reply(refuse(404, _NO_CLIENT) if is_crossing is None else Crossing(is_crossing))

    @_operation("execute")
    def put(self, kernel_id: str, session_id: str) -> None:
        resume = self.body(Resume)
        if len(resume.unanswered) > MOST_UNANSWERED:
            refuse(400, f"unanswered may list {MOST_UNANSWERED} requests at most.")
        headers = ({**to_json(header), "session": session_id} for header in resume.unanswered)
        requests = [Message("shell", [json.dumps(h).encode(), *[b"{}"] * 3]) for h in headers]
        report = Report(resume.last_seen, requests, resume.notebook)
        if not self.relayed(kernel_id).clients.resume(session_id, report):
            refuse(404, _NO_CLIENT)
        self.done()


class IncidentsHandler(_Handler):
    route = "incidents"

    @_operation()
    async def get(self) -> None:
        limit = self.number(LIMIT)
        kernel_id = self.get_query_argument("kernel_id", "")
        path = self.get_query_argument("path", "", strip=False)
        incidents = await self.incidents.matching(kernel_id or None, path or None)
        self.reply(IncidentList(tuple(incidents[:limit])))


class IncidentHandler(_Handler):
    route = "incidents/{id}"

    @_operation()
    async def get(self, incident_id: str) -> None:
        self.reply(await self.incident(incident_id))

    @_operation()
    async def patch(self, incident_id: str) -> None:
        acknowledged = self.body(Acknowledgement).acknowledged
        await self.incident(incident_id)
        await self.incidents.amend(incident_id, acknowledged=acknowledged)
        self.reply(await self.incident(incident_id))


class StatusHandler(_Handler):
    route = "status"

    @_operation()
    async def get(self) -> None:
        mode, services = self.service.mode, self.service.services
        warnings = tuple(services.settings.warnings)
        if self.gateway:
            offer = await self.gateway.offer()
            extensions = self.settings["serverapp"].extension_manager.extensions
            enabled = {name for name, extension in extensions.items() if extension.enabled}
            found = beside_extensions(offer.features, enabled)
            return self.reply(Status(offer.mode, offer.detail, warnings, found))
        lacking = await services.look(lambda: lacking_on_this_host(services.settings))
        found = features({**lacking, **mode.lacking})
        return self.reply(Status(mode.mode, mode.detail, warnings, found))


class OpenApiHandler(_Handler):
    route = "openapi.json"

    @_operation()
    def get(self) -> None:
        self.reply(openapi())


ROUTES = {
    re.sub(r"{\w+}", "([^/]+)", handler.route.replace(".", r"\.")): handler
    for handler in _Handler.__subclasses__()
}
