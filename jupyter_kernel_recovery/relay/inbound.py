"""Takes each message of the kernel to its clients, and enters it in the ledger."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from ..core.aliases import reveal
from ..core.cell_states import CellStates
from ..core.ledger import Request
from ..core.message import Message
from ..core.plan.account import Outcome
from ..tasks import now
from . import cells
from .dispatch import Dispatch
from .replies import Replies
from .returns import Returns
from .sessions import ClientSessions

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


class Inbound:
    def __init__(
        self,
        dispatch: Dispatch,
        sessions: ClientSessions,
        states: CellStates,
        replies: Replies,
        returns: Returns,
        tell: RelayCallbacks,
    ) -> None:
        self._dispatch, self._ledger, self._sessions = dispatch, dispatch.ledger, sessions
        self._cells, self._replies, self._returns, self._tell = states, replies, returns, tell
        self._reply_timers: dict[Request, asyncio.TimerHandle] = {}

    def answer_for_kernel(self, sent_id: str, text: str) -> None:
        """The cell has ended. If the kernel's own reply still comes, it is dropped."""
        if (request := self._ledger.sent_cell(sent_id)) is None:
            return
        for message in self._replies.error(request, "NoReply", text, {}):
            if message.channel == "iopub":
                self._tell.on_iopub(message)
                self._dispatch.send(request, [message])
            else:
                self._on_reply(message, request)
        self._ledger.saw_idle(request)
        self._ledger.keep_in_mind(request)

    def on_message(self, message: Message) -> None:
        self._replies.follow_session(message)
        if self._dispatch.connection and self._dispatch.connection.takes(message):
            if message.msg_type == "kernel_info_reply":
                self._replies.remember_info(message)
                if self._dispatch.unheeded.on_own_reply():
                    self._dispatch.release()
                    self._dispatch.activity()
            return
        request, message = self._ledger.find(message.parent), reveal(message)
        if request and request.is_cell and not request.replied:
            self._before_cell_message(request, message)
        if message.channel == "iopub":
            self._on_iopub(message, request)
        elif message.channel == "stdin":
            owner = request.client if request else self._dispatch.last_speaker
            self._dispatch.prompts.ask(message, owner)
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
        progress, state = self._dispatch.progress, message.state
        parent_type = message.parent.get("msg_type")
        if parent_type == "shutdown_request":
            progress.saw_shutdown_request()
        elif message.msg_type == "iopub_welcome" or (state and not progress.opened):
            return
        elif not (self._dispatch.was_ever_open or parent_type):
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
            self._dispatch.activity()
        elif state and parent_type == "comm_msg":
            progress.saw_callback(str(message.parent.get("msg_id")), state)
        if state == "idle" and not (request and request.is_cell):
            self._returns.correct_idle()

    def _on_execute_input(self, message: Message, request: Request | None) -> None:
        count = message.content.get("execution_count")
        is_counted = bool(request and request.message.is_users_cell and isinstance(count, int))
        self._dispatch.progress.saw_begin(count if is_counted else None)
        if request is None:
            self._tell.on_users_cell(True)
        elif isinstance(count, int):
            request.count = count
            self._ledger.saw_start(request)
            self._give_notices(request)

    def _on_status(self, state: str, request: Request) -> None:
        if state == "busy":
            overtakes = request.is_cell and request is not self._ledger.current_cell
            request.ignored = False
            self._ledger.saw_start(request)
            if overtakes:
                self._dispatch.activity()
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
        self._sessions.deliver(message, request.client if request else self._dispatch.last_speaker)
        if request is None or request.replied:
            return
        self._ledger.saw_reply(request)
        if timer := self._reply_timers.pop(request, None):
            timer.cancel()
        if message.msg_type == "shutdown_reply":
            self._dispatch.progress.saw_shutdown_request()
        if request.is_cell:
            status, count = message.content.get("status"), message.content.get("execution_count")
            if status != "aborted":
                self._dispatch.progress.saw_reply(is_ours=message.is_ours)
                request.count = count if isinstance(count, int) else request.count
                self.count_finished(request, cells.outcome_of(message))
            failed = status not in ("ok", "aborted") and request.stops_on_error
            if failed and self._dispatch.one_at_a_time and self._dispatch.progress.opened:
                self._dispatch.abort_waiting(lambda other: other.lane == request.lane)
            self._dispatch.release()
            self._dispatch.activity()

    def count_finished(self, request: Request, outcome: Outcome) -> None:
        self._dispatch.progress.saw_finish(request)
        if request.message.is_users_cell and request.count:
            self._cells.finished(cells.run_of(request, outcome), cells.replay_of(request))
