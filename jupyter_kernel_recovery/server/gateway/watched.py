"""A kernel whose gateway does not supervise it. Its relay is here, and answers for it.

The gateway replaces a dead kernel by its own rules. Nothing here starts or ends one unasked.
"""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from ...core import explain
from ...core.causes.diagnosis import Diagnosis
from ...core.cell_states import CellStates
from ...core.enums import Phase, RecoveryState, Verdict
from ...core.gate import GateEvent
from ...core.health import Health
from ...core.incident import Incident, Recovery, Variables
from ...core.language import language_of
from ...core.ledger import CellStatus, Proof, Settlement
from ...core.message import timestamp
from ...core.plan.account import Fate
from ...core.plan.make import make_plan
from ...core.plan.rows import PageCell, Plan
from ...relay import cells as sent
from ...relay.inbound import RelayCallbacks
from ...relay.relay import Relay
from ...relay.replies import Refusal, Replies
from ...relay.sessions import ClientSessions
from ...supervision.clients import Clients
from ...supervision.services import Services
from ...tasks import Changes
from . import words
from .bare_health import bare_health
from .kept_socket import Reach
from .line import End, Line
from .unanswered import MAIN_LANE


@dataclass(frozen=True)
class Facts:
    id: str
    name: str
    language: str


@dataclass(frozen=True)
class Watching:
    """The same for all of a server's watched kernels."""

    reach: Reach
    services: Services
    #: It is told whether the incident is new.
    file: Callable[[Incident, bool], None]
    on_change: Callable[[str], None]
    #: Gives a kernel's paths, and the title of its console.
    notebook_of: Callable[[str], tuple[tuple[str, ...], str | None]]


