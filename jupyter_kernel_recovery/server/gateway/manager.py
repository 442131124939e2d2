"""The manager of one kernel behind the gateway. It tells us of starts and stops."""

import asyncio
from datetime import datetime, timedelta, timezone
from typing import Any

from jupyter_server.gateway.managers import GatewayKernelClient, GatewayKernelManager

from .kernels import Kernel
from .own_client import OwnClient
from .service import GatewayService
from .watched import WatchedKernel

#: The attribute of the outer manager through which each kernel finds the `GatewayService`.
GATEWAY = "kernel_recovery_gateway"


class RecoveringGatewayKernelManager(GatewayKernelManager):
    behind: Kernel | None = None

    @property
    def _gateway(self) -> GatewayService:
        gateway: GatewayService = getattr(self.parent, GATEWAY)
        return gateway

    @property
    def _is_due_for_cull(self) -> bool:
        """By stock's rule. A cull comes as an ordinary shutdown."""
        outer: Any = self.parent
        idle = datetime.now(timezone.utc) - self.last_activity
        is_idle = outer.cull_idle_timeout > 0 and idle > timedelta(seconds=outer.cull_idle_timeout)
        has_client = self.kernel and self.kernel.get("connections")
        return is_idle and (outer.cull_connected or not has_client)

    async def start_kernel(self, **kwargs: Any) -> None:  # type: ignore[override]
        start = super().start_kernel

        async def stock(**arguments: Any) -> str | None:
            await start(**arguments)
            return self.kernel_id if self.has_kernel else None

        self._loop = asyncio.get_running_loop()
        self.behind = await self._gateway.start_kernel(kwargs, stock)

    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        shut_down = super().shutdown_kernel
        if self.behind is None:
            return await shut_down(now=now, restart=restart)  # type: ignore[no-any-return]
        return await self._gateway.shut_down(
            self.behind, lambda: shut_down(now=now, restart=restart), is_cull=self._is_due_for_cull
        )

    async def restart_kernel(self, **kwargs: Any) -> None:  # type: ignore[override]
        restart = super().restart_kernel
        if isinstance(self.behind, WatchedKernel):
            await self.behind.restart(lambda: restart(**kwargs), announce=False)
        else:
            await restart(**kwargs)

    async def refresh_model(self, model: Any = None) -> Any:
        """The gateway counts one connection for all our clients, and ours while we have none."""
        model = await super().refresh_model(model)
        if model and isinstance(self.behind, WatchedKernel) and not self.behind.is_gone:
            model["connections"] = self.behind.count_connections(int(model["connections"]))
            model = await super().refresh_model(model)
        return model

    def client(self, **kwargs: Any) -> Any:
        client = super().client(**kwargs)
        if self.behind and type(client) is GatewayKernelClient:
            OwnClient(client, self.behind, self._loop)
        return client
