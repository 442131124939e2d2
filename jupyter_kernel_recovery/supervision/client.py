"""One client session. It outlives its connections, and knows what each has really received."""

import asyncio
import time
from collections import deque
from typing import Protocol

from ..core.backlog import Backlog, Entry
from ..core.message import Message
from ..core.sizes import MiB

#: Output kept for a client that is away or has stopped reading, and for one that is merely slow.
AWAY, SLOW = 8 * MiB, 64 * MiB
#: A slow client earns more room by reading while it is behind, up to this.
_MOST_CREDIT = 1024 * MiB
#: Seconds without an acknowledgement before a client counts as stalled.
_PATIENCE = 5.0
#: What may be written and not yet acknowledged.
_WINDOW = 16 * MiB
#: Acknowledged messages kept for a client that can say what it last saw.
_HISTORY = 2 * MiB
#: Seconds to wait for it to say so.
_RESUME_WAIT = 2.0


class Sink(Protocol):
    """A connection."""

    def write(self, message: Message, number: int, *, replayed: bool) -> bool:
        """Send it, and acknowledge `number` once it has arrived. False if it was filtered out."""


def _cost(entry: Entry) -> int:
    return entry.message.size + 2048


class Client:
    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.sink: Sink | None = None
        #: It runs our Lab extension, which shows warnings itself and reports what it last saw.
        self.has_ui = False
        #: What its next cell is to be told, by kind.
        self.notices: dict[str, str] = {}
        #: Requests that we have told it never arrived. They must not run if they still do.
        self.disowned: set[str] = set()
        self._backlog = Backlog()
        self._unacknowledged: deque[tuple[int, Entry]] = deque()
        self._history: deque[Entry] = deque()
        self._in_flight = self._history_cost = self._number = self._credit = 0
        self._progress_at = 0.0
        self._replaying = False
        self._pause: asyncio.TimerHandle | None = None

    @property
    def in_touch(self) -> bool:
        """What is sent now goes straight out, behind nothing that it has missed."""
        return self.sink is not None and self._pause is None and not self._backlog

    def attach(self, sink: Sink) -> None:
        self.detach()
        self.sink, self._replaying, self._progress_at = sink, True, time.monotonic()
        if self.has_ui:
            self._pause = asyncio.get_running_loop().call_later(_RESUME_WAIT, self.resume, None)
        self._flush()

    def detach(self) -> None:
        self.sink = None
        self._unpause()
        self._send_again([entry for _, entry in self._unacknowledged])
        self._unacknowledged.clear()
        self._in_flight = 0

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

    def held_messages(self) -> list[Message]:
        waiting = self._take_backlog()
        self._send_again(waiting, SLOW + self._credit)
        entries = (*self._history, *(entry for _, entry in self._unacknowledged), *waiting)
        return [entry.message for entry in entries]

    def send(self, entry: Entry) -> None:
        if self.in_touch and self._in_flight < _WINDOW:
            self._write(entry)
        else:
            reading = self.sink is not None and time.monotonic() - self._progress_at < _PATIENCE
            self._backlog.append(entry, SLOW + self._credit if reading else AWAY)

    def acknowledge(self, sink: Sink, number: int) -> None:
        if sink is not self.sink:
            return
        self._progress_at = time.monotonic()
        while self._unacknowledged and self._unacknowledged[0][0] <= number:
            _, entry = self._unacknowledged.popleft()
            self._in_flight -= _cost(entry)
            self._credit = (
                min(_MOST_CREDIT, self._credit + 64 * _cost(entry)) if self._backlog else 0
            )
            if self.has_ui:
                self._history.append(entry)
                self._history_cost += _cost(entry)
        while self._history_cost > _HISTORY:
            self._history_cost -= _cost(self._history.popleft())
        self._flush()

    def _flush(self) -> None:
        while self.sink and self._pause is None and self._backlog and self._in_flight < _WINDOW:
            self._write(self._backlog.pop())
        if self._pause is None and not self._backlog:
            self._replaying = False

    def _write(self, entry: Entry) -> None:
        assert self.sink
        if not self._unacknowledged:
            self._progress_at = time.monotonic()
        self._number += 1
        self._unacknowledged.append((self._number, entry))
        self._in_flight += _cost(entry)
        if not self.sink.write(entry.message, self._number, replayed=self._replaying):
            self._unacknowledged.pop()
            self._in_flight -= _cost(entry)

    def _take_backlog(self) -> list[Entry]:
        entries = []
        while self._backlog:
            entries.append(self._backlog.pop())
        return entries

    def _send_again(self, entries: list[Entry], bound: int = AWAY) -> None:
        for entry in (*entries, *self._take_backlog()):
            self._backlog.append(entry, bound)

    def _unpause(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None
