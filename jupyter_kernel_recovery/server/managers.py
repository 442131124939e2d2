"""The server's two kernel managers. The outer one is thin, since an operator may have their own."""

import asyncio
import time
from datetime import datetime, timedelta, timezone
from typing import Any, Protocol

from jupyter_server.services.kernels.kernelmanager import (
    AsyncMappingKernelManager,
    ServerKernelManager,
)

from ..core.lifecycle import Stage, State
from ..core.message import Message
from ..supervision import events
from ..supervision.services import Services
from ..supervision.supervisor import Supervisor
from .door import Label
from .handed_out import HandsOutClients
from .shared_cells import DOCUMENTS, with_cell_id

#: The attribute of the outer manager through which each kernel finds its server's `Supervising`.
SERVICE = "kernel_recovery_service"
_KERNEL_ACTIONS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
#: Seconds for which stock may leave a kernel dead.
_STOCK_POLL = 3.0


class Supervising(Protocol):
    services: Services

    def supervise(self, supervisor: Supervisor) -> None: ...


class SupervisedServerKernelManager(ServerKernelManager, HandsOutClients):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._died_at = -_STOCK_POLL
        # Stock sets these a moment after the kernel is listed, and until then a listing fails.
        self.execution_state, self.last_activity = "starting", datetime.now(timezone.utc)

    @property
    def services(self) -> Services:
        return self._service.services

    @property
    def _service(self) -> Supervising:
        service: Supervising = getattr(self.parent, SERVICE)
        return service

    @property
    def is_due_for_cull(self) -> bool:
        """By stock's rule. A cull comes as an ordinary shutdown, whoever's outer manager it is."""
        outer: Any = self.parent
        metadata = self.kernel_spec.metadata if self.kernel_spec else {}
        timeout = metadata.get("cull_idle_timeout", outer.cull_idle_timeout)
        if not (outer.cull_idle_timeout > 0 and self.kernel_id in outer):
            return False
        is_idle = datetime.now(timezone.utc) - self.last_activity > timedelta(seconds=timeout)
        connections = outer.kernel_model(self.kernel_id)["connections"]
        return is_idle and (outer.cull_connected or not connections)

    @property
    def traceback_replacement_message(self) -> str:
        """Stock's connection looks for this setting here, though the outer manager has it."""
        return str(getattr(self.parent, "traceback_replacement_message", ""))

    @property
    def label(self) -> Label | None:
        async def label(request: Message) -> Message:
            paths = await self.services.application.paths(self.kernel_id)
            return await with_cell_id(request, documents, paths)

        outer: Any = self.parent
        documents = outer.parent.web_app.settings.get(DOCUMENTS)
        return label if documents else None

    async def is_alive(self) -> bool:  # type: ignore[override]
        """Whoever polls would have found the kernel dead on stock, and so is told once."""
        died_at, self._died_at = self._died_at, -_STOCK_POLL
        return time.monotonic() - died_at > _STOCK_POLL and await super().is_alive()

    def on_supervisor(self, supervisor: Supervisor) -> None:
        self._service.supervise(supervisor)

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.Output(message):
                self._note_output(message)
            case events.StageChanged(state):
                self.show(state)
            case events.Ended(why, proof) if self.supervisor:
                self._died_at = time.monotonic()
                self.tell_clients(self.supervisor, why, proof)
            case events.Replacing():
                super().on_event(event)
                self._emit_restart()

    def start_restarter(self) -> None:
        super().start_restarter()
        self.hush_restarter()

    def _note_output(self, message: Message) -> None:
        """Keep the kernel model as stock does, without a second copy of all output."""
        outer: Any = self.parent
        untracked = getattr(outer, "untracked_message_types", ())
        tracked_parent = message.parent.get("msg_type") not in untracked
        if tracked_parent or message.msg_type not in untracked or self.execution_state == "busy":
            outer.last_kernel_activity = self.last_activity = datetime.now(timezone.utc)
        if tracked_parent and isinstance(message.state, str):
            self.execution_state = message.state

    def _emit_restart(self) -> None:
        data = {"kernel_id": self.kernel_id, "kernel_name": self.kernel_name, "action": "restart"}
        words = f"Kernel {self.kernel_id} was restarted."
        self.emit(_KERNEL_ACTIONS, {**data, "status": "success", "msg": words})

    def show(self, state: State) -> None:
        """In the kernel's model."""
        if state.stage is Stage.STOPPED:
            self.execution_state, self.reason = "dead", state.reason or ""
        elif state.stage in (Stage.STARTING, Stage.EXAMINING, Stage.RUNNING):
            self.execution_state = "idle" if state.stage is Stage.RUNNING else "starting"
            self.reason = ""


class RecoveringMappingKernelManager(AsyncMappingKernelManager):
    def _supervised(self, kernel_id: str) -> SupervisedServerKernelManager | None:
        kernel = self.get_kernel(kernel_id)
        supervised = isinstance(kernel, SupervisedServerKernelManager) and kernel.supervisor
        return kernel if supervised else None  # type: ignore[return-value]

    def start_watching_activity(self, kernel_id: str) -> None:
        kernel = self._supervised(kernel_id)
        if kernel is None or kernel.supervisor is None:
            super().start_watching_activity(kernel_id)
        else:
            # The stock start has just said "starting", whatever has happened meanwhile.
            kernel.show(kernel.supervisor.state)

    async def restart_kernel(self, kernel_id: str, now: bool = False) -> Any:  # type: ignore[override]
        """Returns, as stock does, a future that is done when the new kernel answers."""
        kernel = self._supervised(kernel_id)
        if kernel is None or (supervisor := kernel.supervisor) is None:
            return await super().restart_kernel(kernel_id, now=now)
        await kernel.restart_kernel(now=now)
        self.log.info("Kernel restarted: %s", kernel_id)
        return asyncio.ensure_future(supervisor.settled())

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        kernel = self._supervised(kernel_id)
        # Stock culls a dead kernel at once; a stopped one still has a user to come back to it.
        if kernel is None or kernel.execution_state != "dead" or kernel.is_due_for_cull:
            await super().cull_kernel_if_idle(kernel_id)
