"""Carries messages between a kernel's clients and its current generation, and keeps the ledger."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..core import explain
from ..core.aliases import reveal
from ..core.cell_states import CellStates
from ..core.incident import Incident
from ..core.ledger import Ledger, Mark, Proof, Request, Settlement
from ..core.message import Json, Message
from ..tasks import happens
from .client import Client, Filter, Sink
from .replies import Refusal, Replies
from .sessions import ClientSessions
from .unheeded import Unheeded
from .zeromq import KernelSockets

#: Requests that may wait during a recovery.
MOST_HELD = 256
_CHANNELS = ("shell", "control", "stdin")
#: Seconds that a kernel which has gone idle on a cell is given to reply to it.
_REPLY_WAIT = 4.0


class RelayEvents(Protocol):
    def on_users_cell(self, *, direct: bool) -> None: ...
    def on_activity(self) -> None: ...
    def on_iopub(self, message: Message) -> None: ...


@dataclass
class Progress:
    """What the current generation has done."""

    opened: bool = False
    #: By its own status messages, which cover requests that did not pass through us.
    busy: bool = False
    asked_to_shut_down: bool = False
    #: Execution counts of user's cells: the first and last begun, and the last finished.
    first_count: int = 0
    last_count: int = 0
    finished_count: int = 0
    finished_a_cell: bool = False
    active_at: float = 0.0


class Relay:
    def __init__(self, events: RelayEvents, language: str) -> None:
        self._events = events
        self.ledger, self.audience, self.answers = Ledger(), ClientSessions(), Replies(language)
        self.progress, self.cell_states = Progress(), CellStates()
        self.sockets: KernelSockets | None = None
        self._open = self._capped = self._one_at_a_time = False
        self.always_one_at_a_time = False
        self._refusal: Refusal | None = None
        self._reply_timers: dict[Request, asyncio.TimerHandle] = {}
        self._unheeded = Unheeded(
            self.ledger, lambda: self.send_own("shell", "kernel_info_request", {}), self._is_free
        )
        self._handshake: dict[str, asyncio.Event] = {}
        self._own_session = f"kernel-recovery-{self.answers.session}"
        #: The client that spoke last, and the one that the kernel has prompted for input.
        self._last_speaker: str | None = None
        self._prompted: set[str | None] = set()

    @property
    def busy(self) -> bool:
        return self.ledger.cells_sent or self.progress.busy

    def idle_for(self, seconds: float) -> bool:
        quiet = time.monotonic() - self.progress.active_at >= seconds
        return quiet and not self.busy and self.ledger.is_at_rest

    def was_in_cell(self, proof: Proof | None) -> bool:
        if proof is None:
            return self.busy
        cells = (request for request in self.ledger if request.is_cell)
        return self.progress.busy or any(proof(c.sent.msg_id)[0] is Mark.STARTED for c in cells)

    # From clients

    def attach(self, session_id: str, sink: Sink, admits: Filter | None = None) -> Client:
        client = self.audience.join(session_id)
        client.attach(sink, admits)
        return client

    def detach(self, client: Client, sink: Sink, *, may_return: bool) -> None:
        if client.sink is sink:
            owed = {request.client for request in self.ledger}
            self.audience.leave(client, may_return=may_return, owed_replies=owed)

    def resume(self, client: Client, last_seen: str | None, unanswered: list[Message]) -> None:
        """`unanswered` is what the client sent on connections that have since been lost."""
        held = client.held_messages()
        known = {m.parent.get("msg_id") for m in held if m.msg_type.endswith("_reply")}
        known |= {request.message.msg_id for request in self.ledger}
        # Only if we hold all that came after what it saw is a missing reply proof of anything.
        never_arrived = any(message.msg_id == last_seen for message in held)
        client.has_ui = True
        client.resume(last_seen)
        client.disowned = {message.msg_id for message in unanswered} - known
        for request in (Request(m, client.id) for m in unanswered if m.msg_id in client.disowned):
            fate = explain.NOT_RUN if never_arrived else explain.MAY_HAVE_RUN
            text = f"The connection was lost, and the server has no answer to this. {fate}"
            for answer in self.answers.error(request, "ConnectionLost", text, {}):
                self.audience.tell(client.id, answer)

    def submit(self, client: Client, message: Message) -> None:
        if message.channel not in _CHANNELS or message.msg_id in client.disowned:
            return
        if message.channel == "stdin":
            # A late answer to a dead kernel's prompt must not answer the next one.
            if self.sockets and self._prompted:
                self._prompted.discard(client.id)
                self.sockets.send(message)
            return
        self._last_speaker = client.id
        request = Request(message, client.id)
        if message.is_users_cell:
            self._events.on_users_cell(direct=False)
        if self._refusal:
            self._send(request, self.answers.refuse(request, self._refusal))
        elif not self._open and message.msg_type == "interrupt_request":
            self.abort_waiting()
            self._send(request, self.answers.reply(request, {"status": "ok"}))
        elif self._capped and sum(not r.handed_over for r in self.ledger.waiting) >= MOST_HELD:
            text = f"The kernel is recovering, and {MOST_HELD} requests already wait for it."
            self._send(request, self.answers.refuse(request, Refusal("KernelRecovering", text)))
        else:
            self.ledger.waiting.append(request)
            self._release()

    # From the supervisor

    def begin_generation(self) -> None:
        self.progress = Progress()

    def connect(self, sockets: KernelSockets) -> None:
        self.sockets = sockets

    async def drain(self) -> None:
        if self.sockets:
            await self.sockets.drain()

    def disconnect(self) -> None:
        if self.sockets:
            self.sockets.close()
        self.sockets, self._prompted = None, set()
        self._unheeded.reset()

    async def shake_hands(self) -> None:
        """Return once shell, iopub and stdin all work. A subscription takes a moment to start."""
        self._handshake = done = {"shell": asyncio.Event(), "iopub": asyncio.Event()}
        sockets, wait = self.sockets, 0.02
        assert sockets
        self.send_own("shell", "kernel_info_request", {})
        await done["shell"].wait()
        while not await happens(done["iopub"], wait):
            self.send_own("shell", "kernel_info_request", {})
            wait = min(1, wait * 2)
        deadline = time.monotonic() + 0.5
        while not sockets.connected and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    def send_own(self, channel: str, msg_type: str, content: Json) -> None:
        """No client sees the answer."""
        if self.sockets:
            self.sockets.send(Message.make(channel, msg_type, content, session=self._own_session))

    def hold(self, *, capped: bool) -> None:
        self._open, self._refusal = False, None
        self._capped |= capped

    def open(self, *, one_at_a_time: bool) -> None:
        self._open, self._capped, self._refusal = True, False, None
        self._one_at_a_time = one_at_a_time or self.always_one_at_a_time
        self.progress.opened, self.progress.active_at = True, time.monotonic()
        self._release()

    def refuse(self, refusal: Refusal) -> None:
        """Answer all that waits, and all that comes, until `hold` or `open`."""
        self._open, self._capped, self._refusal = False, False, refusal
        self.abort_waiting(lambda request: request.handed_over)
        failed = False
        for request in self.ledger.withdraw(lambda request: True):
            if failed and request.is_cell:
                self._send(request, self.answers.aborted(request, refusal.incident_id))
            else:
                self._send(request, self.answers.refuse(request, refusal))
                failed |= request.is_cell and request.stops_on_error

    def abort_waiting(self, which: Callable[[Request], bool] = lambda _: True) -> list[Request]:
        cells = self.ledger.withdraw(lambda request: request.is_cell and which(request))
        for request in cells:
            self._send(request, self.answers.aborted(request))
        return cells

    def note(self, request: Request, text: str) -> None:
        self._send(request, [self.answers.stderr(request, text)])

    def broadcast_status(self, state: str) -> None:
        for client in self.audience:
            self.audience.tell(client.id, self.answers.status(state))

    def announce_restart(self) -> None:
        waiting = {request.client for request in self.ledger.waiting}
        for client in self.audience:
            # One that is away may have new cells by the time that it hears of this.
            quietly = client.id in waiting or not client.in_touch
            # JupyterLab 4.2 knows no quiet way, and our extension hears of it through health.
            if not (quietly and client.has_ui):
                self.audience.tell(client.id, self.answers.restarting(quietly=quietly))

    def settle(self, proof: Proof | None, queued_cells: str, *, only_sent: bool) -> Settlement:
        if not self.progress.finished_a_cell and any(r.handed_over for r in self.ledger):
            queued_cells = "abort"
        settlement = self.ledger.settle(proof, queued_cells, only_sent=only_sent)
        for request, _ in settlement.finished:
            self._count_finished(request)
        for request in settlement.running:
            self.progress.last_count = max(self.progress.last_count, request.count or 0)
        return settlement

    def answer(self, settlement: Settlement, ending: Incident | str) -> None:
        """Give each request its reply. `ending` is the incident, or words for an asked-for end."""
        for request, messages in self.answers.settle(settlement, ending):
            self._send(request, messages)
        for request in (*settlement.running, *settlement.may_have_run):
            if request.awaits_input:
                self.audience.tell(request.client, self.answers.shutdown_reply())

    # From the kernel

    def on_message(self, message: Message) -> None:
        self.answers.session = str(message.header.get("session", ""))
        if message.parent.get("session") == self._own_session:
            if message.msg_type == "kernel_info_reply":
                self.answers.kernel_info = {"status": "ok", **message.content}
                if self._unheeded.on_own_reply():
                    self._release()
                    self._activity()
            if event := self._handshake.get(message.channel):
                event.set()
            return
        request, message = self.ledger.find(message.parent), reveal(message)
        if request and request.is_cell and not request.replied:
            self._before_cell_message(request, message)
        if message.channel == "iopub":
            self._on_iopub(message, request)
        elif message.channel == "stdin":
            self._prompted.add(owner := request.client if request else self._last_speaker)
            self.audience.deliver(message, owner)
        else:
            self._on_reply(message, request)

    def _before_cell_message(self, request: Request, message: Message) -> None:
        request.awaits_input |= message.channel == "stdin"
        if message.msg_type not in ("status", "execute_input"):
            aborted = message.channel == "shell" and message.content.get("status") == "aborted"
            if not aborted:
                self._give_notices(request)

    def _give_notices(self, request: Request) -> None:
        if request.message.is_users_cell and (notices := self.audience.take_notices(request)):
            notice = self.answers.stderr(request, "\n".join(notices), kind="notice")
            self.audience.tell(request.client, notice)

    def _on_iopub(self, message: Message, request: Request | None) -> None:
        progress, state = self.progress, message.state
        parent_type = message.parent.get("msg_type")
        if parent_type == "shutdown_request":
            progress.asked_to_shut_down = True
        elif message.msg_type == "iopub_welcome" or (state and not progress.opened):
            return
        self._events.on_iopub(message)
        self.audience.deliver(message, request.client if request else None)
        if message.msg_type == "execute_input":
            self._on_execute_input(message, request)
        elif state and request:
            self._on_status(state, request)
        elif state and parent_type == "execute_request":
            self.ledger.note_used(str(message.parent.get("msg_id")))
            progress.busy = state == "busy"
            self._activity()

    def _on_execute_input(self, message: Message, request: Request | None) -> None:
        count = message.content.get("execution_count")
        if request is None:
            self._events.on_users_cell(direct=True)
        elif isinstance(count, int):
            request.count, request.started = count, True
            if request.message.is_users_cell:
                self.progress.first_count = self.progress.first_count or count
                self.progress.last_count = count
                self._give_notices(request)

    def _on_status(self, state: str, request: Request) -> None:
        if state == "busy":
            overtakes = request.is_cell and request is not self.ledger.current_cell
            request.started, request.ignored = True, False
            if overtakes:
                self._activity()
        elif state == "idle":
            self.ledger.saw_idle(request)
            if request.is_cell and not request.replied:
                loop = asyncio.get_running_loop()
                self._reply_timers[request] = loop.call_later(_REPLY_WAIT, self._no_reply, request)

    def _no_reply(self, request: Request) -> None:
        """ipykernel loses the reply to a cell that is interrupted between two of its own steps."""
        self._reply_timers.pop(request, None)
        if self.ledger.find(request.sent.header) is request and not request.replied:
            text = "The kernel ended this cell without a reply. It may have been interrupted."
            *outputs, reply = self.answers.error(request, "NoReply", text, {})
            self._send(request, outputs)
            self._on_reply(reply, request)
            self.ledger.keep_in_mind(request)

    def _on_reply(self, message: Message, request: Request | None) -> None:
        if request and request.replied and request.idle:
            return
        self.audience.deliver(message, request.client if request else self._last_speaker)
        if request is None or request.replied:
            return
        self.ledger.saw_reply(request)
        if timer := self._reply_timers.pop(request, None):
            timer.cancel()
        if message.msg_type == "shutdown_reply":
            self.progress.asked_to_shut_down = True
        if request.is_cell:
            status, count = message.content.get("status"), message.content.get("execution_count")
            if status != "aborted":
                request.count = count if isinstance(count, int) else request.count
                self._count_finished(request)
            failed = status not in ("ok", "aborted") and request.stops_on_error
            if failed and self._one_at_a_time and self.progress.opened:
                self.abort_waiting(lambda other: other.lane == request.lane)
            self._release()
            self._activity()

    def _count_finished(self, request: Request) -> None:
        progress = self.progress
        progress.finished_a_cell |= not request.message.content.get("silent")
        if request.message.is_users_cell and request.count:
            progress.first_count = progress.first_count or request.count
            self.cell_states.finished(request.ref.cell_id, request.count)
            progress.finished_count = max(progress.finished_count, request.count)
            progress.last_count = max(progress.last_count, request.count)

    def _release(self) -> None:
        if self._open and self.sockets and self.ledger.waiting:
            for request in self.ledger.release(one_at_a_time=self._one_at_a_time):
                self.sockets.send(request.sent)
                self._unheeded.on_request()
                if request.is_cell:
                    self._activity()

    def _is_free(self) -> bool:
        cell = self.ledger.current_cell
        return not (self.progress.busy or (cell and cell.started))

    def _activity(self) -> None:
        self.progress.active_at = time.monotonic()
        self._events.on_activity()

    def _send(self, request: Request, messages: list[Message]) -> None:
        for message in messages:
            self.audience.deliver(message, request.client)
