"""A supervised kernel manager that owns its services, for a program with no server."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.incident import Incident
from ..core.lifecycle import Stage
from ..host import processes
from ..process.upstream import missing_names
from ..settings.options import KernelRecovery
from ..store.journal import Entry, Journal
from ..supervision.manager import SupervisedKernelManager
from ..supervision.services import Observer, Services
from ..supervision.supervisor import Supervisor
from .errors import KernelDied


class _Recorder(Observer):
    def __init__(self, manager: "HeadlessKernelManager") -> None:
        self._manager, self._root = manager, os.getcwd()

    def incident_changed(self, incident: Incident, *, is_new: bool) -> None:
        self._manager.journal.put(Entry(self._root, incident))
        if is_new and self._manager.on_incident:
            self._manager.on_incident(incident)

    def limitation(self) -> str | None:
        problem = self._manager.journal.problem
        return problem and f"{problem}, so incidents are not kept."


class HeadlessKernelManager(SupervisedKernelManager):
    settings: KernelRecovery
    journal: Journal
    on_incident: Callable[[Incident], None] | None = None
    _services: Services | None = None

    @property
    def services(self) -> Services:
        assert self._services
        return self._services

    async def on_start(self, arguments: dict[str, Any]) -> None:
        if missing := missing_names():
            raise RuntimeError(
                f"This jupyter_client has no {', '.join(missing)}. Upgrade jupyter-kernel-recovery."
            )
        settings = self.settings
        self._services = services = Services(settings, self.log, _Recorder(self))
        self.journal = Journal(Path(settings.state_dir), services.disk)
        # Not keep_house: a server's snapshots are kept by the server's settings, not by ours.
        services.disk.later(
            "snapshot_dir", lambda: services.snapshots.sweep(settings.snapshot_days)
        )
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
        await supervisor.until(lambda: supervisor.state.settled)
        if supervisor.state.stage is Stage.RUNNING:
            return supervisor
        incident = supervisor.casebook.latest
        raise KernelDied(incident) if incident else RuntimeError("The kernel was shut down.")

    async def _close(self, *, now: bool, restart: bool) -> None:
        if (services := self._services) is None:
            return
        family = self.supervisor.generation.family if self.supervisor else None
        if family:
            await services.off_loop(lambda: services.processes.complete(family))
        await super().on_shutdown(now=now, restart=restart)
        if family:
            left = [p for p in family.processes() if family.is_doomed(p, self.settings.orphans)]
            await processes.retire(left)
        if self._services:
            self._services = None
            self.journal.save()
            await services.close()
