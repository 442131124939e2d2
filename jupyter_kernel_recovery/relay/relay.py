"""Carries messages between a kernel's clients and its current generation, and keeps the ledger."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..core import gate
from ..core.aliases import reveal
from ..core.cell_states import CellStates
from ..core.gate import Gate, GateEvent
from ..core.incident import Incident
from ..core.ledger import CellStatus, Ledger, Proof, Request, Settlement
from ..core.message import Message
from ..core.plan.account import Fate, Outcome
from ..core.plan.words import ROW_IS_OVER
from ..tasks import now
from . import cells
from .client import Client
from .connection import KernelConnection
from .progress import Progress
from .prompts import Prompts
from .replies import Refusal, Replies
from .returns import Report, Returns
from .sessions import ClientSessions
from .transport import Transport
from .unheeded import Unheeded

#: Requests that may wait during a recovery.
MOST_HELD = 256
_CHANNELS = ("shell", "control", "stdin")
#: Seconds that a kernel which has gone idle on a cell is given to reply to it.
_REPLY_WAIT = 4.0


@dataclass(frozen=True)
class RelayCallbacks:
    #: It is told whether the cell bypassed us.
    on_users_cell: Callable[[bool], None]
    #: A cell was sent, or has ended.
    on_activity: Callable[[], None]
    on_iopub: Callable[[Message], None]
    #: A client asked for one by a message. It is told whether that goes on to the kernel.
    on_interrupt: Callable[[bool], None]


class Relay:
    def __init__(
        self, sessions: ClientSessions, states: CellStates, replies: Replies, tell: RelayCallbacks
    ) -> None:
        self._sessions, self._cells, self._replies, self._tell = sessions, states, replies, tell
        self._ledger, self._gate = Ledger(), Gate.WAITING
        self.progress = Progress()
        self._connection: KernelConnection | None = None
        self._one_at_a_time = self._was_ever_open = False
        self._refusal: Refusal | None = None
        self._reply_timers: dict[Request, asyncio.TimerHandle] = {}
        self._unheeded = Unheeded(self._ledger, self._ask_for_info, self._is_free)
        self._last_speaker: str | None = None
        self.prompts = Prompts()
        self._returns = Returns(sessions, self.prompts, replies, self._execution_state)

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
        is_free = self._is_free() and not self.progress.callback
        return self._unheeded.unanswered_since if is_free else None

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

    def submit(self, client: Client, message: Message) -> None:
        if message.channel not in _CHANNELS or message.msg_id in client.disowned:
            return
        if message.channel == "stdin":
            self._answer_prompt(client, message)
        elif not self._returns.takes(client, message):
            self._admit(client, message)

    def _answer_prompt(self, client: Client, answer: Message) -> None:
        if self._connection and (prompt := self.prompts.take(answer, client.id)):
            self._connection.transport.send(answer)
            self._returns.echo(client, prompt, answer)

    def _admit(self, client: Client, message: Message) -> None:
        self._last_speaker = client.id
        request = Request(message, client.id)
        is_repeated = self._is_repeated_row(request)
        if request.is_cell and not is_repeated:
            self._returns.begin_cell(client, request)
        if message.is_users_cell:
            self._move(GateEvent.USER_CELL)
            self._tell.on_users_cell(False)
        if self._refusal and self._gate.refuses:
            self._send(request, self._replies.refuse(request, self._refusal))
        elif not self._gate.is_open and message.msg_type == "interrupt_request":
            self._tell.on_interrupt(False)
            self._send(request, self._replies.reply(request, {"status": "ok"}))
        elif self._gate is Gate.RECOVERING and self._ledger.newly_waiting >= MOST_HELD:
            text = f"The kernel is recovering, and {MOST_HELD} requests already wait for it."
            self._send(request, self._replies.refuse(request, Refusal("KernelRecovering", text)))
        elif is_repeated:
            self.note(request, ROW_IS_OVER)
            self._send(request, self._replies.aborted(request))
        else:
            if message.msg_type == "interrupt_request":
                self._tell.on_interrupt(True)
            self._ledger.put(request)
            self._release()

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
        self.progress = Progress()
        self._cells.begin_generation()
        self._sessions.transcripts.forget_saved()

    def connect(self, make: Callable[[Callable[[Message], None]], Transport]) -> KernelConnection:
        self._connection = KernelConnection(make(self._on_message))
        return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.transport.close()
        self._connection = None
        self.prompts.clear()
        self._unheeded.reset()

    def hold(self, *, recovering: bool) -> None:
        self._move(GateEvent.RECOVER if recovering else GateEvent.HOLD)

    def open(self, *, one_at_a_time: bool, until_cell: bool) -> None:
        self._move(GateEvent.OPEN_UNTIL_CELL if until_cell else GateEvent.OPEN)
        self._one_at_a_time, self._was_ever_open = one_at_a_time, True
        self.progress.open(now())
        self._release()

    def refuse(self, refusal: Refusal, how: GateEvent) -> None:
        """Answer all that waits, and all that comes, until the gate moves again."""
        self._move(how)
        self._refusal = refusal
        self.abort_waiting(lambda request: request.handed_over)
        failed = False
        for request in self._ledger.withdraw(lambda request: True):
            if failed and request.is_cell:
                self._send(request, self._replies.aborted(request, refusal.incident_id))
            else:
                self._send(request, self._replies.refuse(request, refusal))
                failed |= request.is_cell and request.stops_on_error

    def abort_waiting(self, which: Callable[[Request], bool] = lambda _: True) -> list[Request]:
        aborted = self._ledger.withdraw(lambda request: request.is_cell and which(request))
        for request in aborted:
            self._send(request, self._replies.aborted(request))
        return aborted

    def note(self, request: Request, text: str) -> None:
        self._send(request, [self._replies.stderr(request, text)])

    def note_unless_shown(self, request: Request, text: str) -> None:
        """Our Lab extension shows it in its own way."""
        if (client := self._sessions.find(request.client)) and not client.has_ui:
            self._sessions.tell(client.id, self._replies.stderr(request, text, kind="trouble"))

    def answer_for_kernel(self, sent_id: str, text: str) -> None:
        """The cell has ended. If the kernel's own reply still comes, it is dropped."""
        if (request := self._ledger.sent_cell(sent_id)) is None:
            return
        for message in self._replies.error(request, "NoReply", text, {}):
            if message.channel == "iopub":
                self._tell.on_iopub(message)
                self._send(request, [message])
            else:
                self._on_reply(message, request)
        self._ledger.saw_idle(request)
        self._ledger.keep_in_mind(request)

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
            self._count_finished(request, Outcome.OK if is_success else Outcome.FAILED)
        for request in settlement.running:
            self.progress.saw_cut_short(request)
        return settlement

    def answer(self, settlement: Settlement, ending: Incident | str) -> None:
        """Give each request its reply. `ending` is the incident, or words for an asked-for end."""
        for request, messages in self._replies.settle(settlement, ending):
            self._send(request, messages)
        for request in (*settlement.running, *settlement.may_have_run):
            if request.awaits_input:
                self._sessions.tell(request.client, self._replies.shutdown_reply())

    def answer_sent(self, proof: Proof | None, words: str) -> None:
        """The kernel has ended as someone asked. What waits is for the next."""
        settlement = self.settle(proof, "abort", only_sent=True)
        self._cells.cut_short(cells.cut_short(settlement, Fate.RESTARTED))
        self.answer(settlement, words)

    # From the kernel

    def _on_message(self, message: Message) -> None:
        self._replies.follow_session(message)
        if self._connection and self._connection.takes(message):
            if message.msg_type == "kernel_info_reply":
                self._replies.remember_info(message)
                if self._unheeded.on_own_reply():
                    self._release()
                    self._activity()
            return
        request, message = self._ledger.find(message.parent), reveal(message)
        if request and request.is_cell and not request.replied:
            self._before_cell_message(request, message)
        if message.channel == "iopub":
            self._on_iopub(message, request)
        elif message.channel == "stdin":
            self.prompts.ask(message, owner := request.client if request else self._last_speaker)
            self._sessions.deliver(message, owner)
        else:
            self._on_reply(message, request)

    def _before_cell_message(self, request: Request, message: Message) -> None:
        request.awaits_input |= message.channel == "stdin"
        if message.msg_type not in ("status", "execute_input"):
            cells.watch_for_widgets(request, message)
            request.outputs += 1
            request.last_stream = (message, now()) if message.msg_type == "stream" else None
            aborted = message.channel == "shell" and message.content.get("status") == "aborted"
            if not aborted:
                self._give_notices(request)

    def _give_notices(self, request: Request) -> None:
        if request.message.is_users_cell and (notices := self._sessions.take_notices(request)):
            notice = self._replies.stderr(request, "\n".join(notices), kind="notice")
            self._sessions.tell_watchers(notice, request.client)

    def _on_iopub(self, message: Message, request: Request | None) -> None:
        progress, state = self.progress, message.state
        parent_type = message.parent.get("msg_type")
        if parent_type == "shutdown_request":
            progress.saw_shutdown_request()
        elif message.msg_type == "iopub_welcome" or (state and not progress.opened):
            return
        elif not (self._was_ever_open or parent_type):
            # On stock, no client is connected until the kernel has started.
            return
        self._tell.on_iopub(message)
        self._sessions.deliver(message, request.client if request else None)
        if message.msg_type == "execute_input":
            self._on_execute_input(message, request)
        elif state and request:
            self._on_status(state, request)
        elif state and parent_type == "execute_request":
            self._ledger.note_used(str(message.parent.get("msg_id")))
            progress.saw_status(state)
            self._activity()
        elif state and parent_type == "comm_msg":
            progress.saw_callback(str(message.parent.get("msg_id")), state)
        if state == "idle" and not (request and request.is_cell):
            self._returns.correct_idle()

    def _on_execute_input(self, message: Message, request: Request | None) -> None:
        count = message.content.get("execution_count")
        is_counted = bool(request and request.message.is_users_cell and isinstance(count, int))
        self.progress.saw_begin(count if is_counted else None)
        if request is None:
            self._tell.on_users_cell(True)
        elif isinstance(count, int):
            request.count, request.started = count, True
            self._give_notices(request)

    def _on_status(self, state: str, request: Request) -> None:
        if state == "busy":
            overtakes = request.is_cell and request is not self._ledger.current_cell
            request.started, request.ignored = True, False
            if overtakes:
                self._activity()
        elif state == "idle":
            self._ledger.saw_idle(request)
            if request.is_cell and not request.replied:
                loop = asyncio.get_running_loop()
                self._reply_timers[request] = loop.call_later(_REPLY_WAIT, self._no_reply, request)

    def _no_reply(self, request: Request) -> None:
        """ipykernel loses the reply to a cell that is interrupted between two of its own steps."""
        self._reply_timers.pop(request, None)
        if self._ledger.find(request.sent.header) is request and not request.replied:
            text = "The kernel ended this cell without a reply. It may have been interrupted."
            self.answer_for_kernel(request.sent.msg_id, text)

    def _on_reply(self, message: Message, request: Request | None) -> None:
        if request and request.replied and request.idle:
            return
        self._sessions.deliver(message, request.client if request else self._last_speaker)
        if request is None or request.replied:
            return
        self._ledger.saw_reply(request)
        if timer := self._reply_timers.pop(request, None):
            timer.cancel()
        if message.msg_type == "shutdown_reply":
            self.progress.saw_shutdown_request()
        if request.is_cell:
            status, count = message.content.get("status"), message.content.get("execution_count")
            if status != "aborted":
                self.progress.saw_reply(is_ours=message.is_ours)
                request.count = count if isinstance(count, int) else request.count
                self._count_finished(request, cells.outcome_of(message))
            failed = status not in ("ok", "aborted") and request.stops_on_error
            if failed and self._one_at_a_time and self.progress.opened:
                self.abort_waiting(lambda other: other.lane == request.lane)
            self._release()
            self._activity()

    def _count_finished(self, request: Request, outcome: Outcome) -> None:
        self.progress.saw_finish(request)
        if request.message.is_users_cell and request.count:
            self._cells.finished(cells.run_of(request, outcome), cells.replay_of(request))

    def _move(self, event: GateEvent) -> None:
        self._gate = gate.step(self._gate, event)

    def _release(self) -> None:
        if self._gate.is_open and self._connection and self._ledger.waiting:
            for request in self._ledger.release(one_at_a_time=self._one_at_a_time):
                self._connection.transport.send(request.sent)
                self._unheeded.on_request()
                if request.is_cell:
                    self._activity()

    def _ask_for_info(self) -> None:
        if self._connection:
            self._connection.ask_for_info()

    def _execution_state(self) -> str:
        if not (self._gate.is_open or self._gate.refuses):
            return "starting"
        cell, progress = self.current_cell, self.progress
        is_at_work = progress.busy or progress.callback or (cell and cell.started and not cell.idle)
        return "busy" if is_at_work and self._gate.is_open else "idle"

    def _is_free(self) -> bool:
        cell = self._ledger.current_cell
        return not (self.progress.busy or (cell and cell.started))

    def _activity(self) -> None:
        self.progress.saw_activity(now())
        self._tell.on_activity()

    def _send(self, request: Request, messages: list[Message]) -> None:
        for message in messages:
            self._sessions.deliver(message, request.client)
