"""The routes by which a near server starts, describes and leaves its kernels. Not public."""

import uuid
from dataclasses import replace
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from tornado import web

from ...core.lifecycle import StopRequest
from ..json_handler import JsonHandler, refuse
from ..service import RecoveryService
from .guests import (
    Guest,
    GuestList,
    GuestMove,
    GuestNotebook,
    GuestRef,
    GuestStart,
    is_guest_path,
)


def _check(*paths: str | None) -> None:
    if not all(path is None or is_guest_path(path) for path in paths):
        refuse(400, "A path is not in a near server's folder.")


class _Handler(JsonHandler):
    def initialize(self, service: RecoveryService) -> None:
        self.service, self.guests = service, service.kernels.guests

    def guest(self, kernel_id: str) -> Guest:
        return self.guests.get(kernel_id) or refuse(404, "No near server's kernel has that id.")


class _GuestsHandler(_Handler):
    @web.authenticated
    @authorized
    def get(self) -> None:
        """The notebook's kernels that do no work and have no client."""
        path, found = self.get_query_argument("path", "", strip=False), []
        for kernel_id, supervisor in self.service.kernels.listed().items():
            guest = self.guests.get(kernel_id)
            if guest and path in self.service.notebooks.paths_of(kernel_id):
                has_client = self.kernel_manager.kernel_model(kernel_id)["connections"]
                if not (has_client or supervisor.view().busy):
                    found.append(GuestRef(kernel_id, guest.start.server))
        self.reply(GuestList(tuple(found)))

    @web.authenticated
    @authorized
    async def post(self) -> None:
        """Stock's route has no way to name the notebook before the kernel is launched."""
        start, kernel_id = self.body(GuestStart), str(uuid.uuid4())
        _check(start.path)
        self.guests[kernel_id] = Guest(start)
        try:
            manager: Any = self.kernel_manager
            name = start.kernel_name
            await ensure_async(manager.start_kernel(kernel_id=kernel_id, kernel_name=name))
        except BaseException:
            self.guests.pop(kernel_id, None)
            raise
        self.reply(GuestRef(kernel_id, start.server))


class _GuestHandler(_Handler):
    @web.authenticated
    @authorized
    def put(self, kernel_id: str) -> None:
        guest, notebook = self.guest(kernel_id), self.body(GuestNotebook)
        _check(*notebook.paths)
        if notebook.owner != guest.start.owner:
            refuse(409, "Another near server started that kernel.")
        self.guests[kernel_id] = replace(guest, notebook=notebook)
        if supervisor := self.service.kernels.find(kernel_id):
            self.service.notebooks.introduce_anew(supervisor)
        self.done()

    @web.authenticated
    @authorized
    async def delete(self, kernel_id: str) -> None:
        """For a cull, or a server's stop. Stock's route is the user's word to drop snapshots."""
        self.guest(kernel_id)
        if supervisor := self.service.kernels.find(kernel_id):
            await supervisor.shutdown(StopRequest(keep_snapshot=True))
        await ensure_async(self.kernel_manager.shutdown_kernel(kernel_id))
        self.done()


class _MovesHandler(_Handler):
    @web.authenticated
    @authorized
    async def post(self) -> None:
        move = self.body(GuestMove)
        _check(move.old, move.new)
        await self.service.notebooks.moved(move.old, move.new)
        self.done()


FAR_ROUTES = {
    "guests": _GuestsHandler,
    "guests/([^/]+)": _GuestHandler,
    "guest-moves": _MovesHandler,
}