class WatchedKernel:
    def __init__(self, facts: Facts, watching: Watching) -> None:
        self.id, self._facts, self._watching = facts.id, facts, watching
        errors, replies = watching.services.errors, Replies(facts.language)
        self._sessions = ClientSessions(errors)
        self._cells = CellStates(language=language_of(facts.language), contained=errors.contained)
        tell = RelayCallbacks(lambda _: None, self.on_change, lambda _: None, self._on_interrupt)
        self._relay = Relay(self._sessions, self._cells, replies, tell)
        self.clients = Clients(self._relay, self._sessions)
        self._line = Line(watching.reach, facts.id, replies, self)
        self._phase, self._generation, self._changes = Phase.STARTING, 1, Changes()
        #: The one that explains its present state.
        self.incident: Incident | None = None
        #: Our own requests to the gateway, to restart it or shut it down, that are under way.
        self._asking = 0
        self._relay.connect(self._line.serve)
        self._open_gate()
        self._line.open()

    @property
    def doubt(self) -> str | None:
        return self._line.doubt

    @property
    def is_gone(self) -> bool:
        return self._phase is Phase.STOPPED

    @property
    def was_asked_to_end(self) -> bool:
        return bool(self._asking) or self._line.saw_shutdown_request

    @property
    def _attached(self) -> int:
        return sum(client.sink is not None for client in self._sessions)

    def count_connections(self, on_gateway: int) -> int:
        return max(0, on_gateway - self._line.is_open) + self._attached

    def health(self) -> Health:
        phase = Phase.RESTARTING if self._line.has_ended else self._phase
        return replace(
            bare_health(self.id),
            verdict=Verdict.EXITED if phase is Phase.RESTARTING else Verdict.LIVE,
            phase=phase,
            generation=self._generation,
            snapshot_detail=words.NO_SNAPSHOTS,
            incident_id=self.incident.id if self.incident else None,
            outstanding=self._cells.outstanding,
        )

    async def plan(self, page: Sequence[PageCell] | None = None) -> Plan:
        """Private as for any kernel without snapshots, where nothing says which code is secret."""
        account = replace(self._cells.account, is_private=True, under_way=self._relay.under_way)
        return await self._watching.services.off_loop(lambda: make_plan(account, page))

    def leave_out_cells(self) -> None:
        self._cells.leave_out()
        self.on_change()

    def amend_incident(self, **changes: object) -> None:
        if self.incident and (new := replace(self.incident, **changes)) != self.incident:  # type: ignore[arg-type]
            self.incident = new
            self._watching.file(new, False)

    def expect_client(self) -> None:
        if not self.is_gone:
            self._line.open()

    def tend(self) -> None:
        if not (self._attached or self._line.is_needed):
            self._line.rest()

    async def restart(self, ask: Callable[[], Awaitable[object]], *, announce: bool) -> None:
        """`ask` has the gateway do it."""
        generation = self._generation
        if self.is_gone:
            await ask()
            return
        self._relay.hold(recovering=False)
        self._relay.abort_waiting()
        self._asking += 1
        try:
            await ask()
            if generation == self._generation and not self.is_gone:
                self._line.note_restart()
            if announce and not self.is_gone:
                self._relay.announce_restart()
        except BaseException:
            if generation == self._generation and self._phase in (Phase.RUNNING, Phase.STARTING):
                self._open_gate()
            raise
        finally:
            self._asking -= 1

    async def shut_down(self, ask: Callable[[], Awaitable[object]]) -> None:
        self._asking += 1
        try:
            await ask()
        finally:
            self._asking -= 1

    async def becomes_ready(self, seconds: float) -> bool:
        await self._changes.within(
            seconds, lambda: self.health().phase in (Phase.RUNNING, Phase.STOPPED)
        )
        return self._phase is Phase.RUNNING

    def end(self, asked_for: str | None) -> None:
        """The gateway no longer has it. `asked_for` has words for an end that someone wanted."""
        if self.is_gone:
            return
        self._relay.hold(recovering=True)
        cell = self._relay.current_cell
        never_left = cell and self._line.has_kept_back(cell.sent.msg_id)
        proof = _never_started(cell.sent.msg_id) if cell and never_left else None
        settlement = self._relay.settle(proof, "abort", only_sent=False)
        is_open = self._phase is Phase.RESTARTING
        if not (asked_for or is_open):
            self._file(words.VANISHED, settlement)
        self._relay.answer(settlement, asked_for or self.incident or words.GONE)
        if is_open or not asked_for:
            self.amend_incident(recovery=Recovery(RecoveryState.STOPPED, asked_for or words.GONE))
        self._relay.refuse(Refusal("KernelStopped", asked_for or words.GONE), GateEvent.CLOSE)
        self._relay.disconnect()
        self._line.rest()
        self._phase = Phase.STOPPED
        self.on_change()

    # The line's owner

    def on_end(self, end: End) -> None:
        is_asked = end.was_asked or bool(self._asking)
        # A replacement that dies before it answers is part of the same incident.
        is_same_death = self._phase is Phase.RESTARTING and not is_asked
        self._relay.hold(recovering=not is_asked)
        if is_same_death:
            self._line.go_on_with(set())
            return
        settlement, kept = self._settle(end, is_asked=is_asked)
        if is_asked:
            self._restart_clean(settlement)
        else:
            self._relay.answer(
                settlement,
                self._file(words.DIED if end.was_announced else words.REPLACED, settlement),
            )
        if end.was_announced or not is_asked:
            self._relay.announce_restart()
        self._phase = Phase.STARTING if is_asked else Phase.RESTARTING
        self._generation += 1
        self._line.go_on_with(kept)
        self._relay.disconnect()
        self._relay.begin_generation()
        self._relay.connect(self._line.serve)
        if kept:
            self.on_ready()
        self.on_change()

    def on_ready(self) -> None:
        if self._phase in (Phase.RUNNING, Phase.STOPPED):
            return
        was_death, self._phase = self._phase is Phase.RESTARTING, Phase.RUNNING
        self._cells.opened()
        if was_death and self.incident:
            cost = explain.describe_variables(Variables())
            notice = explain.restart_notice(self.incident, self._facts.language, cost)
            recovery = Recovery(RecoveryState.RECOVERED)
            self.amend_incident(recovery=recovery, notice=notice, marks=self._cells.marks)
            self._sessions.post_notice("restart", notice, self._sessions.ids)
            self._relay.broadcast_status("idle")
        self._open_gate()
        self.on_change()

    def on_given_up(self) -> None:
        self.end(None)

    def on_change(self) -> None:
        self._changes.announce()
        self._watching.on_change(self.id)

    def _settle(self, end: End, *, is_asked: bool) -> tuple[Settlement, set[str]]:
        """Also gives the id of the cell, if there is one, that the next process has already."""
        cell = self._relay.current_cell
        if not (cell and cell.lane == MAIN_LANE and cell.message.msg_id in end.passed_on):
            policy = "abort" if is_asked else self._watching.services.settings.queued_cells
            return self._relay.settle(None, policy, only_sent=is_asked), set()
        msg_id = cell.message.msg_id
        settlement = self._relay.settle(_never_started(msg_id), "run", only_sent=is_asked)
        if cell in settlement.not_run:
            # The relay would not hand it over, but it cannot be called back.
            settlement.not_run.remove(cell)
            settlement.may_have_run.append(cell)
            return settlement, set()
        return settlement, {msg_id}

    def _restart_clean(self, settlement: Settlement) -> None:
        self._relay.answer(settlement, explain.RESTARTED)
        if self._phase is Phase.RESTARTING:
            self.amend_incident(recovery=Recovery(RecoveryState.RECOVERED))
        self.incident = None
        self._cells.clear()
        self._sessions.post_notice("restart", None)

    def _file(self, diagnosis: Diagnosis, settlement: Settlement) -> Incident:
        self._cells.died(sent.cut_short(settlement, Fate.DIED), by_quitting=False)
        paths, title = self._watching.notebook_of(self.id)
        self.incident = Incident(
            id=str(uuid.uuid4()),
            kernel_id=self.id,
            kernel_name=self._facts.name,
            generation=self._generation,
            time=timestamp(),
            cause=diagnosis.cause,
            certainty=diagnosis.certainty,
            summary=diagnosis.summary,
            advice=diagnosis.advice,
            evidence=diagnosis.evidence,
            paths=paths,
            title=title,
            cells=settlement.cells,
            marks=self._cells.marks,
        )
        self._watching.file(self.incident, True)
        return self.incident

    def _open_gate(self) -> None:
        """A cell that waits here provably never ran. One that waits in the kernel may have."""
        self._relay.open(one_at_a_time=True, until_cell=False)

    def _on_interrupt(self, reaches_kernel: bool) -> None:
        if not reaches_kernel:
            self._relay.abort_waiting()


def _never_started(msg_id: str) -> Proof:
    """Of that cell alone."""
    return lambda sent_id: (
        CellStatus.NEVER_STARTED if sent_id == msg_id else CellStatus.STARTED,
        None,
    )
