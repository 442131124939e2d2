"""One client's messages, to and from a gateway that supervises the kernel.

Frames go through as they are, under the client's own session id, so the far relay deals with the
client itself. Only a loss between the two servers is mended here, in the client's name.
"""

import asyncio
import json
from collections.abc import Callable
from urllib.parse import quote

from ...core.ledger import Request, Settlement
from ...core.message import Message
from ...relay.replies import Refusal, Replies
from ...relay.returns import FOLLOW, PING
from ...tasks import happens
from .. import framing
from ..bodies import Header, Resume
from ..framing import Frame
from .far import Answer, Unreachable
from .kept_socket import KeptSocket, Reach
from .unanswered import Unanswered

#: More than the far relay sends before it waits to be acknowledged.
_MOST_SEEN = 10_000
#: Seconds for which a client's report waits for the socket. A page gives it five.
_REPORT_WAIT = 3.0


def client_route(kernel_id: str, session_id: str) -> str | None:
    """None for an id that a proxy before the gateway could take for another path."""
    if session_id.strip(".") and not {"/", "\\"} & set(session_id):
        return f"kernels/{kernel_id}/clients/{quote(session_id, safe='')}"
    return None


class Passage:
    def __init__(
        self, reach: Reach, kernel_id: str, session_id: str, write: Callable[[Frame], None]
    ) -> None:
        self._far, self._write, self.session_id = reach.far, write, session_id
        self._route = client_route(kernel_id, session_id)
        self._unanswered, self._replies = Unanswered(), Replies("")
        self._unsent: list[tuple[Message, Frame]] = []
        self._is_ready = asyncio.Event()
        #: The ids of the last messages. A new socket begins with those not yet acknowledged.
        self._seen: dict[str, None] = {}
        self._may_repeat = False
        #: What the client last said of itself, and whether the gateway has yet to hear it.
        self._report: Resume | None = None
        self._is_report_due = False
        self._ending: str | None = None
        self._socket = KeptSocket(reach, reach.far.channels_path(kernel_id, session_id), self)

    @property
    def doubt(self) -> str | None:
        return self._socket.doubt

    def submit(self, frame: Frame) -> None:
        message = framing.parse(frame)
        if self._is_ready.is_set() and self._socket.is_open:
            self._send(message, frame)
        elif self._ending:
            refusal = Refusal("KernelStopped", self._ending)
            if message.msg_type.endswith("_request"):
                self._tell(self._replies.refuse(Request(message, ""), refusal))
        elif message.msg_type != PING:
            self._unsent.append((message, frame))

    async def report(self, report: Resume) -> Answer:
        """Raises Unreachable. The gateway then hears it once the socket is open."""
        assert self._route
        await happens(self._is_ready, _REPORT_WAIT)
        self._report, self._is_report_due = report, True
        for header in (h for h in report.unanswered if not self._unanswered.knows(h.msg_id)):
            self._expect(header.msg_id, header.msg_type)
        if not self._is_ready.is_set():
            raise Unreachable(self.doubt or "The gateway has not answered yet.")
        answer = await self._far.ours("PUT", self._route, report)
        self._is_report_due = False
        return answer

    def end(self, words: str) -> None:
        """The kernel is gone. A gateway that is still connected gives the answers itself."""
        self._ending = words
        if not self._socket.is_open:
            self._answer_all(words)

    def close(self) -> None:
        self._socket.close()

    # The socket's listener

    async def before_opening(self) -> None:
        """Until its first report, the far relay forgets each reply once it has sent it."""
        if self._may_repeat and not self._report and any(self._unanswered):
            await self._resume()

    async def on_open(self) -> None:
        if self._is_report_due or (self._may_repeat and (self._report or any(self._unanswered))):
            await self._resume()
        self._is_ready.set()
        unsent, self._unsent = self._unsent, []
        for message, frame in unsent:
            self._send(message, frame)

    def on_frame(self, frame: Frame) -> None:
        message = framing.parse(frame)
        if self._may_repeat and message.msg_id in self._seen:
            return
        self._may_repeat &= not self._is_ready.is_set()
        self._seen[message.msg_id] = None
        if len(self._seen) > _MOST_SEEN:
            del self._seen[next(iter(self._seen))]
        self._replies.follow_session(message)
        if self._unanswered.passes(message):
            self._write(frame)

    def on_lost(self) -> None:
        self._is_ready.clear()
        self._may_repeat = True
        if self._ending:
            self._answer_all(self._ending)

    async def _resume(self) -> None:
        said = self._report or Resume()
        owed = (r.message for r in self._unanswered if r.lane[0] == "shell" and not r.replied)
        report = Resume(
            next(reversed(self._seen), said.last_seen),
            tuple(Header(message.msg_id, message.msg_type) for message in owed),
            said.notebook,
        )
        if self._route:
            await self._far.ours("PUT", self._route, report)
        self._is_report_due = False

    def _send(self, message: Message, frame: Frame) -> None:
        if message.msg_type == FOLLOW:
            self._expect(message.msg_id, "execute_request")
        self._unanswered.note_sent(message)
        self._socket.send(frame)

    def _expect(self, msg_id: str, msg_type: str) -> None:
        """A request that was sent on an earlier connection, or by another page."""
        header = {"msg_id": msg_id, "msg_type": msg_type, "session": self.session_id}
        self._unanswered.note_sent(Message("shell", [json.dumps(header).encode(), *[b"{}"] * 3]))

    def _answer_all(self, words: str) -> None:
        self._socket.close()
        settlement = Settlement()
        for request in self._unanswered:
            self._unanswered.close(request)
            if request.replied:
                settlement.need_idle.append(request)
            elif not request.is_cell:
                settlement.others.append(request)
            else:
                (settlement.running if request.started else settlement.may_have_run).append(request)
        unsent, self._unsent = self._unsent, []
        for request in (Request(m, "") for m, _ in unsent if m.msg_type.endswith("_request")):
            (settlement.not_run if request.is_cell else settlement.others).append(request)
        for _, messages in self._replies.settle(settlement, words):
            self._tell(messages)

    def _tell(self, messages: list[Message]) -> None:
        for message in messages:
            self._write(framing.serialize(message))
