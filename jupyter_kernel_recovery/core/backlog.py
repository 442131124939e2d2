"""Messages that wait for a client. Past a bound, the middle of the output is dropped."""

from collections import deque
from dataclasses import dataclass

from .excerpts import ends_of_stream
from .message import Json, Message
from .sizes import KiB, format_size

#: What a queued message costs beyond its frames.
_OVERHEAD = 2 * KiB
_EXCERPT = 32 * KiB


@dataclass(frozen=True)
class Entry:
    message: Message
    #: A reply, status, error or prompt of this client's own request. Never dropped.
    essential: bool
    #: It answers a request of this client.
    own: bool = False

    @property
    def cost(self) -> int:
        return 0 if self.essential else self.message.size + _OVERHEAD


@dataclass(frozen=True)
class Bound:
    #: Bytes of output that are kept in all.
    size: int
    #: The client has only stopped reading. Its widgets could not tell what they had missed.
    is_connected: bool


@dataclass
class _Gap:
    parent: Json
    session: str
    own: bool
    dropped: int = 0
    spans_cells: bool = False
    has_comms: bool = False
    was_away: bool = False

    def add(self, message: Message, size: int, bound: Bound) -> None:
        self.dropped += size
        self.spans_cells |= message.parent.get("msg_id") != self.parent.get("msg_id")
        self.has_comms |= _is_comm(message)
        self.was_away |= not bound.is_connected

    def entry(self) -> Entry:
        where = ", here and in other cells" if self.spans_cells else ""
        why = "was disconnected before it had read it" if self.was_away else "had stopped reading"
        widgets = " Widgets may be out of date." if self.has_comms else ""
        missing = f"{format_size(self.dropped)} of output is missing{where}"
        text = f"\n[{missing}: this client {why}.{widgets}]\n"
        return Entry(_stream("stderr", text, self.parent, self.session), self.own, self.own)


class Backlog:
    """A queue in two parts: what is settled (the start, and all that is essential), and the end."""

    def __init__(self) -> None:
        self._settled: deque[Entry | _Gap] = deque()
        self._end: deque[Entry] = deque()
        self._gaps: dict[str | None, _Gap] = {}
        self._start_cost = 0
        self._end_cost = 0
        #: The msg_ids of the client's own cells that have lost output here.
        self.cut: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._settled or self._end)

    @property
    def cost(self) -> int:
        return self._start_cost + self._end_cost

    def append(self, entry: Entry, bound: Bound | None) -> None:
        if bound and entry.cost > bound.size // 2 and entry.message.msg_type == "stream":
            self._append_excerpts(entry, bound)
            return
        self._end.append(entry)
        self._end_cost += entry.cost
        if bound:
            self._trim(bound)

    def pop(self) -> Entry:
        if not self._settled:
            entry = self._end.popleft()
            self._end_cost -= entry.cost
            return entry
        item = self._settled.popleft()
        if isinstance(item, _Gap):
            self._gaps = {key: gap for key, gap in self._gaps.items() if gap is not item}
            return item.entry()
        self._start_cost -= item.cost
        return item

    def _trim(self, bound: Bound) -> None:
        while self._end and self._end_cost > bound.size // 2:
            self._settle(bound)

    def _settle(self, bound: Bound) -> None:
        entry = self._end.popleft()
        self._end_cost -= entry.cost
        fits = not self._gaps and self._start_cost + entry.cost <= bound.size // 2
        if fits or entry.essential or (bound.is_connected and _is_comm(entry.message)):
            self._settled.append(entry)
            self._start_cost += entry.cost
        elif entry.message.msg_type != "status":
            self._gap_for(entry).add(entry.message, entry.message.size, bound)

    def _gap_for(self, entry: Entry) -> _Gap:
        """Each of the client's own cells has a gap; all other cells share one."""
        message = entry.message
        key = str(message.parent.get("msg_id")) if entry.own else None
        if key:
            self.cut.add(key)
        if key not in self._gaps:
            self._gaps[key] = _Gap(message.parent, str(message.header.get("session")), entry.own)
            self._settled.append(self._gaps[key])
        return self._gaps[key]

    def _append_excerpts(self, entry: Entry, bound: Bound) -> None:
        message = entry.message
        name, first, last = ends_of_stream(message.parts[3], min(_EXCERPT, bound.size // 32))
        session = str(message.header.get("session"))
        excerpts = [_stream(name, text, message.parent, session) for text in (first, last)]
        self._end.append(Entry(excerpts[0], False, entry.own))
        self._end_cost += self._end[-1].cost
        while self._end:
            self._settle(bound)
        self._gap_for(entry).add(message, len(message.parts[3]) - len(first) - len(last), bound)
        self._end.append(Entry(excerpts[1], False, entry.own))
        self._end_cost += self._end[-1].cost
        self._trim(bound)


def _is_comm(message: Message) -> bool:
    return message.msg_type.startswith("comm_")


def _stream(name: str, text: str, parent: Json, session: str) -> Message:
    content = {"name": name, "text": text}
    return Message.make("iopub", "stream", content, session=session, parent=parent)
