"""A kernel manager whose starts and stops go through a supervisor."""

import uuid
from typing import Any

from ..core.lifecycle import Stage, StopRequest
from ..process.upstream import HookedKernelManager
from . import events
from .backend import JupyterBackend
from .services import Options, Services
from .supervisor import Supervisor


class SupervisedKernelManager(HookedKernelManager):
    supervisor: Supervisor | None = None
    supervision = Options()

    @property
    def services(self) -> Services:
        raise NotImplementedError

    @property
    def is_due_for_cull(self) -> bool:
        return False

    def on_supervisor(self, supervisor: Supervisor) -> None:
        """It has been made, and is about to start."""

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Replacing):
            self.fire_restart_callbacks("restart")

    async def on_start(self, arguments: dict[str, Any]) -> None:
        if self.supervisor and self.supervisor.state.stage is not Stage.CLOSED:
            raise RuntimeError("The kernel has already been started.")
        given = arguments.pop("kernel_id", None)
        self.kernel_id = self.kernel_id or given or str(uuid.uuid4())
        backend = JupyterBackend(self, self.services, arguments)
        self.supervisor = supervisor = Supervisor(backend, self.services, self.supervision)
        supervisor.subscribe(self.on_event)
        self.on_supervisor(supervisor)
        await supervisor.start()

    async def on_shutdown(self, *, now: bool, restart: bool) -> None:
        self.shutting_down = True
        if self.supervisor:
            keep = self.is_due_for_cull or self.services.stopping
            await self.supervisor.shutdown(
                StopRequest(now=now, restart=restart, keep_snapshot=keep)
            )

    async def on_restart(self, *, now: bool, newports: bool) -> None:
        assert self.supervisor
        await self.supervisor.restart(now=now, new_ports=newports)

    async def on_interrupt(self) -> None:
        if self.supervisor:
            await self.supervisor.interrupt()
        elif self.has_kernel:
            await self.send_interrupt()
        else:
            raise RuntimeError("Cannot interrupt kernel. No kernel is running!")
