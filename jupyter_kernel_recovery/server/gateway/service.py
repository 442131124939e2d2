"""Puts a near server's parts together."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import Any

from jupyter_server.gateway.gateway_client import GatewayClient
from jupyter_server.serverapp import ServerApp
from tornado.ioloop import IOLoop
from tornado.web import HTTPError

from ...core import explain
from ...core.incident import Incident
from ...core.message import Json
from ...tasks import Tasks, happens
from ..service import RecoveryService
from .events import FarEvents
from .far import Far, Unreachable
from .incidents import GatewayIncidents
from .introductions import Introductions
from .kept_socket import Reach
from .kernels import GatewayKernels, Kernel
from .offer import Offer, ask_for_offer, offer_within, unknown_offer
from .passed import PassedKernel
from .watched import Facts, WatchedKernel, Watching

_CONTENTS_EVENT = "https://events.jupyter.org/jupyter_server/contents_service/v1"
#: Seconds between polls; while the gateway is in doubt; and at least.
_POLL, _POLL_IN_DOUBT, _LEAST_PAUSE = 5.0, 1.0, 0.1
#: Seconds that `GET status` gives the gateway, and that a stop gives one that is in doubt.
_STATUS_WAIT, _STOP_WAIT = 4.0, 2.0


class GatewayService:
    def __init__(self, app: ServerApp, service: RecoveryService) -> None:
        assert app.event_logger
        self._app, self._service, self._root = app, service, os.path.realpath(app.root_dir)
        services = service.services
        self.far, self.tasks = Far(GatewayClient.instance()), Tasks(services.errors)
        self._reach = Reach(self.far, self.tasks, services.errors, self._on_socket_change)
        self.kernels = GatewayKernels(self.far, service)
        self.introductions = Introductions(self.far, service, self._root, self.tasks)
        self.incidents = GatewayIncidents(
            service.incidents, self.far, self.introductions, self._may_ask, self.kernels.watched
        )
        self._watching = Watching(
            self._reach, services, self._file, self._on_change, self.introductions.notebook_of
        )
        self._events = FarEvents(self._reach, self.kernels.on_health_event, self._on_incident)
        self._offer, self._owner = unknown_offer("It has not been asked yet."), ""
        self._is_due = asyncio.Event()
        app.event_logger.add_listener(schema_id=_CONTENTS_EVENT, listener=self._on_contents)
        IOLoop.current().add_callback(self._start)

    async def offer(self) -> Offer:
        """As it is now: the gateway may have been replaced since the last time."""
        return await offer_within(_STATUS_WAIT, self._ask())

    def poll_soon(self) -> None:
        self._is_due.set()

    async def start_kernel(
        self, arguments: dict[str, Any], stock: Callable[..., Awaitable[str | None]]
    ) -> Kernel | None:
        """`stock` starts one, or takes on the one of a `kernel_id`, and gives its id."""
        name, is_guest = arguments.get("kernel_name") or "python3", False
        session_name = arguments.get("env", {}).get("JPY_SESSION_NAME", "")
        try:
            supervises = await self._supervises()
            if supervises and arguments.get("kernel_id") is None:
                answer = await self.introductions.start(name, session_name)
                # An earlier release has no such route.
                if is_guest := answer.status == 200:
                    arguments = {**arguments, "kernel_id": answer.json["kernel_id"]}
                elif answer.status not in (404, 405):
                    raise HTTPError(answer.status, "Error from Gateway: %s", answer.words)
        except Unreachable as why:
            raise HTTPError(why.status or 503, "%s", str(why)) from None
        language = "" if supervises else await self._language_of(name)
        self._owner = await self.introductions.owner() if supervises else self._owner
        if (kernel_id := await stock(**arguments)) is None:
            return None
        if known := self.kernels.find(kernel_id):
            return known
        kernel: Kernel
        if supervises:
            kernel = PassedKernel(kernel_id, self._reach, self._on_change)
            self.incidents.claim(kernel_id)
            self._events.listen(is_wanted=True)
        else:
            kernel = WatchedKernel(Facts(kernel_id, name, language), self._watching)
        self.kernels.add(kernel)
        self.introductions.add(kernel_id, is_guest=is_guest, has_session=bool(session_name))
        self.poll_soon()
        return kernel

    async def shut_down(
        self, kernel: Kernel, stock: Callable[[], Awaitable[None]], *, is_cull: bool
    ) -> None:
        if not self._service.services.stopping:
            await self._shut_down(kernel, stock, keep_snapshots=is_cull)
            self.kernels.note_shut_down(kernel.id, is_cull=is_cull)
            kernel.end(explain.SHUT_DOWN)
            return
        # An error here would leave the server neither running nor stopped, as it does on stock.
        patience = _STOP_WAIT if self.kernels.doubt else None
        try:
            await asyncio.wait_for(self._shut_down(kernel, stock, keep_snapshots=True), patience)
        except (HTTPError, OSError, asyncio.TimeoutError):
            self._service.services.errors.tell(f"Kernel {kernel.id} may be left on the gateway.")
        self.kernels.note_shut_down(kernel.id, is_cull=False)
        kernel.end(explain.SERVER_STOPPED)

    async def _shut_down(
        self, kernel: Kernel, stock: Callable[[], Awaitable[None]], *, keep_snapshots: bool
    ) -> None:
        if isinstance(kernel, WatchedKernel):
            return await kernel.shut_down(stock)
        if keep_snapshots:
            try:
                await self.far.ours("DELETE", f"guests/{kernel.id}")
            except Unreachable as why:
                raise HTTPError(503, "%s", str(why)) from None
        return await stock()

    def _start(self) -> None:
        self.tasks.spawn("polling the gateway", self._keep_polling())
        self.tasks.spawn("asking what the gateway offers", self.offer())

    async def _ask(self) -> Offer:
        before, self._offer = self._offer, await ask_for_offer(self.far)
        if self._offer.detail != before.detail:
            self._app.log.info("jupyter_kernel_recovery | gateway: %s.", self._offer.detail)
        return self._offer

    async def _supervises(self) -> bool:
        try:
            return bool((await self._ask()).supervises)
        except Unreachable as why:
            if why.status is None:
                raise
            # It may start kernels all the same. If not, stock says so.
            return False

    async def _language_of(self, kernel_name: str) -> str:
        with contextlib.suppress(Unreachable, KeyError, TypeError):
            return str(
                (await self.far.kernelspecs())["kernelspecs"][kernel_name]["spec"]["language"]
            )
        return ""

    def _may_ask(self) -> bool:
        """For what only a gateway with this extension has."""
        has_extension = self._offer.supervises is not False or bool(self.kernels.passed())
        return has_extension and not self.kernels.doubt

    async def _keep_polling(self) -> None:
        while not self._service.services.stopping:
            await happens(self._is_due, _POLL_IN_DOUBT if self.kernels.doubt else _POLL)
            self._is_due.clear()
            with self._service.services.errors.contained("polling the gateway"):
                await self.kernels.poll()
                for kernel in self.kernels.watched():
                    kernel.tend()
                if not self.kernels.doubt:
                    self.tasks.spawn("following notebooks", self._catch_up())
            await asyncio.sleep(_LEAST_PAUSE)

    async def _catch_up(self) -> None:
        with contextlib.suppress(Unreachable):
            await self.introductions.catch_up()

    def _on_socket_change(self) -> None:
        self.poll_soon()
        for kernel in self.kernels.all():
            self.kernels.publish(kernel)

    def _on_change(self, kernel_id: str) -> None:
        kernel = self.kernels.find(kernel_id)
        if kernel and kernel.is_gone:
            self.kernels.remove(kernel_id)
            self.introductions.remove(kernel_id)
            self._events.listen(is_wanted=bool(self.kernels.passed()))
        elif kernel:
            self.kernels.publish(kernel)

    def _file(self, incident: Incident, is_new: bool) -> None:
        self._service.incidents.file(incident, self._root, is_new=is_new)

    def _on_incident(self, data: Json) -> None:
        if incident := self.incidents.if_ours(self._owner, data):
            self._service.emitter.incident(incident)

    async def _on_contents(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] in ("rename", "delete") and self._offer.supervises is not False:
            if data["action"] == "rename":
                self.introductions.note_move(data.get("source_path") or "", data["path"])
            else:
                self.introductions.note_move(data["path"], None)
            self.tasks.spawn("following a rename", self._catch_up())
