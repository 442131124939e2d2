"""A near server's incidents: those in its journal, and those on the gateway that are its own."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

from ...core.incident import Incident
from ...core.message import Json
from ...core.wire import from_json
from ...store.journal import MOST_INCIDENTS
from ..bodies import Acknowledgement
from ..incidents import Incidents
from .far import Far, Unreachable
from .guests import guest_path, is_guest_path, near_path
from .introductions import Introductions
from .watched import WatchedKernel

_ID = re.compile(r"[\w-]+")
#: As the gateway speaks of itself. To a user, the server is the near one.
_ITS_SERVER = re.compile(r"\bThe (whole )?server\b")
_MOST_KERNELS = 10_000


class GatewayIncidents:
    def __init__(
        self,
        local: Incidents,
        far: Far,
        introductions: Introductions,
        may_ask: Callable[[], bool],
        watched: Callable[[], list[WatchedKernel]],
    ) -> None:
        self._local, self._far, self._introductions = local, far, introductions
        self._may_ask, self._watched = may_ask, watched
        self._kernel_ids: dict[str, None] = {}
        #: As last read, for while the gateway cannot be reached.
        self._read: dict[str, Incident] = {}

    def claim(self, kernel_id: str) -> None:
        """Its incidents are ours from now on. Those of earlier servers are known by their paths."""
        self._kernel_ids[kernel_id] = None
        _trim(self._kernel_ids, _MOST_KERNELS)

    def if_ours(self, owner: str, data: Json) -> Incident | None:
        """With the paths that this server has."""
        try:
            incident = from_json(Incident, data)
        except ValueError:
            return None
        paths = tuple(filter(None, (near_path(owner, path) for path in incident.paths)))
        is_ours = paths or incident.kernel_id in self._kernel_ids
        summary = _ITS_SERVER.sub("The gateway", incident.summary)
        return replace(incident, paths=paths, summary=summary) if is_ours else None

    async def matching(self, kernel_id: str | None, path: str | None) -> list[Incident]:
        with contextlib.suppress(Unreachable):
            if self._may_ask():
                owner = await self._introductions.owner()
                there = path and guest_path(owner, path)
                query = {"kernel_id": kernel_id, "path": there, "limit": MOST_INCIDENTS}
                answer = await self._far.ours("GET", "incidents", None, **query)
                for data in reversed(answer.json.get("incidents", ())):
                    await self._remember(data)
        found = {i.id: i for i in await self._local.matching(kernel_id, path) if _is_local(i)}
        for incident in self._read.values():
            if kernel_id in (None, incident.kernel_id) and path in (None, *incident.paths):
                found[incident.id] = incident
        return sorted(found.values(), key=lambda incident: incident.time, reverse=True)

    async def find(self, incident_id: str) -> Incident | None:
        """Raises Unreachable if only the gateway could say."""
        if (incident := await self._local.find(incident_id)) and _is_local(incident):
            return incident
        try:
            if self._may_ask() and _ID.fullmatch(incident_id):
                answer = await self._far.ours("GET", f"incidents/{incident_id}")
                return await self._remember(answer.json)
        except Unreachable:
            if incident_id not in self._read:
                raise
        return self._read.get(incident_id)

    async def amend(self, incident_id: str, *, acknowledged: bool) -> None:
        """Of one that `find` has found. Raises Unreachable."""
        holders = [k for k in self._watched() if k.incident and k.incident.id == incident_id]
        if holders:
            holders[0].amend_incident(acknowledged=acknowledged)
        elif incident_id in self._read:
            body = Acknowledgement(acknowledged)
            await self._far.ours("PATCH", f"incidents/{incident_id}", body)
        else:
            await self._local.amend(incident_id, acknowledged=acknowledged)

    async def _remember(self, data: Json) -> Incident | None:
        if incident := self.if_ours(await self._introductions.owner(), data):
            self._read[incident.id] = incident
            _trim(self._read, MOST_INCIDENTS)
        return incident


def _is_local(incident: Incident) -> bool:
    """The two servers may have one state_dir."""
    return not any(map(is_guest_path, incident.paths))


def _trim(items: dict[str, Incident] | dict[str, None], most: int) -> None:
    if len(items) > most:
        del items[next(iter(items))]
