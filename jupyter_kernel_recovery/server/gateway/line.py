"""The relay's transport to a kernel behind a gateway that does not supervise it.

Such a gateway says `restarting` when a kernel dies, but only to those connected. So after each gap
the line makes a *check*: it asks for the kernel's info. The answer shows whether the process is the
same, and that every earlier request has been dealt with.
"""

import asyncio
import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ...core import explain
from ...core.ledger import Request
from ...core.message import Message
from ...relay.replies import Replies
from ...tasks import happens
from .. import framing
from ..framing import Frame
from .kept_socket import KeptSocket, Reach
from .unanswered import MAIN_LANE, Unanswered

#: Seconds between the questions of one check: at first, and at most.
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 30.0
#: A replacement may have other ports, which the gateway uses only for a new socket.
_NEW_SOCKET_AFTER = 8.0
_LOST = "The connection to the gateway was lost, and the answer to this with it."


@dataclass(frozen=True)
class End:
    """Of one of the kernel's processes."""

    #: By `restarting`. Otherwise another process has been found in its place.
    was_announced: bool
    #: The kernel had been sent a shutdown_request.
    was_asked: bool
    #: The ids of requests that it never got, and that the next one gets.
    passed_on: frozenset[str]


class Owner(Protocol):
    def on_end(self, end: End) -> None:
        """It answers what was open, and says with `go_on_with` what it has not."""

    def on_ready(self) -> None: ...

    def on_given_up(self) -> None: ...

    def on_change(self) -> None: ...


@dataclass
class _Check:
    #: What was open before it.
    earlier: list[Request]
    #: By the id of a question: the sessions in the headers of its reply and its idle.
    answers: dict[str, list[str]] = field(default_factory=dict)
    has_reply: asyncio.Event = field(default_factory=asyncio.Event)


