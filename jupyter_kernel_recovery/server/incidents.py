"""The server's incidents: in the journal, as events, in the metrics and in the log."""

import asyncio
import json
import logging
import time
from dataclasses import replace
from typing import Any

from ..core.enums import RecoveryState
from ..core.incident import Incident
from ..core.wire import to_json
from ..store.journal import Entry, Journal
from ..supervision.supervisor import Supervisor
from ..tasks import happens
from . import metrics
from .emitter import Emitter
from .kernels import Kernels

_LOGGED = (
    "id", "kernel_id", "kernel_name", "generation", "pid", "cause", "certainty", "exit_code",
    "signal", "summary", "advice",
)  # fmt: skip


class Incidents:
    def __init__(
        self, journal: Journal, root: str, kernels: Kernels, emitter: Emitter, log: logging.Logger
    ) -> None:
        self._journal, self._root, self._kernels = journal, root, kernels
        self._emitter, self._log = emitter, log
        #: When each incident that is still being recovered from began.
        self._began: dict[str, float] = {}
        self._has_lost_servers = asyncio.Event()

    def note_swept(self) -> None:
        """What lost servers left has been filed, so a listing is complete."""
        self._has_lost_servers.set()
        self._journal.save()

    async def entries(self) -> list[Entry]:
        return await self._journal.entries()

    async def matching(self, kernel_id: str | None, path: str | None) -> list[Incident]:
        await happens(self._has_lost_servers, 3)
        return [
            entry.incident
            for entry in await self.entries()
            if kernel_id in (None, entry.incident.kernel_id)
            and (path is None or (entry.root == self._root and path in entry.incident.paths))
        ]

    async def find(self, incident_id: str) -> Incident | None:
        """A live kernel's incident is answered from memory, whatever the disk is doing."""
        if holder := self._holder_of(incident_id):
            return holder.find_incident(incident_id)
        return next((i for i in await self.matching(None, None) if i.id == incident_id), None)

    async def amend(self, incident_id: str, **changes: Any) -> None:
        if holder := self._holder_of(incident_id):
            holder.amend_incident(incident_id, **changes)
            return
        for entry in await self.entries():
            if entry.incident.id == incident_id:
                self.file(replace(entry.incident, **changes), entry.root, is_new=False)

    async def add_paths(self, incident: Incident) -> None:
        """A kernel can fail before the session that asked for it has been saved."""
        await asyncio.sleep(0.05)
        if paths := await self._kernels.named_paths(incident.kernel_id):
            title = self._kernels.titles.get(incident.kernel_id)
            await self.amend(incident.id, paths=paths, title=title)

    def file(self, incident: Incident, root: str, *, is_new: bool) -> None:
        self._journal.put(Entry(root, incident))
        self._emitter.incident(incident)
        state = incident.recovery.state
        if is_new:
            metrics.DEATHS.labels(incident.cause.value).inc()
            fields = {name: to_json(getattr(incident, name)) for name in _LOGGED}
            self._log.warning("kernel_recovery_incident %s", json.dumps(fields))
        if state is RecoveryState.RESTARTING:
            if is_new:
                self._began[incident.id] = time.monotonic()
        elif (began := self._began.pop(incident.id, None)) is not None:
            metrics.RECOVERIES.labels(state.value).inc()
            if state is RecoveryState.RECOVERED:
                metrics.RECOVERY_SECONDS.observe(time.monotonic() - began)

    def _holder_of(self, incident_id: str) -> Supervisor | None:
        return next((s for s in self._kernels.all() if s.find_incident(incident_id)), None)
