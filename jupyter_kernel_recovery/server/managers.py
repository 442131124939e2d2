"""The server's two kernel managers. The outer one is thin, since an operator may have their own."""

import asyncio
import time
import weakref
from datetime import datetime, timedelta, timezone
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_server.services.kernels.kernelmanager import (
    AsyncMappingKernelManager,
    ServerKernelManager,
)

from ..core.incident import Incident
from ..core.ledger import Proof
from ..core.lifecycle import Stage
from ..core.message import Message
from ..supervision.manager import SupervisedKernelManager
from ..supervision.services import Services
from .direct import DirectClient

#: The attribute of the outer manager through which each kernel finds the shared services.
SERVICES = "kernel_recovery_services"
_KERNEL_ACTIONS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
#: Seconds for which stock may leave a kernel dead.
_STOCK_POLL = 3.0


class SupervisedServerKernelManager(ServerKernelManager, SupervisedKernelManager):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._direct: weakref.WeakSet[DirectClient] = weakref.WeakSet()
        self._died_at = -_STOCK_POLL

    @property
    def services(self) -> Services:
        services: Services = getattr(self.parent, SERVICES)
        return services

    @property
    def traceback_replacement_message(self) -> str:
        """Stock's connection looks for this setting here, though the outer manager has it."""
        return str(getattr(self.parent, "traceback_replacement_message", ""))

    def client(self, **kwargs: Any) -> Any:
        self._direct.add(DirectClient(client := super().client(**kwargs)))
        return client

    def blocking_client(self) -> BlockingKernelClient:
        self._direct.add(DirectClient(client := super().blocking_client()))
        return client

    async def is_alive(self) -> bool:  # type: ignore[override]
        """Whoever polls would have found the kernel dead on stock, and so is told once."""
        died_at, self._died_at = self._died_at, -_STOCK_POLL
        return time.monotonic() - died_at > _STOCK_POLL and await super().is_alive()

    def died(self, ending: Incident | str, proof: Proof | None) -> None:
        assert self.supervisor
        self._died_at = time.monotonic()
        for client in list(self._direct):
            client.on_death(self.supervisor.relay.answers, ending, proof)

    def start_restarter(self) -> None:
        super().start_restarter()
        self.hush_restarter()

    def saw_iopub(self, message: Message) -> None:
        """Keep the kernel model as stock does, without a second copy of all output."""
        outer: Any = self.parent
        untracked = getattr(outer, "untracked_message_types", ())
        tracked_parent = message.parent.get("msg_type") not in untracked
        if tracked_parent or message.msg_type not in untracked or self.execution_state == "busy":
            outer.last_kernel_activity = self.last_activity = datetime.now(timezone.utc)
        if tracked_parent and isinstance(message.state, str):
            self.execution_state = message.state

    def restarting_unasked(self) -> None:
        super().restarting_unasked()
        data = {"kernel_id": self.kernel_id, "kernel_name": self.kernel_name, "action": "restart"}
        words = f"Kernel {self.kernel_id} was restarted."
        self.emit(_KERNEL_ACTIONS, {**data, "status": "success", "msg": words})

    def stage_changed(self, stage: Stage, reason: str | None) -> None:
        if stage is Stage.STOPPED:
            self.execution_state, self.reason = "dead", reason or ""
        elif stage in (Stage.STARTING, Stage.EXAMINING, Stage.RUNNING):
            self.execution_state = "idle" if stage is Stage.RUNNING else "starting"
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
            kernel.stage_changed(kernel.supervisor.state.stage, kernel.supervisor.state.reason)

    async def restart_kernel(self, kernel_id: str, now: bool = False) -> Any:  # type: ignore[override]
        """Returns, as stock does, a future that is done when the new kernel answers."""
        kernel = self._supervised(kernel_id)
        if kernel is None or (supervisor := kernel.supervisor) is None:
            return await super().restart_kernel(kernel_id, now=now)
        await kernel.restart_kernel(now=now)
        self.log.info("Kernel restarted: %s", kernel_id)
        return asyncio.ensure_future(supervisor.until(lambda: supervisor.state.settled))

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        kernel = self._supervised(kernel_id)
        if kernel is None:
            return await super().cull_kernel_if_idle(kernel_id)  # type: ignore[no-any-return]
        if kernel.execution_state == "dead" and not self._is_idle(kernel):
            # Stock culls a dead kernel at once; a stopped one still has a user to come back to it.
            return None
        kernel.keep_snapshot = True
        try:
            await super().cull_kernel_if_idle(kernel_id)
            # With pending kernels, the shutdown is a task that has not begun yet.
            await asyncio.sleep(0)
        finally:
            kernel.keep_snapshot = False
        return None

    def _is_idle(self, kernel: SupervisedServerKernelManager) -> bool:
        metadata = kernel.kernel_spec.metadata if kernel.kernel_spec else {}
        timeout = timedelta(seconds=metadata.get("cull_idle_timeout", self.cull_idle_timeout))
        connected = self.kernel_model(kernel.kernel_id)["connections"]
        idle = datetime.now(timezone.utc) - kernel.last_activity > timeout
        return idle and (self.cull_connected or not connected)
