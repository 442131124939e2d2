"""The REST routes. openapi.json describes them."""

import json
import re
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..core.incident import Incident
from ..core.message import Message
from ..core.wire import from_json, to_json
from ..supervision.supervisor import NothingToRestore, Supervisor
from .api import openapi
from .service import RecoveryService
from .upstream import QuietHandler

T = TypeVar("T")

_MOST_UNANSWERED = 10_000


@dataclass(frozen=True)
class Acknowledgement:
    acknowledged: bool


@dataclass(frozen=True)
class Header:
    msg_id: str
    msg_type: str


@dataclass(frozen=True)
class Resume:
    last_seen: str | None = None
    unanswered: tuple[Header, ...] = ()


def _refuse(status: int, words: str) -> NoReturn:
    """The words never quote the request, since they go to the log as a format string."""
    raise web.HTTPError(status, words)


class _Handler(QuietHandler):
    auth_resource = "kernels"

    def initialize(self, service: RecoveryService) -> None:
        self.service = service

    def reply(self, value: Any) -> None:
        self.finish(json.dumps(value))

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
    @web.authenticated
    @authorized
    def get(self) -> None:
        self.reply({"kernels": [to_json(s.health()) for s in self.service.supervisors().values()]})


class KernelHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, kernel_id: str) -> None:
        supervisor = self.supervisor(kernel_id)
        await self.service.notebooks.introduce(supervisor)
        self.reply(to_json(supervisor.health()))


class RestoreHandler(_Handler):
    @web.authenticated
    @authorized
    async def post(self, kernel_id: str) -> None:
        supervisor = self.supervisor(kernel_id)
        await supervisor.until(lambda: supervisor.state.settled)
        await self.service.notebooks.introduce(supervisor)
        try:
            self.reply({"variables": to_json(await supervisor.restore_offer())})
        except NothingToRestore as why:
            _refuse(409, str(why))

    @web.authenticated
    @authorized
    def delete(self, kernel_id: str) -> None:
        self.supervisor(kernel_id).decline_snapshot()
        self.set_status(204)
        self.finish()


class ClientHandler(_Handler):
    @web.authenticated
    @authorized(action="execute")
    def put(self, kernel_id: str, session_id: str) -> None:
        resume = self.body(Resume)
        if len(resume.unanswered) > _MOST_UNANSWERED:
            _refuse(400, f"unanswered may list {_MOST_UNANSWERED} requests at most.")
        relay = self.supervisor(kernel_id).relay
        client = relay.audience.find(session_id) or _refuse(404, "No client has that session id.")
        headers = ({**to_json(header), "session": session_id} for header in resume.unanswered)
        requests = [Message("shell", [json.dumps(h).encode(), *[b"{}"] * 3]) for h in headers]
        relay.resume(client, resume.last_seen, requests)
        self.set_status(204)
        self.finish()


class IncidentsHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        limit = self.get_query_argument("limit", "") or "100"
        if not re.fullmatch("[0-9]{1,10}", limit) or int(limit) > 10**9:
            _refuse(400, "limit must be a whole number, from 0 to 1000000000.")
        kernel_id = self.get_query_argument("kernel_id", "")
        path = self.get_query_argument("path", "", strip=False)
        incidents = await self.service.incidents(kernel_id or None, path or None)
        self.reply({"incidents": to_json(incidents[: int(limit)])})


class IncidentHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, incident_id: str) -> None:
        self.reply(to_json(await self.incident(incident_id)))

    @web.authenticated
    @authorized
    async def patch(self, incident_id: str) -> None:
        acknowledged = self.body(Acknowledgement).acknowledged
        await self.incident(incident_id)
        await self.service.amend(incident_id, acknowledged=acknowledged)
        self.reply(to_json(await self.incident(incident_id)))


class StatusHandler(_Handler):
    @web.authenticated
    @authorized
    def get(self) -> None:
        self.reply(
            {**to_json(self.service.mode), "warnings": self.service.services.settings.warnings}
        )


class OpenApiHandler(_Handler):
    @web.authenticated
    @authorized
    def get(self) -> None:
        self.reply(openapi())


ROUTES = {
    "kernels": KernelsHandler,
    "kernels/([^/]+)": KernelHandler,
    "kernels/([^/]+)/restore": RestoreHandler,
    "kernels/([^/]+)/clients/([^/]+)": ClientHandler,
    "incidents": IncidentsHandler,
    "incidents/([^/]+)": IncidentHandler,
    "status": StatusHandler,
    r"openapi\.json": OpenApiHandler,
}
