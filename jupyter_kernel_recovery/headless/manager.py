"""A supervised kernel manager that owns its services, for a program with no server."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Any

from ..core.lifecycle import Stage
from ..process.upstream import missing_names
from ..settings.options import KernelRecovery
from ..store.journal import Entry, Journal
from ..supervision import events
from ..supervision.manager import SupervisedKernelManager
from ..supervision.services import Application, Services
from ..supervision.supervisor import Supervisor
from ..tasks import Tasks
from .errors import KernelDied


class _Program(Application):
    def __init__(self, manager: "HeadlessKernelManager") -> None:
        self._manager = manager

    def limitation(self) -> str | None:
        problem = self._manager.journal.problem
        return problem and f"{problem}, so incidents are not kept."


class HeadlessKernelManager(SupervisedKernelManager):
    settings: KernelRecovery
    journal: Journal
    _services: Services | None = None

    @property
    def services(self) -> Services:
        assert self._services
        return self._services

    def on_event(self, event: events.Event) -> None:
        super().on_event(event)
        if isinstance(event, events.IncidentChanged):
            self.journal.put(Entry(self._root, event.incident))

    async def on_start(self, arguments: dict[str, Any]) -> None:
        if missing := missing_names():
            raise RuntimeError(
                f"This jupyter_client has no {', '.join(missing)}. Upgrade jupyter-kernel-recovery."
            )
        settings = self.settings
        self._services = services = Services(settings, self.log, _Program(self))
        self.journal, self._root = Journal(Path(settings.state_dir), services.disk), os.getcwd()
        # It clears up after programs that were killed.
        self._tasks = Tasks(services.errors)
        self._tasks.spawn("keeping the snapshot folder", services.catalog.refresh())
        try:
            await super().on_start(arguments)
        except BaseException:
            await self.on_shutdown(now=True, restart=False)
            raise

    async def on_shutdown(self, *, now: bool, restart: bool) -> None:
        """Once begun it finishes, even if the caller is cancelled."""
        closing = asyncio.ensure_future(self._close(now=now, restart=restart))
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            with contextlib.suppress(asyncio.CancelledError):
                await closing
            raise

    async def running(self) -> Supervisor:
        """Wait until the kernel takes cells. Raise KernelDied if it will not."""
        supervisor = self.supervisor
        assert supervisor
        view = await supervisor.settled()
        if view.state.stage is Stage.RUNNING:
            return supervisor
        incident = view.incident
        raise KernelDied(incident) if incident else RuntimeError("The kernel was shut down.")

    async def _close(self, *, now: bool, restart: bool) -> None:
        if (services := self._services) is None:
            return
        await super().on_shutdown(now=now, restart=restart)
        await self._tasks.finish()
        if self._services:
            self._services = None
            self.journal.save()
            await services.close()
