"""Answers the routes of a kernel behind the gateway, for a request that is authorized."""

import asyncio
import contextlib

from ...core.incident import Variables
from ..bodies import KernelList, Largest, Restart, Restored, Resume, SnapshotList
from ..json_handler import JsonHandler, refuse
from ..operations import OPERATIONS
from . import words
from .far import Answer, Unreachable
from .passage import client_route
from .passed import PassedKernel
from .service import GatewayService
from .watched import WatchedKernel

#: Seconds that health waits for the gateway, before what is known is given. A page waits five.
_HEALTH_WAIT = 2.0
#: Seconds for which a route waits for the gateway to know the notebook, or for a new kernel.
_INTRODUCTION_WAIT, _START_WAIT = 10.0, 60.0
_QUERIES = {(each.method, each.path): each.query for each in OPERATIONS}
_ON_TIMELINE = ("restore", "snapshots", "restart", "plan")


async def answer(gateway: GatewayService, handler: JsonHandler, route: str, *ids: str) -> bool:
    """False if the handler's own method is to answer. Raises Unreachable."""
    kernels = gateway.kernels
    if route == "kernels":
        await _read_health(gateway, None)
        handler.reply(KernelList(tuple(map(kernels.health, kernels.all()))))
        return True
    kernel = kernels.find(ids[0]) if route.startswith("kernels/") else None
    if kernel is None:
        return False
    name = route.removeprefix("kernels/{id}").strip("/")
    if not name:
        await gateway.introductions.done(kernel.id, 1)
        await _read_health(gateway, kernel.id)
        handler.reply(kernels.health(kernel))
    elif isinstance(kernel, WatchedKernel):
        return await _answer_for_watched(gateway, handler, kernel, name)
    elif len(ids) > 1:
        _give(handler, await _pass_on_for_client(gateway, handler, kernel, ids[1]))
    else:
        if name in _ON_TIMELINE:
            await gateway.introductions.done(kernel.id, _INTRODUCTION_WAIT)
        _give(handler, await _pass_on(gateway, handler, route, f"kernels/{kernel.id}/{name}"))
    return True


async def _read_health(gateway: GatewayService, kernel_id: str | None) -> None:
    async def read() -> None:
        with contextlib.suppress(Unreachable):
            if not await gateway.kernels.read_health(kernel_id):
                return
        gateway.poll_soon()

    if gateway.kernels.passed() and not gateway.kernels.doubt:
        await asyncio.wait([gateway.tasks.spawn("reading health", read())], timeout=_HEALTH_WAIT)


async def _pass_on(gateway: GatewayService, handler: JsonHandler, route: str, path: str) -> Answer:
    """Only the body and the operation's own arguments go, and so no cookie or token."""
    if gateway.kernels.doubt:
        raise Unreachable(gateway.kernels.doubt)
    method = str(handler.request.method)
    query = {each.name: handler.number(each) for each in _QUERIES[method, route]}
    return await gateway.far.ours(method, path, handler.request.body, **query)


async def _pass_on_for_client(
    gateway: GatewayService, handler: JsonHandler, kernel: PassedKernel, session_id: str
) -> Answer:
    if (path := client_route(kernel.id, session_id)) is None:
        refuse(404, "No client has that session id.")
    if handler.request.method == "PUT" and (passage := kernel.passage_of(session_id)):
        return await passage.report(handler.body(Resume))
    return await _pass_on(gateway, handler, "kernels/{id}/clients/{session_id}", path)


def _give(handler: JsonHandler, answer: Answer) -> None:
    if answer.status >= 400:
        refuse(answer.status if answer.status < 500 else 503, answer.words)
    if answer.status == 204:
        handler.done()
    else:
        handler.finish(answer.body)


async def _answer_for_watched(
    gateway: GatewayService, handler: JsonHandler, kernel: WatchedKernel, name: str
) -> bool:
    match handler.request.method, name:
        case "GET", "snapshots":
            handler.reply(SnapshotList(()))
        case "GET", "variables":
            handler.reply(Largest(None))
        case "DELETE", "restore":
            handler.done()
        case "POST", "restart" if handler.body(Restart).restore is None:
            await _restart(gateway, kernel)
            handler.reply(Restored(Variables()))
        case "POST", "restart" | "restore" | "snapshots":
            refuse(409, words.NO_SNAPSHOTS)
        case "GET", "stack":
            refuse(409, words.NO_STACK)
        case _:
            return False
    return True


async def _restart(gateway: GatewayService, kernel: WatchedKernel) -> None:
    async def ask() -> None:
        found = await gateway.far.call("POST", f"{gateway.far.kernel_path(kernel.id)}/restart")
        if found.status != 200:
            refuse(409, found.words)

    await kernel.restart(ask, announce=True)
    if not await kernel.becomes_ready(_START_WAIT):
        refuse(409, "No kernel is ready, and the gateway does not say why.")
