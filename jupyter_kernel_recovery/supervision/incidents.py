"""What each end of a generation means for the user: the answers, the incident and the notice."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..core import explain
from ..core.causes.server_stopped import revise_for_stopped_server
from ..core.cell_states import CellStates
from ..core.enums import Cause, Certainty, RecoveryState
from ..core.incident import Incident, Recovery, Variables
from ..core.ledger import Request
from ..core.plan.account import Fate
from ..core.runs import Recall
from ..relay import cells as sent
from ..relay.relay import Relay
from ..relay.replies import Refusal
from ..relay.sessions import ClientSessions
from ..settings.options import KernelRecovery
from ..tasks import now
from .events import EventStream, IncidentChanged
from .examination import Findings
from .planner import RestorePlanner

#: A late change, such as the orphans, is to one of the last few incidents.
_RECENT = 8
_MOST_LATER_CELLS = 1000
#: Seconds within which a server's stop explains the signal that its kernel got first.
_STOPPED_TOGETHER = 5.0


class IncidentTracker:
    def __init__(
        self,
        settings: KernelRecovery,
        relay: Relay,
        sessions: ClientSessions,
        cells: CellStates,
        language: str,
        stream: EventStream,
        planner: RestorePlanner,
    ) -> None:
        self._planner = planner
        self._settings, self._language, self._stream = settings, language, stream
        self._relay, self._sessions, self._cells = relay, sessions, cells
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
        #: What else the next restore lacks of the kernel that ended.
        self._caveat: str | None = None
        self._opened_at: float | None = None
        #: What the kernel last opened with; and what a restore has brought, until it is told.
        self.variables = Variables()
        self._restored: Variables | None = None
        #: Words for a restart that was no death: those to come, and those on show in health.
        self._coming = ""
        self.notice: str | None = None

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
        self, incident: Incident, findings: Findings, *, goes_on: bool, keep: bool
    ) -> Incident:
        """Answer what the death cut short, and record it. With `keep`, what waits stays."""
        relay, cut_short = self._relay, []
        self._note_loss()
        if relay.progress.opened:
            policy = self._settings.queued_cells if goes_on else "abort"
            settlement = relay.settle(findings.proof, policy, only_sent=keep)
            self._recall(settlement.not_run)
            incident = replace(incident, cells=settlement.cells)
            is_blameless = incident.cause is Cause.KILLED and findings.evidence.is_blameless
            cut_short = sent.cut_short(settlement, Fate.BYSTANDER if is_blameless else Fate.DIED)
            relay.answer(settlement, incident)
            self._note_loss()
        elif not keep:
            self.abort_waiting(_was_handed_over)
        self._cells.died(cut_short, by_quitting=incident.cause is Cause.QUIT)
        incident = replace(incident, marks=self._cells.marks)
        self._remember(incident)
        self._open.append(incident.id)
        self._opened_at = now()
        self._publish(incident, is_new=True)
        return incident

    def server_stops(self) -> None:
        latest, at = self.latest, self._opened_at
        if latest and at is not None and now() - at < _STOPPED_TOGETHER:
            self.update(latest.id, **revise_for_stopped_server(latest))

    def inherit(self, incident: Incident) -> None:
        """Take on an earlier server's incident of this notebook, so that the next cell hears."""
        if not self._incidents and not self._relay.progress.first_count:
            is_bystander = incident.cause in (Cause.SERVER_LOST, Cause.KILLED)
            is_to_blame = incident.certainty is Certainty.LIKELY or not is_bystander
            self._cells.inherit(incident.cells, is_to_blame=is_to_blame)
            self._remember(incident)
            self._behind_state = [incident.id]
            self._sessions.post_notice("restart", explain.notice_of_next_server(incident.summary))

    def restart_clean(self, line: str | None, *, running: bool) -> None:
        self.abort_waiting()
        self._restored, self._coming, self.notice = None, "", None
        if running:
            self._cells.clear(line)
            self._behind_state, self.latest_id = [], None
            self._sessions.post_notice("restart", None)

    def forget_cells(self) -> None:
        """A client has shut the kernel down, which is a clean restart."""
        self._cells.clear()

    def restart_with_variables(self, words: str) -> None:
        """`words` is empty if a death has already said why."""
        self.abort_waiting()
        self._note_loss()
        if words:
            self._behind_state, self.latest_id, self._coming = [], None, words

    def go_back(
        self, finished: range, line: str | None, undone: str | None, unsaved: range
    ) -> None:
        """From `line`, to a snapshot that its cells say nothing of. `finished` are its own line's.

        `undone` is that line, if the snapshot is the last that it had. `unsaved` are the cells
        whose work was asked for in its place.
        """
        self._finished = finished
        self._caveat = explain.of_an_earlier_session(unsaved) if unsaved else None
        self._cells.clear(line, back_to=undone)

    def add_to_notice(self, words: str) -> None:
        self._coming = f"{self._coming} {words}".strip()

    def take_back_notice(self) -> bool:
        """Health shows it until the next cell."""
        notice, self.notice = self.notice, None
        return notice is not None

    def abort_waiting(self, which: Callable[[Request], bool] = lambda _: True) -> None:
        self._recall(self._relay.abort_waiting(which))

    def _recall(self, requests: Iterable[Request]) -> None:
        """Cells that were handed over have been aborted after all."""
        recalled_cells = [request for request in requests if request.handed_over]
        self._cells.cut_short(sent.unfinished(recalled_cells, Fate.NOT_RUN))
        refs = {request.ref for request in recalled_cells}
        for incident in list(self._incidents.values()) if refs else ():
            cells = incident.cells
            recalled = tuple(cell for cell in cells.handed_over if cell in refs)
            kept = tuple(cell for cell in cells.handed_over if cell not in refs)
            self.update(
                incident.id,
                cells=replace(cells, handed_over=kept, not_run=cells.not_run + recalled),
            )

    def give_up(self, reason: str | None) -> Refusal:
        """No kernel is coming. Returns what to answer requests with."""
        death = self.find(self._open[-1]) if self._open else None
        self.abort_waiting(_was_handed_over)
        self._behind_state, self._open = self._open, []
        recovery, marks = Recovery(RecoveryState.STOPPED, reason), self._cells.marks
        for incident_id in self._behind_state:
            self.update(incident_id, recovery=recovery, marks=marks)
        if death is None:
            return Refusal("KernelStopped", reason or "")
        text = "\n".join(filter(None, (death.summary, death.advice, reason)))
        return Refusal("KernelDied", text, death.id)

    def reopen(self) -> None:
        """A stopped kernel is being revived."""
        self._open = self._behind_state[-_RECENT:]
        for incident_id in self._open:
            self.update(incident_id, recovery=Recovery(RecoveryState.RESTARTING))

    def restored(self, variables: Variables, recall: Recall, *, automatic: bool) -> None:
        self._cells.restored(variables, recall, automatic=automatic)
        if automatic and variables.as_of is not None:
            later = range(max(variables.as_of + 1, self._finished.start), self._finished.stop)
            variables = replace(variables, later_cells=tuple(later[-_MOST_LATER_CELLS:]))
            if self._caveat:
                note = " ".join(filter(None, [variables.note, self._caveat]))
                variables = replace(variables, note=note)
            self._finished, self._caveat = range(0), None
            if later and self._settings.queued_cells == "auto":
                # They may depend on what the cells that were rolled back made.
                self.abort_waiting(_was_handed_over)
        self._restored = variables
        if automatic and not self._open:
            self._open = self._behind_state

    def give_notice(self, hint: str | None) -> None:
        """The kernel is about to take cells. `hint` says what is still to be had of its state."""
        restored, self._restored = self._restored, None
        variables = restored or Variables()
        self._cells.opened()
        if variables.as_of is None:
            variables = replace(
                variables, note=" ".join(filter(None, [variables.note, hint])) or None
            )
        self.variables = variables
        words, self._coming = self._coming, ""
        if self._open:
            self._behind_state, self._open = self._open, []
            self._sessions.post_notice("restart", self._conclude(variables, words), self._witnesses)
        elif words:
            self.notice = f"{words} {self._describe(variables)}{self._on_progress}"
            self._sessions.post_notice("restart", self.notice)
        elif restored:
            self._revise(variables)

    def offer_changed(self, hint: str | None) -> None:
        incident = self.find(self._behind_state[0]) if self._behind_state else None
        if incident and incident.variables.as_of is None and not self._open:
            self._revise(Variables(note=hint))
        elif incident and incident.partial and not self._open:
            self._revise(incident.variables)

    @property
    def _on_progress(self) -> str:
        return (
            f" {explain.progress_on_offer(offer)}" if (offer := self._planner.partial_offer) else ""
        )

    def _describe(self, variables: Variables) -> str:
        offer = self._planner.offer
        return explain.describe_variables(variables, has_offer=bool(offer and not offer.partial))

    def _revise(self, variables: Variables) -> None:
        self.notice = None
        if notice := self._conclude(variables, ""):
            self._sessions.reword_notice("restart", notice)

    def _conclude(self, variables: Variables, words: str) -> str | None:
        incidents = list(filter(None, map(self.find, self._behind_state)))
        if not incidents:
            return None
        notice = explain.restart_notice(incidents[0], self._language, self._describe(variables))
        notice = f"{notice}{self._on_progress} {words}".strip()
        recovery = Recovery(RecoveryState.RECOVERED)
        outcome = {"recovery": recovery, "variables": variables, "notice": notice}
        is_costless = self._is_costless(incidents) and variables == Variables() and not words
        outcome |= {"acknowledged": True} if is_costless else {}
        for incident in incidents:
            partial = incident.partial or self._planner.partial_offer
            self.update(incident.id, marks=self._cells.marks, partial=partial, **outcome)
        return None if is_costless else notice

    def _is_costless(self, incidents: list[Incident]) -> bool:
        """The kernel has started at last, and had nothing to lose."""
        are_starts = all(incident.cause is Cause.FAILED_TO_START for incident in incidents)
        return are_starts and not self._cells.outstanding.rolled_back

    def _note_loss(self) -> None:
        self._witnesses = self._sessions.ids
        self._finished = self._relay.progress.finished or self._finished
        if (progress := self._relay.progress).opened:
            is_unsaved = progress.widget_uses > progress.saved_widget_uses
            self._caveat = explain.WIDGETS_USED if is_unsaved else None

    def _remember(self, incident: Incident) -> None:
        self._incidents[incident.id] = incident
        self.latest_id = incident.id
        # One that still waits for its outcome stays, or it would be restarting for ever.
        for old in set(list(self._incidents)[:-_RECENT]) - set(self._open):
            del self._incidents[old]

    def _publish(self, incident: Incident, *, is_new: bool) -> None:
        self._stream.publish(IncidentChanged(incident, is_new))


def _was_handed_over(request: Request) -> bool:
    return request.handed_over
