"""The kernels that this server has behind its gateway, and the verdict on each."""

import asyncio
import contextlib
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from ...core import health as core_health
from ...core.enums import Verdict
from ...core.health import Health
from ...core.message import Json, timestamp
from ...core.wire import from_json
from ...tasks import happens
from ..bodies import Culled
from ..service import RecoveryService
from . import words
from .far import Far, Unreachable
from .passed import PassedKernel
from .watched import WatchedKernel

Kernel = PassedKernel | WatchedKernel


class GatewayKernels:
    def __init__(self, far: Far, service: RecoveryService) -> None:
        self._far, self._emitter, self._gone = far, service.emitter, service.kernels
        self._kernels: dict[str, Kernel] = {}
        self._published: dict[str, Health] = {}
        #: Why the gateway vouches for none of them.
        self.doubt: str | None = None

    def add(self, kernel: Kernel) -> None:
        self._kernels[kernel.id] = kernel

    def remove(self, kernel_id: str) -> None:
        self._kernels.pop(kernel_id, None)
        self._published.pop(kernel_id, None)

    def find(self, kernel_id: str) -> Kernel | None:
        return self._kernels.get(kernel_id)

    def all(self) -> list[Kernel]:
        return list(self._kernels.values())

    def passed(self) -> list[PassedKernel]:
        return [kernel for kernel in self._kernels.values() if isinstance(kernel, PassedKernel)]

    def watched(self) -> list[WatchedKernel]:
        return [kernel for kernel in self._kernels.values() if isinstance(kernel, WatchedKernel)]

    def health(self, kernel: Kernel) -> Health:
        if doubt := self.doubt or kernel.doubt:
            unknown: dict[str, Any] = dict.fromkeys(("pid", "memory", "trouble", "restore"))
            return replace(kernel.health(), verdict=Verdict.UNVERIFIABLE, detail=doubt, **unknown)
        return kernel.health()

    def publish(self, kernel: Kernel) -> None:
        health = self.health(kernel)
        if health.gist != self._published.get(kernel.id):
            self._published[kernel.id] = health.gist
            self._emitter.health(health)

    def set_doubt(self, doubt: str | None) -> None:
        self.doubt = doubt
        for kernel in self.all():
            self.publish(kernel)

    def on_health_event(self, data: Json) -> None:
        if isinstance(kernel := self.find(str(data.get("kernel_id"))), PassedKernel):
            with contextlib.suppress(ValueError):
                kernel.take(from_json(Health, data), is_event=True)

    async def read_health(self, kernel_id: str | None = None) -> list[PassedKernel]:
        """Of one, or of all. Returns those that the gateway left out. Raises Unreachable."""
        asked = {k.id: (k, k.events) for k in self.passed() if kernel_id in (None, k.id)}
        if asked:
            route = f"kernels/{kernel_id}" if kernel_id else "kernels"
            answer = (await self._far.ours("GET", route)).json
            for data in [answer] if kernel_id else answer.get("kernels", ()):
                found = asked.pop(str(data.get("kernel_id")), None)
                with contextlib.suppress(ValueError):
                    if found and found[0].events == found[1]:
                        found[0].take(from_json(Health, data), is_event=False)
        return [kernel for kernel, _ in asked.values()]

    async def poll(self) -> None:
        """Only the gateway's own word ends a kernel. Its silence is a doubt."""
        try:
            await within_silence(self._look())
        except Unreachable as why:
            self.set_doubt(str(why))
        else:
            self.set_doubt(None)

    async def _look(self) -> None:
        kernels: list[Kernel] = [*await self.read_health(), *self.watched()]
        found = await asyncio.gather(*(self._far.has_kernel(kernel.id) for kernel in kernels))
        for kernel, is_there in zip(kernels, found, strict=True):
            if not (is_there or kernel.is_gone):
                await self._end(kernel)

    async def _end(self, kernel: Kernel) -> None:
        if isinstance(kernel, WatchedKernel):
            was_asked, culled = kernel.was_asked_to_end, False
            # A gateway that stops also shuts its kernels down, but nobody wanted them gone.
            was_wanted = was_asked and not self.doubt
        else:
            shut_down = (await self._far.ours("GET", "shut-down")).json.get("shut_down", ())
            culls = (await self._far.ours("GET", "culled")).json.get("culled", ())
            was_asked = was_wanted = kernel.id in shut_down
            culled = any(each.get("kernel_id") == kernel.id for each in culls)
        if was_wanted:
            self.note_shut_down(kernel.id, is_cull=culled)
        kernel.end(words.SHUT_DOWN_THERE if was_asked else None)

    def note_shut_down(self, kernel_id: str, *, is_cull: bool) -> None:
        if kernel_id not in self._gone.shut_down:
            self._gone.shut_down.appendleft(kernel_id)
        if is_cull and all(each.kernel_id != kernel_id for each in self._gone.culled):
            self._gone.culled.appendleft(Culled(kernel_id, timestamp()))


async def within_silence(work: Coroutine[Any, Any, None]) -> None:
    """Seconds are counted, not timed, because a server that is busy cannot have read an answer."""
    task, is_done = asyncio.ensure_future(work), asyncio.Event()
    task.add_done_callback(lambda _: is_done.set())
    try:
        for _ in range(round(core_health.SILENCE)):
            if await happens(is_done, 1):
                return task.result()
        raise Unreachable(f"The gateway has not answered for {core_health.SILENCE:.0f} s.")
    finally:
        task.cancel()
