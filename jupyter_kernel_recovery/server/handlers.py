"""The REST routes. `operations` describes them."""

import json
import re
from typing import Any, NoReturn, TypeVar

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..core.incident import Incident
from ..core.message import Message
from ..core.wire import from_json, to_json
from ..supervision.supervisor import NothingToRestore, Supervisor
from .api import openapi
from .bodies import (
    MOST_UNANSWERED,
    Acknowledgement,
    IncidentList,
    KernelList,
    Restored,
    Resume,
    Status,
)
from .operations import LIMIT, MOST_INCIDENTS
from .service import RecoveryService
from .upstream import QuietHandler

T = TypeVar("T")


def _refuse(status: int, words: str) -> NoReturn:
    """The words never quote the request, since they go to the log as a format string."""
    raise web.HTTPError(status, words)


class _Handler(QuietHandler):
    auth_resource = "kernels"
    #: The path of its operations. Each subclass is served.
    route: str

    def initialize(self, service: RecoveryService) -> None:
        self.service = service

    def reply(self, value: Any) -> None:
        self.finish(json.dumps(to_json(value)))

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if status_code == 405:
            own = [name for name in self.SUPPORTED_METHODS if name.lower() in vars(type(self))]
            self.set_header("Allow", ", ".join([*own, "OPTIONS"]))
        super().write_error(status_code, **kwargs)

    def body(self, kind: type[T]) -> T:
        fields = ", ".join(kind.__annotations__)
        try:
            data = json.loads(self.request.body)
            if not isinstance(data, dict) or data.keys() - kind.__annotations__.keys():
                _refuse(400, f"The body must be a JSON object with no fields but: {fields}.")
            return from_json(kind, data)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            _refuse(400, "The body is not JSON.")
        except ValueError as error:
            _refuse(
                400, f"In the body, {re.sub(' cannot be .*', ' has the wrong type', str(error))}."
            )

    def supervisor(self, kernel_id: str) -> Supervisor:
        found = self.service.supervisors().get(kernel_id)
        return found or _refuse(404, "No supervised kernel has that id.")

    async def incident(self, incident_id: str) -> Incident:
        found = await self.service.find_incident(incident_id)
        return found or _refuse(404, "No incident has that id.")


class KernelsHandler(_Handler):
    route = "kernels"

    @web.authenticated
    @authorized
    def get(self) -> None:
        self.reply(KernelList(tuple(s.health() for s in self.service.supervisors().values())))


class KernelHandler(_Handler):
    route = "kernels/{id}"

    @web.authenticated
    @authorized
    async def get(self, kernel_id: str) -> None:
        supervisor = self.supervisor(kernel_id)
        await self.service.notebooks.introduce(supervisor)
        self.reply(supervisor.health())


class RestoreHandler(_Handler):
    route = "kernels/{id}/restore"

    @web.authenticated
    @authorized
    async def post(self, kernel_id: str) -> None:
        supervisor = self.supervisor(kernel_id)
        await supervisor.until(lambda: supervisor.state.settled)
        await self.service.notebooks.introduce(supervisor)
        try:
            self.reply(Restored(await supervisor.restore_offer()))
        except NothingToRestore as why:
            _refuse(409, str(why))

    @web.authenticated
    @authorized
    def delete(self, kernel_id: str) -> None:
        self.supervisor(kernel_id).decline_snapshot()
        self.set_status(204)
        self.finish()


class ClientHandler(_Handler):
    route = "kernels/{id}/clients/{session_id}"

    @web.authenticated
    @authorized(action="execute")
    def put(self, kernel_id: str, session_id: str) -> None:
        resume = self.body(Resume)
        if len(resume.unanswered) > MOST_UNANSWERED:
            _refuse(400, f"unanswered may list {MOST_UNANSWERED} requests at most.")
        relay = self.supervisor(kernel_id).relay
        client = relay.audience.find(session_id) or _refuse(404, "No client has that session id.")
        headers = ({**to_json(header), "session": session_id} for header in resume.unanswered)
        requests = [Message("shell", [json.dumps(h).encode(), *[b"{}"] * 3]) for h in headers]
        relay.resume(client, resume.last_seen, requests)
        self.set_status(204)
        self.finish()


class IncidentsHandler(_Handler):
    route = "incidents"

    @web.authenticated
    @authorized
    async def get(self) -> None:
        limit = self.get_query_argument("limit", "") or str(LIMIT.default)
        if not re.fullmatch("[0-9]{1,10}", limit) or int(limit) > MOST_INCIDENTS:
            _refuse(400, f"limit must be a whole number, from 0 to {MOST_INCIDENTS}.")
        kernel_id = self.get_query_argument("kernel_id", "")
        path = self.get_query_argument("path", "", strip=False)
        incidents = await self.service.incidents(kernel_id or None, path or None)
        self.reply(IncidentList(tuple(incidents[: int(limit)])))


class IncidentHandler(_Handler):
    route = "incidents/{id}"

    @web.authenticated
    @authorized
    async def get(self, incident_id: str) -> None:
        self.reply(await self.incident(incident_id))

    @web.authenticated
    @authorized
    async def patch(self, incident_id: str) -> None:
        acknowledged = self.body(Acknowledgement).acknowledged
        await self.incident(incident_id)
        await self.service.amend(incident_id, acknowledged=acknowledged)
        self.reply(await self.incident(incident_id))


class StatusHandler(_Handler):
    route = "status"

    @web.authenticated
    @authorized
    def get(self) -> None:
        mode, settings = self.service.mode, self.service.services.settings
        self.reply(Status(mode.mode, mode.detail, tuple(settings.warnings)))


class OpenApiHandler(_Handler):
    route = "openapi.json"

    @web.authenticated
    @authorized
    def get(self) -> None:
        self.reply(openapi())


ROUTES = {
    re.sub(r"{\w+}", "([^/]+)", handler.route.replace(".", r"\.")): handler
    for handler in _Handler.__subclasses__()
}