class Line:
    connected, has_heartbeat = True, False

    def __init__(self, reach: Reach, kernel_id: str, replies: Replies, owner: Owner) -> None:
        self._reach, self._replies, self._owner = reach, replies, owner
        #: The gateway keeps messages for a session that is away.
        self._session = f"kernel-recovery-{uuid.uuid4().hex}"
        self._path = reach.far.channels_path(kernel_id, self._session)
        self._asker = uuid.uuid4().hex
        self._socket: KeptSocket | None = None
        self._deliver: Callable[[Message], None] = lambda _: None
        self._unanswered = Unanswered()
        self._unsent: list[Message] = []
        self._already_sent: set[str] = set()
        self._check: _Check | None = None
        self._asking: asyncio.Task[None] | None = None
        #: The session in the process's headers. None until a check, or if it tells none apart.
        self._identity: str | None = None
        self._is_starting, self._is_continuous = True, False
        #: An end that is known of, while it is not known which process has the last cell.
        self._pending: End | None = None
        self.saw_shutdown_request = False

    @property
    def doubt(self) -> str | None:
        return self._socket.doubt if self._socket else None

    @property
    def is_open(self) -> bool:
        return bool(self._socket and self._socket.is_open)

    @property
    def has_ended(self) -> bool:
        return self._pending is not None

    @property
    def is_needed(self) -> bool:
        """Even with no client."""
        has_cell = any(request.is_cell for request in self._unanswered)
        return bool(has_cell or self._unsent or self._is_new_process or self.saw_shutdown_request)

    def has_kept_back(self, msg_id: str) -> bool:
        return any(message.msg_id == msg_id for message in self._unsent)

    def open(self) -> None:
        self._socket = self._socket or KeptSocket(self._reach, self._path, self)

    def rest(self) -> None:
        """A gateway culls no kernel that has a connection."""
        if self._socket:
            self._socket.close()
            self._socket = None
            self.on_lost()

    def note_restart(self) -> None:
        """The gateway has replaced the process, as we asked."""
        self.open()
        self.saw_shutdown_request = True
        self._note_end(was_announced=False)

    def go_on_with(self, msg_ids: set[str]) -> None:
        """All other requests have been answered. The relay is about to send these again."""
        self._already_sent = set(msg_ids)
        self._unsent = [message for message in self._unsent if message.msg_id in msg_ids]
        for request in self._unanswered:
            if request.message.msg_id not in msg_ids:
                self._unanswered.close(request)

    # The relay's transport

    def serve(self, deliver: Callable[[Message], None]) -> "Line":
        self._deliver = deliver
        return self

    def send(self, message: Message) -> None:
        if message.msg_id in self._already_sent:
            self._already_sent.discard(message.msg_id)
        elif self._socket and self._socket.is_open:
            self._unanswered.note_sent(message)
            self._socket.send(framing.serialize(message))
        else:
            self._unsent.append(message)
            self.open()

    def beat(self) -> bool:
        return self.doubt is None

    async def drain(self) -> None:
        """The gateway has, before it says `restarting`."""

    def close(self) -> None:
        """The socket outlasts the process."""

    # The socket's listener

    async def before_opening(self) -> None:
        pass

    async def on_open(self) -> None:
        self._begin_check()
        unsent, self._unsent = self._unsent, []
        for message in unsent:
            self.send(message)

    def on_lost(self) -> None:
        self._is_continuous = False
        self._end_check()

    def on_frame(self, frame: Frame) -> None:
        message = framing.parse(frame)
        if message.state == "dead" and not message.parent:
            return self._owner.on_given_up()
        if message.state == "restarting" and not message.parent:
            return self._note_end(was_announced=True)
        if self._is_from_another_process(message):
            self._note_end(was_announced=False)
        request = self._unanswered.find(message)
        if self._pending and request and request.lane == MAIN_LANE and not request.started:
            self._conclude(first_of_next=request)
        is_passed = self._unanswered.passes(message)
        if message.parent.get("session") == self._asker:
            return self._on_answer(message)
        if message.parent.get("msg_type") == "shutdown_request" and not self.saw_shutdown_request:
            self.saw_shutdown_request, self._is_continuous = True, False
            # With no identity to go by, an answer of the old process would pass for the new one's.
            self._begin_check(at_once=bool(self._identity) or self._is_new_process)
        return self._deliver(message) if is_passed else None

    # Ends

    def _is_from_another_process(self, message: Message) -> bool:
        """Asked only while that may be so, since a kernel is free to use several sessions."""
        is_telling = message.state == "busy" or message.msg_type == "kernel_info_reply"
        is_other = self._identity not in (None, message.header.get("session"))
        return is_telling and is_other and not self._is_continuous

    def _note_end(self, *, was_announced: bool) -> None:
        """A cell sent to a dead kernel waits in the gateway, which gives it to the next one."""
        self._identity = None
        self._pending = self._pending or End(was_announced, self.saw_shutdown_request, frozenset())
        self.saw_shutdown_request = False
        if any(r.is_cell and r.lane == MAIN_LANE and not r.started for r in self._unanswered):
            self._begin_check()
            self._owner.on_change()
        else:
            self._conclude(first_of_next=None)

    def _conclude(self, first_of_next: Request | None) -> None:
        assert self._pending
        later = itertools.dropwhile(lambda r: r is not first_of_next, self._unanswered)
        ids = frozenset(message.msg_id for message in (*(r.message for r in later), *self._unsent))
        end, self._pending, self._is_starting = self._pending, None, True
        self._owner.on_end(End(end.was_announced, end.was_asked, ids))
        self._begin_check()

    # Checks

    def _begin_check(self, *, at_once: bool = True) -> None:
        self._end_check()
        if self._socket and self._socket.is_open:
            self._check = check = _Check(list(self._unanswered))
            if at_once:
                self._ask(check)
            self._asking = self._reach.tasks.spawn("checking a kernel", self._ask_again(check))

    def _end_check(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._check = self._asking = None

    def _ask(self, check: _Check) -> None:
        if self._socket and self._socket.is_open:
            question = Message.make("shell", "kernel_info_request", {}, session=self._asker)
            check.answers[question.msg_id] = []
            self.send(question)

    async def _ask_again(self, check: _Check) -> None:
        wait = _FIRST_WAIT
        while True:
            if await happens(check.has_reply, wait):
                # A subscription to iopub takes a moment to start.
                check.has_reply.clear()
                await asyncio.sleep(0.5 if self.saw_shutdown_request else 0.1)
            elif self.saw_shutdown_request:
                pass
            elif any(r.is_cell and r.started for r in self._unanswered) and not self._pending:
                continue
            elif wait >= _NEW_SOCKET_AFTER and self._is_new_process and self._socket:
                return self._socket.renew()
            else:
                wait = min(_LONGEST_WAIT, wait * 2)
            self._ask(check)

    @property
    def _is_new_process(self) -> bool:
        return self._is_starting or self._pending is not None

    def _on_answer(self, message: Message) -> None:
        check = self._check
        sessions = check.answers.get(str(message.parent.get("msg_id"))) if check else None
        if check is None or sessions is None:
            return
        if message.channel == "shell":
            self._replies.remember_info(message)
            check.has_reply.set()
        if message.channel == "shell" or message.state == "idle":
            sessions.append(str(message.header.get("session")))
        if len(sessions) != 2:
            return
        if self._is_new_process or not self.saw_shutdown_request:
            self._finish(check, sessions[0] if sessions[0] == sessions[1] else None)
        elif self._identity is None:
            self._note_end(was_announced=False)

    def _finish(self, check: _Check, identity: str | None) -> None:
        self._end_check()
        # IRkernel puts the asker's session in its headers.
        self._identity = identity if identity != self._asker else None
        self._is_continuous, self.saw_shutdown_request = True, False
        for request in set(check.earlier).intersection(self._unanswered):
            # A subshell's cell does not hold our question up.
            if request.lane == MAIN_LANE or not (request.is_cell and request.started):
                self._answer_lost(request)
        if self._is_starting:
            self._is_starting = False
            self._owner.on_ready()

    def _answer_lost(self, request: Request) -> None:
        self._unanswered.close(request)
        if request.message.header.get("session") == self._asker:
            return
        if request.replied:
            answers = [self._replies.status("idle", request.message.header)]
        elif request.message.msg_type == "kernel_info_request":
            answers = self._replies.info(request)
        else:
            text = f"{_LOST} {explain.MAY_HAVE_RUN}" if request.is_cell else _LOST
            answers = self._replies.error(request, "ConnectionLost", text, {})
        for answer in answers:
            self._deliver(answer)
