"""Carries messages between a kernel's clients and its current generation, and keeps the ledger."""

from collections.abc import Callable, Iterator

from ..core.cell_states import CellStates
from ..core.gate import Gate, GateEvent
from ..core.incident import Incident
from ..core.ledger import CellStatus, Proof, Request, Settlement
from ..core.message import Message
from ..core.plan.account import Fate, Outcome
from ..core.plan.words import ROW_IS_OVER
from ..tasks import now
from . import cells
from .client import Client
from .connection import KernelConnection
from .dispatch import Dispatch
from .inbound import Inbound, RelayCallbacks
from .progress import Progress
from .replies import Refusal, Replies
from .returns import Report, Returns
from .sessions import ClientSessions
from .transport import Transport

#: Requests that may wait during a recovery.
MOST_HELD = 256
_CHANNELS = ("shell", "control", "stdin")


class Relay:
    def __init__(
        self, sessions: ClientSessions, states: CellStates, replies: Replies, tell: RelayCallbacks
    ) -> None:
        self._sessions, self._cells, self._replies, self._tell = sessions, states, replies, tell
        self._dispatch = dispatch = Dispatch(sessions, replies, tell.on_activity)
        self._ledger, self.prompts = dispatch.ledger, dispatch.prompts
        self._returns = Returns(sessions, self.prompts, replies, dispatch.execution_state)
        self._inbound = Inbound(dispatch, sessions, states, replies, self._returns, tell)
        self._refusal: Refusal | None = None

    @property
    def progress(self) -> Progress:
        return self._dispatch.progress

    @property
    def busy(self) -> bool:
        return self._ledger.cells_sent or self.progress.busy

    @property
    def current_cell(self) -> Request | None:
        return self._ledger.current_cell

    @property
    def queued_cells(self) -> Iterator[Request]:
        """The user's, behind the current one."""
        current = self.current_cell
        return (r for r in self._ledger if r.message.is_users_cell and r is not current)

    @property
    def under_way(self) -> frozenset[str]:
        """Ids of the cells that are running or queued, and of the rows that they were sent as."""
        sent = [request for request in self._ledger if request.message.is_users_cell]
        rows = (replay.row for replay in map(cells.replay_of, sent) if replay)
        return frozenset(filter(None, (*rows, *(request.ref.cell_id for request in sent))))

    @property
    def last_queued(self) -> str | None:
        return self._ledger.last_queued

    @property
    def creditors(self) -> set[str]:
        """The clients that are owed a reply."""
        return {request.client for request in self._ledger}

    @property
    def users_cell_waits(self) -> bool:
        return bool(self.waiting_cells)

    @property
    def waiting_cells(self) -> list[Request]:
        return [request for request in self._ledger.waiting if request.message.is_users_cell]

    @property
    def unanswered_since(self) -> float | None:
        """Since when a kernel that shows no work has left requests, and then ours, unanswered."""
        is_free = self._dispatch.is_free() and not self.progress.callback
        return self._dispatch.unheeded.unanswered_since if is_free else None

    @property
    def is_prompting(self) -> bool:
        cell = self.current_cell
        return bool(cell and cell.awaits_input and self.prompts.of(cell.message.msg_id))

    def idle_for(self, seconds: float) -> bool:
        quiet = now() - self.progress.active_at >= seconds
        return quiet and not self.busy and self._ledger.is_at_rest

    def was_in_cell(self, proof: Proof | None) -> bool:
        if proof is None:
            return self.busy
        sent = (request for request in self._ledger if request.is_cell)
        return self.progress.busy or any(
            proof(c.sent.msg_id)[0] is CellStatus.STARTED for c in sent
        )

    # From clients

    def resume(self, client: Client, report: Report) -> None:
        self._returns.resume(client, report, {request.message.msg_id for request in self._ledger})
        self._returns.answer_early(client, self._ledger)

    def submit(self, client: Client, message: Message) -> None:
        if message.channel not in _CHANNELS or message.msg_id in client.disowned:
            return
        if message.channel == "stdin":
            self._answer_prompt(client, message)
        elif not self._returns.takes(client, message):
            self._admit(client, message)

    def _answer_prompt(self, client: Client, answer: Message) -> None:
        if self._dispatch.connection and (prompt := self.prompts.take(answer, client.id)):
            self._dispatch.connection.transport.send(answer)
            self._returns.echo(client, prompt, answer)

    def _admit(self, client: Client, message: Message) -> None:
        self._dispatch.last_speaker = client.id
        request = Request(message, client.id)
        is_repeated = self._is_repeated_row(request)
        if request.is_cell and not is_repeated:
            self._returns.begin_cell(client, request)
        if message.is_users_cell:
            self._dispatch.move(GateEvent.USER_CELL)
            self._tell.on_users_cell(False)
        if self._refusal and self._dispatch.gate.refuses:
            self._dispatch.send(request, self._replies.refuse(request, self._refusal))
        elif not self._dispatch.gate.is_open and message.msg_type == "interrupt_request":
            self._tell.on_interrupt(False)
            self._dispatch.send(request, self._replies.reply(request, {"status": "ok"}))
        elif self._dispatch.gate is Gate.RECOVERING and self._ledger.newly_waiting >= MOST_HELD:
            text = f"The kernel is recovering, and {MOST_HELD} requests already wait for it."
            self._dispatch.send(
                request, self._replies.refuse(request, Refusal("KernelRecovering", text))
            )
        elif is_repeated:
            self.note(request, ROW_IS_OVER)
            self._dispatch.send(request, self._replies.aborted(request))
        else:
            if message.msg_type == "interrupt_request":
                self._tell.on_interrupt(True)
            elif cells.is_use_of_widget(message):
                self.progress.coming_widget_uses.add(message.msg_id)
            self._ledger.put(request)
            self._dispatch.release()
            self._returns.answer_early(client, [request])

    def _is_repeated_row(self, request: Request) -> bool:
        replay = cells.replay_of(request) if request.message.is_users_cell else None
        return replay is not None and (
            replay.row in self.under_way or not self._cells.is_due(replay)
        )

    def submit_first(self, client: Client, message: Message) -> None:
        self._ledger.put_first(Request(message, client.id))

    def withdraw(self, message: Message) -> bool:
        return bool(self._ledger.withdraw(lambda request: request.message is message))

    # From the supervisor

    def begin_generation(self) -> None:
        self._dispatch.progress = Progress()
        self._cells.begin_generation()
        self._sessions.transcripts.forget_saved()

    def connect(self, make: Callable[[Callable[[Message], None]], Transport]) -> KernelConnection:
        self._dispatch.connection = KernelConnection(make(self._inbound.on_message))
        return self._dispatch.connection

    def disconnect(self) -> None:
        if self._dispatch.connection:
            self._dispatch.connection.transport.close()
        self._dispatch.connection = None
        self.prompts.clear()
        self._dispatch.unheeded.reset()

    def hold(self, *, recovering: bool) -> None:
        self._dispatch.move(GateEvent.RECOVER if recovering else GateEvent.HOLD)

    def open(self, *, one_at_a_time: bool, until_cell: bool) -> None:
        self._dispatch.move(GateEvent.OPEN_UNTIL_CELL if until_cell else GateEvent.OPEN)
        self._dispatch.one_at_a_time, self._dispatch.was_ever_open = one_at_a_time, True
        self.progress.open(now())
        self._returns.tell_pages_the_state()
        self._dispatch.release()

    def refuse(self, refusal: Refusal, how: GateEvent) -> None:
        """Answer all that waits, and all that comes, until the gate moves again."""
        self._dispatch.move(how)
        self._refusal = refusal
        self.abort_waiting(lambda request: request.handed_over)
        failed = False
        for request in self._ledger.withdraw(lambda request: True):
            if failed and request.is_cell:
                self._dispatch.send(request, self._replies.aborted(request, refusal.incident_id))
            else:
                self._dispatch.send(request, self._replies.refuse(request, refusal))
                failed |= request.is_cell and request.stops_on_error

    def abort_waiting(self, which: Callable[[Request], bool] = lambda _: True) -> list[Request]:
        return self._dispatch.abort_waiting(which)

    def note(self, request: Request, text: str) -> None:
        self._dispatch.send(request, [self._replies.stderr(request, text)])

    def note_unless_shown(self, request: Request, text: str) -> None:
        """Our Lab extension shows it in its own way."""
        if (client := self._sessions.find(request.client)) and not client.has_ui:
            self._sessions.tell(client.id, self._replies.stderr(request, text, kind="trouble"))

    def answer_for_kernel(self, sent_id: str, text: str) -> None:
        self._inbound.answer_for_kernel(sent_id, text)

    def broadcast_status(self, state: str) -> None:
        for client in self._sessions:
            self._sessions.tell(client.id, self._replies.status(state))

    def announce_restart(self) -> None:
        waiting = set().union(*map(self._sessions.watchers_of, self._ledger.waiting))
        for client in self._sessions:
            # One that is away may have new cells by the time that it hears of this.
            quietly = client.id in waiting or not client.in_touch
            # JupyterLab 4.2 knows no quiet way, and our extension hears of it through health.
            if not (quietly and client.has_ui):
                self._sessions.tell(client.id, self._replies.restarting(quietly=quietly))

    def settle(self, proof: Proof | None, queued_cells: str, *, only_sent: bool) -> Settlement:
        if not self.progress.finished_a_cell and any(r.handed_over for r in self._ledger):
            queued_cells = "abort"
        settlement = self._ledger.settle(proof, queued_cells, only_sent=only_sent)
        for request, status in settlement.finished:
            is_success = status is CellStatus.SUCCEEDED
            self._inbound.count_finished(request, Outcome.OK if is_success else Outcome.FAILED)
        for request in settlement.running:
            self.progress.saw_cut_short(request)
        return settlement

    def answer(self, settlement: Settlement, ending: Incident | str) -> None:
        """Give each request its reply. `ending` is the incident, or words for an asked-for end."""
        for request, messages in self._replies.settle(settlement, ending):
            self._dispatch.send(request, messages)
        for request in (*settlement.running, *settlement.may_have_run):
            if request.awaits_input:
                self._sessions.tell(request.client, self._replies.shutdown_reply())

    def answer_sent(self, proof: Proof | None, words: str) -> None:
        """The kernel has ended as someone asked. What waits is for the next."""
        settlement = self.settle(proof, "abort", only_sent=True)
        self._cells.cut_short(cells.cut_short(settlement, Fate.RESTARTED))
        self.answer(settlement, words)
