"""A kernel manager whose starts and stops go through a supervisor."""

import uuid
from typing import Any

from ..core.incident import Incident
from ..core.ledger import Proof
from ..core.lifecycle import Stage
from ..core.message import Message
from ..process.upstream import HookedKernelManager
from .services import Services
from .supervisor import Supervisor


class SupervisedKernelManager(HookedKernelManager):
    supervisor: Supervisor | None = None
    #: Set before a shutdown that the user did not ask for, such as a cull.
    keep_snapshot = False

    @property
    def services(self) -> Services:
        raise NotImplementedError

    async def on_start(self, arguments: dict[str, Any]) -> None:
        if self.supervisor and self.supervisor.state.stage is not Stage.CLOSED:
            raise RuntimeError("The kernel has already been started.")
        given = arguments.pop("kernel_id", None)
        self.kernel_id = self.kernel_id or given or str(uuid.uuid4())
        self.supervisor = Supervisor(self, self, self.services, str(self.kernel_id))
        await self.supervisor.start(arguments)

    async def on_shutdown(self, *, now: bool, restart: bool) -> None:
        self.shutting_down = True
        if self.supervisor:
            keep = self.keep_snapshot or self.services.stopping
            await self.supervisor.shutdown(now=now, restart=restart, keep_snapshot=keep)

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

    def saw_iopub(self, message: Message) -> None:
        pass

    def about_to_open(self) -> None:
        pass

    def restarting_unasked(self) -> None:
        self.fire_restart_callbacks("restart")

    def died(self, ending: Incident | str, proof: Proof | None) -> None:
        pass

    def stage_changed(self, stage: Stage, reason: str | None) -> None:
        pass
