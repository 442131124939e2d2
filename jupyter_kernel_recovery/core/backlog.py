"""Messages that wait for a client. Past a bound, the middle of the output is dropped."""

import json
from collections import deque
from dataclasses import dataclass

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


@dataclass
class _Gap:
    parent: Json
    session: str
    own: bool
    dropped: int = 0

    def entry(self) -> Entry:
        text = f"\n[{format_size(self.dropped)} of output is missing: no client was reading it.]\n"
        return Entry(_stream("stderr", text, self.parent, self.session), self.own, self.own)


class Backlog:
    """A queue in two parts: what is settled (the start, and all that is essential), and the end."""

    def __init__(self) -> None:
        self._settled: deque[Entry | _Gap] = deque()
        self._end: deque[Entry] = deque()
        self._gaps: dict[str | None, _Gap] = {}
        self._start_cost = 0
        self._end_cost = 0

    def __bool__(self) -> bool:
        return bool(self._settled or self._end)

    def append(self, entry: Entry, bound: int) -> None:
        """Queue the entry, keeping at most `bound` bytes of output in all."""
        if entry.cost > bound // 2 and entry.message.msg_type == "stream":
            self._append_excerpts(entry, bound)
            return
        self._end.append(entry)
        self._end_cost += entry.cost
        self._trim(bound // 2)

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

    def _trim(self, room: int) -> None:
        while self._end and self._end_cost > room:
            self._settle(room)

    def _settle(self, room: int) -> None:
        entry = self._end.popleft()
        self._end_cost -= entry.cost
        if entry.essential or (not self._gaps and self._start_cost + entry.cost <= room):
            self._settled.append(entry)
            self._start_cost += entry.cost
        elif entry.message.msg_type != "status":
            self._gap_for(entry).dropped += entry.message.size

    def _gap_for(self, entry: Entry) -> _Gap:
        """Each of the client's own cells has a gap; all other cells share one."""
        message = entry.message
        key = str(message.parent.get("msg_id")) if entry.own else None
        if key not in self._gaps:
            self._gaps[key] = _Gap(message.parent, str(message.header.get("session")), entry.own)
            self._settled.append(self._gaps[key])
        return self._gaps[key]

    def _append_excerpts(self, entry: Entry, bound: int) -> None:
        message = entry.message
        name, first, last = _ends_of_stream(message.parts[3], min(_EXCERPT, bound // 32))
        session = str(message.header.get("session"))
        excerpts = [_stream(name, text, message.parent, session) for text in (first, last)]
        self._end.append(Entry(excerpts[0], False, entry.own))
        self._end_cost += self._end[-1].cost
        while self._end:
            self._settle(bound // 2)
        self._gap_for(entry).dropped += len(message.parts[3]) - len(first) - len(last)
        self._end.append(Entry(excerpts[1], False, entry.own))
        self._end_cost += self._end[-1].cost
        self._trim(bound // 2)


def _stream(name: str, text: str, parent: Json, session: str) -> Message:
    content = {"name": name, "text": text}
    return Message.make("iopub", "stream", content, session=session, parent=parent)


def _ends_of_stream(content: bytes, length: int) -> tuple[str, str, str]:
    """The name, start and end of a stream message, without parsing its huge middle.

    A cut may fall inside an escape, so each is moved until the JSON is whole.
    """
    first = _first_valid([content[: max(0, length - i)] + b'"}' for i in range(7)])
    last = _first_valid([b'{"text":"' + content[len(content) - length + i :] for i in range(7)])
    name = first.get("name") or last.get("name") or "stdout"
    return str(name), str(first.get("text", "")), str(last.get("text", ""))


def _first_valid(candidates: list[bytes]) -> Json:
    for candidate in candidates:
        try:
            return dict(json.loads(candidate.decode(errors="ignore")))
        except (ValueError, TypeError):
            continue
    return {}
