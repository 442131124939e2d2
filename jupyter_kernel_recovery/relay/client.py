"""One client session. It outlives its connections, and knows what each has really received."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Protocol

from ..core.backlog import Backlog, Bound, Entry
from ..core.message import Message
from ..core.sizes import GiB, KiB, MiB
from ..tasks import now

#: Output kept for a client that is away, and for one that has stopped reading. One that reads,
#: however slowly, loses nothing.
AWAY, STALLED = Bound(8 * MiB, is_connected=False), Bound(64 * MiB, is_connected=True)
#: A client has stopped reading after this many ticks with no sign; sooner if it is far behind.
#: They are counted, not timed, because a server that is busy cannot have seen a sign.
_TICK, _PATIENCE, _SHORT_PATIENCE, _FAR_BEHIND = 1.0, 25, 5, GiB
#: What may be written and not yet acknowledged.
_WINDOW = 16 * MiB
#: Acknowledged messages kept for a client that can say what it last saw.
_HISTORY = 2 * MiB
#: Seconds to wait for it to say so. A page always does, however slow its network.
_RESUME_WAIT, _PAGE_WAIT = 2.0, 8.0
#: Bytes a second on the slowest connection that is not taken for a silent one.
_SLOWEST = 32 * KiB
#: Seconds for which a part of a large message shows that the rest is coming.
_UPLOAD_PAUSE = 5.0


class Sink(Protocol):
    """A connection."""

    def write(self, message: Message, number: int) -> bool:
        """Send it. True if `number` will be acknowledged once it has arrived, False if it has."""


#: Asked as each message comes from the kernel, and not again if it has to wait.
Filter = Callable[[Message], bool]


def _cost(entry: Entry) -> int:
    return entry.message.size + 2048


class Client:
    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.sink: Sink | None = None
        #: It runs our Lab extension, which shows warnings itself and reports what it last saw.
        self.has_ui = False
        #: As a page has reported it: its notebook's session, or "" if it takes up no cells.
        self.notebook: str | None = None
        #: No page can take up the cells of a client inside the server, so none is kept for that.
        self.has_transcripts = True
        #: What its next cell is to be told, by kind.
        self.notices: dict[str, str] = {}
        #: Requests that we have told it never arrived. They must not run if they still do.
        self.disowned: set[str] = set()
        self._backlog = Backlog()
        self._unacknowledged: deque[tuple[int, Entry]] = deque()
        self._history: deque[Entry] = deque()
        self._in_flight = self._history_cost = self._number = self._ticks = 0
        self._acknowledged_at = self._uploaded_at = -_UPLOAD_PAUSE
        self._admits: Filter | None = None
        self._bound: Bound | None = AWAY
        self._ticker: asyncio.TimerHandle | None = None
        self._pause: asyncio.TimerHandle | None = None

    @property
    def in_touch(self) -> bool:
        """What is sent now goes straight out, behind nothing that it has missed."""
        return self.sink is not None and self._pause is None and not self._backlog

    @property
    def is_crossing(self) -> bool:
        """A large message may be on its way, behind which all others wait."""
        next_two = itertools.islice(self._unacknowledged, 2)
        size = sum(entry.message.size for _, entry in next_two)
        is_sending = now() - self._uploaded_at < _UPLOAD_PAUSE
        return is_sending or now() - self._acknowledged_at < size / _SLOWEST

    def attach(self, sink: Sink, admits: Filter | None = None) -> None:
        self.detach()
        self.sink, self._admits = sink, admits
        self.saw_reading(sink)
        if self.has_ui:
            wait = _RESUME_WAIT if self.notebook is None else _PAGE_WAIT
            self._pause = asyncio.get_running_loop().call_later(wait, self.resume, None)
        self._flush()

    def detach(self) -> None:
        self.sink, self._admits, self._bound = None, None, AWAY
        self._unpause()
        if self._ticker:
            self._ticker.cancel()
            self._ticker = None
        self._send_again([entry for _, entry in self._unacknowledged])
        self._unacknowledged.clear()
        self._in_flight = 0

    def set_notice(self, kind: str, text: str | None) -> None:
        if text is None:
            self.notices.pop(kind, None)
        else:
            self.notices[kind] = text

    def take_notices(self) -> dict[str, str]:
        notices, self.notices = self.notices, {}
        return notices

    def report_back(self, last_seen: str | None, lost: set[str]) -> None:
        """Only our Lab extension does this. `lost` has the ids of requests that never arrived."""
        self.has_ui, self.disowned = True, lost
        self.resume(last_seen)

    def resume(self, last_seen: str | None) -> None:
        """Go on from just after the message that the client says it saw last."""
        if self._pause and last_seen:
            entries = [*self._history, *self._take_backlog()]
            ids = [entry.message.msg_id for entry in entries]
            seen = ids.index(last_seen) + 1 if last_seen in ids else len(self._history)
            self._history = deque(entries[:seen])
            self._history_cost = sum(map(_cost, self._history))
            self._send_again(entries[seen:])
        self._unpause()
        self._flush()

    def take_cut(self) -> set[str]:
        """The msg_ids of its cells whose output has had a gap made in it."""
        cut, self._backlog.cut = self._backlog.cut, set()
        return cut

    def held_messages(self) -> list[Message]:
        waiting = self._take_backlog()
        self._send_again(waiting)
        entries = (*self._history, *(entry for _, entry in self._unacknowledged), *waiting)
        return [entry.message for entry in entries]

    def send(self, entry: Entry) -> None:
        if self._admits and not self._admits(entry.message):
            return
        if self.in_touch and self._in_flight < _WINDOW:
            self._write(entry)
        else:
            self._backlog.append(entry, self._bound)
            self._keep_ticking()

    def saw_reading(self, sink: Sink) -> None:
        """One message may take minutes to cross, so each byte that the connection takes counts."""
        if sink is self.sink:
            self._ticks, self._bound = 0, None

    def saw_upload(self) -> None:
        self._uploaded_at = now()

    def acknowledge(self, sink: Sink, number: int) -> None:
        if sink is not self.sink:
            return
        self._acknowledged_at = now()
        self.saw_reading(sink)
        while self._unacknowledged and self._unacknowledged[0][0] <= number:
            _, entry = self._unacknowledged.popleft()
            self._in_flight -= _cost(entry)
            if self.has_ui:
                self._history.append(entry)
                self._history_cost += _cost(entry)
        while self._history_cost > _HISTORY:
            self._history_cost -= _cost(self._history.popleft())
        self._flush()

    def _flush(self) -> None:
        while self.sink and self._pause is None and self._backlog and self._in_flight < _WINDOW:
            self._write(self._backlog.pop())
        self._keep_ticking()

    def _write(self, entry: Entry) -> None:
        assert self.sink
        self._number += 1
        if not self._unacknowledged:
            self._acknowledged_at = now()
        self._unacknowledged.append((self._number, entry))
        self._in_flight += _cost(entry)
        if not self.sink.write(entry.message, self._number):
            self._unacknowledged.pop()
            self._in_flight -= _cost(entry)

    def _keep_ticking(self) -> None:
        if self._ticker is None and self._backlog and self._bound is None:
            self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticker, self._ticks = None, self._ticks + 1
        if self._ticks > (_SHORT_PATIENCE if self._backlog.cost > _FAR_BEHIND else _PATIENCE):
            self._bound = STALLED
            self._send_again([])
        self._keep_ticking()

    def _take_backlog(self) -> list[Entry]:
        entries = []
        while self._backlog:
            entries.append(self._backlog.pop())
        return entries

    def _send_again(self, entries: list[Entry]) -> None:
        for entry in (*entries, *self._take_backlog()):
            self._backlog.append(entry, self._bound)

    def _unpause(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None
