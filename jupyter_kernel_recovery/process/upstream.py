"""Every private name of jupyter_client that this package relies on."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Iterator
from typing import Any

from jupyter_client.kernelspec import NoSuchKernel
from jupyter_client.manager import AsyncKernelManager, in_pending_state
from jupyter_client.restarter import KernelRestarter
from traitlets import TraitError

_PRIVATE = {
    AsyncKernelManager: (
        "_async_start_kernel",
        "_async_shutdown_kernel",
        "_async_restart_kernel",
        "_async_interrupt_kernel",
        "_async_launch_kernel",
        "_kernel_spec",
        "_launch_args",
        "_restarter",
    ),
    KernelRestarter: ("_fire_callbacks",),
}


def missing_names(private: dict[Any, tuple[str, ...]] = _PRIVATE) -> list[str]:
    """The names that the installed version no longer has."""
    return [
        f"{owner.__name__}.{name}"
        for owner, names in private.items()
        for name in names
        if inspect.getattr_static(owner, name, NotImplemented) is NotImplemented
    ]


def is_run_sync_for(thread: threading.Thread) -> bool:
    """This thread is jupyter_core's, which runs a coroutine while `thread` blocks on it."""
    return threading.current_thread().name == f"{thread.name} - runner"


class HookedKernelManager(AsyncKernelManager):
    """Routes starts and stops to hooks, and offers the stock steps that they are made of.

    Upstream's public names are aliases of its private ones, and it calls both. So both are set.
    """

    async def on_start(self, arguments: dict[str, Any]) -> None:
        raise NotImplementedError

    async def on_shutdown(self, *, now: bool, restart: bool) -> None:
        raise NotImplementedError

    async def on_restart(self, *, now: bool, newports: bool) -> None:
        raise NotImplementedError

    async def on_interrupt(self) -> None:
        raise NotImplementedError

    @property
    def launch_arguments(self) -> dict[str, Any]:
        """Those of the last launch, with any later update_env()."""
        return dict(self._launch_args or {})

    def read_kernelspec_again(self) -> None:
        """One that has gone, or cannot be read, stays as it was."""
        with contextlib.suppress(NoSuchKernel, OSError, ValueError, TraitError):
            self._kernel_spec = spec = self.kernel_spec_manager.get_kernel_spec(self.kernel_name)
            if self.provisioner:
                self.provisioner.kernel_spec = spec

    async def launch_process(self, command: list[str], **arguments: Any) -> None:
        await self._async_launch_kernel(command, **arguments)

    async def send_interrupt(self) -> None:
        if self.has_kernel:
            await super()._async_interrupt_kernel()

    def hush_restarter(self) -> None:
        """Its timer must not run, but it holds the callbacks that other extensions add."""
        if self._restarter:
            self._restarter.stop()

    def fire_restart_callbacks(self, event: str) -> None:
        if self._restarter:
            self._restarter._fire_callbacks(event)

    @in_pending_state
    async def _async_start_kernel(self, **kw: Any) -> None:
        self._attempted_start = True
        await self.on_start(kw)

    async def _async_shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:
        if self.owns_kernel:
            with self._new_ready():
                await self.on_shutdown(now=now, restart=restart)

    async def _async_restart_kernel(
        self, now: bool = False, newports: bool = False, **kw: Any
    ) -> None:
        if self._launch_args is None:
            raise RuntimeError("Cannot restart the kernel. No previous call to 'start_kernel'.")
        self._launch_args.update(kw)
        await self.on_restart(now=now, newports=newports)
        # Not pending during the restart: upstream fails a shutdown that finds it so.
        with self._new_ready():
            pass

    async def _async_interrupt_kernel(self) -> None:
        await self.on_interrupt()

    @contextlib.contextmanager
    def _new_ready(self) -> Iterator[None]:
        """Callers expect a new `ready` future. Upstream's decorator breaks if two calls overlap."""
        ready = asyncio.get_running_loop().create_future()
        if self.ready.done():
            self._ready = ready
        try:
            yield
        finally:
            if not ready.done():
                ready.set_result(None)

    start_kernel = _async_start_kernel
    shutdown_kernel = _async_shutdown_kernel
    restart_kernel = _async_restart_kernel
    interrupt_kernel = _async_interrupt_kernel
