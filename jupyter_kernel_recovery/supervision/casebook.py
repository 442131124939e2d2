"""What each end of a generation means for the user: the answers, the incident and the notice."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..core import explain
from ..core.enums import Cause, RecoveryState
from ..core.incident import Incident, Orphans, Recovery, Variables
from ..core.ledger import Proof, Request
from ..host import processes
from ..host.processes import Family
from ..relay.relay import Relay
from ..relay.replies import Refusal
from .services import Services

#: Late news, such as the orphans, is for one of the last few incidents.
_RECENT = 8
_MOST_LATER_CELLS = 1000


class Casebook:
    def __init__(self, services: Services, relay: Relay, language: str) -> None:
        self._services, self._relay, self._language = services, relay, language
        self._incidents: dict[str, Incident] = {}
        #: The incident that explains the kernel's present state. A clean restart clears it.
        self.latest_id: str | None = None
        #: Those that wait for their outcome. A restore that goes wrong adds its own to the first.
        self._open: list[str] = []
        #: Those that the kernel's present state follows from, which a late restore changes.
        self._behind_state: list[str] = []
        #: The clients that were connected when the state was lost.
        self._witnesses: set[str] = set()
        self._finished = range(0)
        self.last_restore = Variables()
        self._variables: Variables | None = None
        #: Words for a restart that was no death: those to come, and those on show in health.
        self._coming_news = ""
        self.news: str | None = None

    @property
    def latest(self) -> Incident | None:
        return self.find(self.latest_id)

    def find(self, incident_id: str | None) -> Incident | None:
        return self._incidents.get(incident_id or "")

    def update(self, incident_id: str, **changes: Any) -> None:
        if (old := self._incidents.get(incident_id)) and (new := replace(old, **changes)) != old:
            self._incidents[incident_id] = new
            self._publish(new, is_new=False)

    def open(
        self, incident: Incident, proof: Proof | None, *, goes_on: bool, keep_waiting: bool
    ) -> Incident:
        """Answer what the death cut short, and record it."""
        relay = self._relay
        self._note_loss()
        if relay.progress.opened:
            policy = self._services.settings.queued_cells if goes_on else "abort"
            settlement = relay.settle(proof, policy, only_sent=keep_waiting)
            self.recall(settlement.not_run)
            incident = replace(incident, cells=settlement.cells)
            relay.answer(settlement, incident)
            self._note_loss()
        elif not keep_waiting:
            self.recall(relay.abort_waiting(lambda request: request.handed_over))
        relay.cell_states.died(incident.cells, by_quitting=incident.cause is Cause.QUIT)
        incident = replace(incident, marks=relay.cell_states.marks)
        self._remember(incident)
        self._open.append(incident.id)
        self._publish(incident, is_new=True)
        return incident

    def inherit(self, incident: Incident) -> None:
        """Take on a lost server's incident for the same notebook, so that the next cell hears."""
        if not self._incidents and not self._relay.progress.first_count:
            self._relay.cell_states.died(incident.cells, by_quitting=False)
            self._remember(incident)
            self._behind_state = [incident.id]
            self._relay.audience.post_notice("restart", incident.notice)

    def ended_as_asked(self, proof: Proof | None, words: str) -> None:
        self._relay.answer(self._relay.settle(proof, "abort", only_sent=True), words)

    def restart_asked(self, *, running: bool) -> None:
        self.recall(self._relay.abort_waiting())
        self._variables, self._coming_news, self.news = None, "", None
        if running:
            self._relay.cell_states.clear()
            self._behind_state, self.latest_id = [], None
            self._relay.audience.post_notice("restart", None)

    def recycling(self, words: str) -> None:
        self._note_loss()
        self._behind_state, self.latest_id = [], None
        self.add_news(words)

    def add_news(self, words: str) -> None:
        self._coming_news = f"{self._coming_news} {words}".strip()

    def recall(self, requests: Iterable[Request]) -> None:
        """Cells that were handed over have been aborted after all."""
        refs = {request.ref for request in requests if request.handed_over}
        self._relay.cell_states.not_run(refs)
        for incident in list(self._incidents.values()) if refs else ():
            cells = incident.cells
            recalled = tuple(cell for cell in cells.handed_over if cell in refs)
            kept = tuple(cell for cell in cells.handed_over if cell not in refs)
            self.update(
                incident.id,
                cells=replace(cells, handed_over=kept, not_run=cells.not_run + recalled),
            )

    def give_up(self, reason: str | None, *, refusal: bool = True) -> None:
        death = self.find(self._open[-1]) if self._open else None
        if refusal:
            words = (death.summary, death.advice, reason) if death else (reason,)
            name, text = "KernelDied" if death else "KernelStopped", "\n".join(filter(None, words))
            self.recall(self._relay.abort_waiting(lambda request: request.handed_over))
            self._relay.refuse(Refusal(name, text, death.id if death else None))
        self._behind_state, self._open = self._open, []
        recovery, marks = Recovery(RecoveryState.STOPPED, reason), self._relay.cell_states.marks
        for incident_id in self._behind_state:
            self.update(incident_id, recovery=recovery, marks=marks)

    def reopen(self) -> None:
        """A stopped kernel is being revived."""
        self._open = self._behind_state[-_RECENT:]
        for incident_id in self._open:
            self.update(incident_id, recovery=Recovery(RecoveryState.RESTARTING))

    def restored(self, variables: Variables, *, automatic: bool) -> None:
        if automatic and variables.as_of is not None:
            later = range(max(variables.as_of + 1, self._finished.start), self._finished.stop)
            variables = replace(variables, later_cells=tuple(later[-_MOST_LATER_CELLS:]))
            self._finished = range(0)
            if later and self._services.settings.queued_cells == "auto":
                # They may depend on what the cells that were rolled back made.
                self.recall(self._relay.abort_waiting(lambda request: request.handed_over))
        self._variables = self.last_restore = variables
        if automatic and not self._open:
            self._open = self._behind_state

    def recovered(self, hint: str | None) -> None:
        """The kernel is about to take cells. `hint` says what is still to be had of its state."""
        restored, self._variables = self._variables, None
        variables = restored or Variables()
        if variables.as_of is None:
            variables = replace(
                variables, note=" ".join(filter(None, [variables.note, hint])) or None
            )
        news, self._coming_news = self._coming_news, ""
        audience = self._relay.audience
        if self._open:
            self._behind_state, self._open = self._open, []
            audience.post_notice("restart", self._conclude(variables, news), self._witnesses)
        elif news:
            self.news = f"{news} {explain.describe_variables(variables)}"
            audience.post_notice("restart", self.news)
        elif restored:
            self._revise(variables)

    def offer_changed(self, hint: str | None) -> None:
        incident = self.find(self._behind_state[0]) if self._behind_state else None
        if incident and incident.variables.as_of is None and not self._open:
            self._revise(Variables(note=hint))

    async def retire_orphans(self, incident_id: str, family: Family, kernel: list[int]) -> None:
        """`kernel` has the pids of the launcher and the interpreter, which are no orphans."""
        policy = self._services.settings.orphans
        orphans = [p for p in family.processes() if p.pid not in kernel and processes.is_alive(p)]
        doomed = [process for process in orphans if family.is_doomed(process, policy)]
        spared = [process for process in orphans if process not in doomed]
        self.update(incident_id, orphans=Orphans(*map(processes.as_orphans, (doomed, spared))))
        await processes.retire(doomed)

    def _revise(self, variables: Variables) -> None:
        self.news = None
        if notice := self._conclude(variables, ""):
            self._relay.audience.reword_notice("restart", notice)

    def _conclude(self, variables: Variables, news: str) -> str | None:
        incidents = list(filter(None, map(self.find, self._behind_state)))
        if not incidents:
            return None
        notice = explain.restart_notice(incidents[0], self._language, variables)
        notice = f"{notice} {news}".strip()
        recovery = Recovery(RecoveryState.RECOVERED)
        self._relay.cell_states.restored(variables)
        outcome = {"recovery": recovery, "variables": variables, "notice": notice}
        for incident in incidents:
            self.update(incident.id, marks=self._relay.cell_states.marks, **outcome)
        return notice

    def _note_loss(self) -> None:
        progress = self._relay.progress
        self._witnesses = {client.id for client in self._relay.audience}
        if progress.first_count:
            self._finished = range(progress.first_count, progress.finished_count + 1)

    def _remember(self, incident: Incident) -> None:
        self._incidents[incident.id] = incident
        self.latest_id = incident.id
        if len(self._incidents) > _RECENT:
            del self._incidents[next(iter(self._incidents))]

    def _publish(self, incident: Incident, *, is_new: bool) -> None:
        with self._services.faults.contained("publishing an incident"):
            self._services.observer.incident_changed(incident, is_new=is_new)
