"""Shuts the kernels down as the server stops, and files what the next server is to explain.

Under systemd's OOMPolicy=stop, the stop comes milliseconds after an OOM kill of any process of the
unit. The cgroup and its counters go with the unit, so they have to be read now.
"""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from ..core.causes.server_stopped import classify_stop_after_oom_kill
from ..core.incident import Cells, Incident
from ..core.lifecycle import Stage, StopRequest
from ..error_log import ErrorLog
from ..store.servers import KernelRecord
from ..supervision.supervisor import Supervisor
from ..tasks import now
from .incidents import Incidents
from .lost_servers import SERVER_STOPPED, incident_of
from .records import KernelRecords

#: Seconds before a stop in which a kernel's own death is the one that is to be explained.
_JUST_BEFORE = 5.0


@dataclass(frozen=True)
class _Death:
    incident_id: str
    at: float
    at_stake: Cells


class ServerStop:
    def __init__(
        self,
        server_id: str,
        root: str,
        records: KernelRecords,
        incidents: Incidents,
        errors: ErrorLog,
    ) -> None:
        self._server_id, self._root, self._errors = server_id, root, errors
        self._records, self._incidents = records, incidents
        self._deaths: WeakKeyDictionary[Supervisor, _Death] = WeakKeyDictionary()

    def note_death(self, supervisor: Supervisor, incident: Incident) -> None:
        self._deaths[supervisor] = _Death(incident.id, now(), supervisor.cells_at_stake())

    async def shut_down(self, supervisors: list[Supervisor]) -> None:
        await asyncio.gather(*map(self._shut_down, supervisors))

    async def _shut_down(self, supervisor: Supervisor) -> None:
        began, bystander, state = now(), None, supervisor.state
        with self._errors.contained("looking for an OOM kill before the stop"):
            is_in_use = state.stage is not Stage.STOPPED and not state.closing
            if is_in_use and supervisor.follows_oom_kill():
                bystander = self._records.record_of(supervisor)
        await supervisor.shutdown(StopRequest(keep_snapshot=True))
        with self._errors.contained("filing a death at the stop"):
            death = self._deaths.get(supervisor)
            if death:
                self._add_cells(supervisor, death)
            if bystander and not (death and began - death.at < _JUST_BEFORE):
                self._file_bystander(bystander)

    def _add_cells(self, supervisor: Supervisor, death: _Death) -> None:
        """The next server has no other way to know what is left to run."""
        incident, at_stake = supervisor.find_incident(death.incident_id), death.at_stake
        if incident and incident.recovery == SERVER_STOPPED:
            cells = replace(incident.cells, as_of=at_stake.as_of, unsaved=at_stake.unsaved)
            self._incidents.file(replace(incident, cells=cells), self._root, is_new=False)

    def _file_bystander(self, kernel: KernelRecord) -> None:
        incident = incident_of(self._server_id, kernel, classify_stop_after_oom_kill(kernel.memory))
        self._incidents.file(replace(incident, recovery=SERVER_STOPPED), self._root, is_new=True)
