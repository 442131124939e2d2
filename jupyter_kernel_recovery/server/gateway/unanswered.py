"""The requests that were sent to the gateway on one session, and are not yet over."""

from collections.abc import Iterator

from ...core.ledger import Request
from ...core.message import Message
from ..bodies import MOST_UNANSWERED

MAIN_LANE = ("shell", "")


class Unanswered:
    def __init__(self) -> None:
        self._open: dict[str, Request] = {}
        #: Those that are over, and whether it was we who answered each.
        self._closed: dict[str, bool] = {}

    def __iter__(self) -> Iterator[Request]:
        """In the order in which they were sent."""
        return iter(list(self._open.values()))

    def find(self, answer: Message) -> Request | None:
        return self._open.get(str(answer.parent.get("msg_id")))

    def knows(self, msg_id: str) -> bool:
        return msg_id in self._open or msg_id in self._closed

    def note_sent(self, message: Message) -> None:
        if message.msg_type.endswith("_request") and message.msg_id:
            self._closed.pop(message.msg_id, None)
            self._open[message.msg_id] = Request(message, "")
            _trim(self._open)

    def passes(self, message: Message) -> bool:
        """Enters a message from the gateway. False if it would answer a request again."""
        if request := self.find(message):
            request.started = True
            request.idle |= message.state == "idle"
            request.replied |= message.channel == request.message.channel
            if isinstance(count := message.content.get("execution_count"), int):
                request.count = count
            # Some kernels send no status for the control channel.
            if request.replied and (request.idle or message.channel == "control"):
                self.close(request, by_us=False)
        is_late = self._closed.get(str(message.parent.get("msg_id")))
        return not (is_late and (message.channel != "iopub" or message.state))

    def close(self, request: Request, *, by_us: bool = True) -> None:
        self._open.pop(request.message.msg_id, None)
        self._closed[request.message.msg_id] = by_us
        _trim(self._closed)


def _trim(items: dict[str, Request] | dict[str, bool]) -> None:
    """A kernel never answers a request that it does not know."""
    if len(items) > MOST_UNANSWERED:
        del items[next(iter(items))]
