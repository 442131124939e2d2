"""Stands in for a kernel's ports, inside the server, and leads to its relay.

Callers poll a client's sockets, and send and receive on them, so they have to be real ones.
"""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.session import DELIM, Session
from tornado.ioloop import IOLoop

from ..core.backlog import Backlog, Entry
from ..core.message import Message
from ..error_log import ErrorLog
from ..relay.client import AWAY, STALLED, Client
from ..relay.sessions import ESSENTIAL
from ..supervision.clients import Clients
from ..tasks import now
from .shared_cells import lacks_cell_id

#: Messages that each end of a socket holds. The rest wait in a backlog, which counts bytes.
_IN_SOCKET = 32
#: The most that is read in one turn of the event loop.
_BATCH = 64
#: Seconds after which a client that has read nothing has a bound on what waits for it.
_PATIENCE = 5.0
#: Some kernels never go idle on some requests.
_MOST_OPEN = 1024
#: Seconds for which a cell may wait for its id.
_LABEL_WAIT = 1.0

#: Gives a request the id of its cell.
Label = Callable[[Message], Awaitable[Message]]


@functools.cache
def context() -> zmq.SyncContext:
    """Never ended, since that would wait for every client to close its sockets."""
    made: zmq.SyncContext = zmq.Context()
    made.set(zmq.MAX_SOCKETS, min(2**14, made.get(zmq.SOCKET_LIMIT)))
    return made


class _Closing:
    on_close: Callable[[], None] | None = None

    def close(self, linger: int | None = None) -> None:
        on_close, self.on_close = self.on_close, None
        super().close(linger)  # type: ignore[misc]
        if on_close:
            on_close()


class _Socket(_Closing, zmq.Socket[bytes]):
    pass


class _AsyncSocket(_Closing, zmq.asyncio.Socket):
    pass


class _End:
    """Ours, of one of the client's sockets."""

    def __init__(self, channel: str) -> None:
        self.channel, self.address = channel, f"inproc://{channel}-{uuid.uuid4().hex}"
        self.socket = socket = context().socket(zmq.XPUB if channel == "iopub" else zmq.DEALER)
        socket.sndhwm, socket.rcvhwm = _IN_SOCKET, 0
        if channel == "iopub":
            socket.set(zmq.XPUB_NODROP, 1)
        socket.bind(self.address)
        self.backlog, self.read_at = Backlog(), 0.0
        #: Taken from the backlog, and refused by the socket.
        self.next: Message | None = None
        self.is_due = self.is_abandoned = False
        #: While a request waits for its label, none is read.
        self.labelling: asyncio.Task[None] | None = None


class Door:
    """For one client. `open` and `shut` may be called from any thread."""

    def __init__(
        self,
        clients: Clients,
        session: Session,
        loop: asyncio.AbstractEventLoop,
        errors: ErrorLog,
        label: Label | None,
    ) -> None:
        self._clients, self._loop, self._errors, self._label = clients, loop, errors, label
        # The client's own would keep it, and so its sockets, from ever being collected.
        self._session = Session(key=session.key, signature_scheme=session.signature_scheme)
        self._ends: list[_End] = []
        self._client: Client | None = None
        #: The msg_ids of its requests that have not gone idle.
        self._open: dict[str, None] = {}

    def open(self, channel: str, *, is_async: bool) -> zmq.Socket[Any]:
        """The client's socket. Our end lasts as long as it does: a send to nobody would block."""
        end, kind = _End(channel), zmq.SUB if channel == "iopub" else zmq.DEALER
        socket = (_AsyncSocket if is_async else _Socket)(context(), kind)
        # It may send on the thread that reads for us, so a send must never have to wait.
        socket.sndhwm, socket.rcvhwm, socket.linger = 0, _IN_SOCKET, 1000
        if channel == "iopub":
            socket.subscribe(b"")
        socket.connect(end.address)
        socket.on_close = functools.partial(self._soon, self._abandon, end)
        self._soon(self._adopt, end)
        return socket

    def shut(self, socket: Any) -> None:
        """Leaves the client's socket open, and connected to nothing."""
        socket.disconnect(socket.last_endpoint)
        on_close, socket.on_close = socket.on_close, None
        on_close()

    def write(self, message: Message, number: int) -> bool:
        """Each channel has its own backlog: a client may read replies and never its output."""
        asked = str(message.parent.get("msg_id"))
        is_own = asked in self._open
        is_essential = message.channel != "iopub" or (is_own and message.msg_type in ESSENTIAL)
        for end in (e for e in self._ends if e.channel == message.channel and not e.is_abandoned):
            is_reading = now() - end.read_at < _PATIENCE
            bound = None if is_reading else STALLED if self._open else AWAY
            end.backlog.append(Entry(message, is_essential, is_own), bound)
            self._flush(end)
            # The descriptor signals edges, and a send may swallow one.
            self._serve_soon(end)
        if is_own and message.state == "idle":
            del self._open[asked]
        return False

    def _soon(self, step: Callable[[_End], None], end: _End) -> None:
        # A client may outlive the server's loop.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(step, end)

    def _adopt(self, end: _End) -> None:
        self._ends.append(end)
        end.read_at = now()
        self._client = self._client or self._clients.attach(uuid.uuid4().hex, self)
        self._client.has_transcripts = False
        IOLoop.current().add_handler(end.socket.fileno(), lambda *_: self._serve(end), IOLoop.READ)
        # It takes in the subscription.
        end.socket.get(zmq.EVENTS)
        self._serve_soon(end)

    def _abandon(self, end: _End) -> None:
        """What the client sent before it closed the socket is still run."""
        end.is_abandoned = True
        self._serve(end)

    def _drop(self, end: _End) -> None:
        self._ends.remove(end)
        IOLoop.current().remove_handler(end.socket.fileno())
        end.socket.close(linger=0)
        if self._client and not self._ends:
            self._clients.detach(self._client, self, may_return=False)
            self._client = None

    def _serve_soon(self, end: _End) -> None:
        if not end.is_due:
            end.is_due = True
            self._loop.call_soon(self._serve, end)

    def _serve(self, end: _End) -> None:
        end.is_due = False
        if end.socket.closed:
            return
        is_drained = not all(self._read(end) for _ in range(_BATCH))
        if self._flush(end) or not is_drained:
            self._serve_soon(end)
        elif end.is_abandoned and not end.labelling:
            self._drop(end)

    def _read(self, end: _End) -> bool:
        if end.labelling or not int(end.socket.get(zmq.EVENTS)) & zmq.POLLIN:
            return False
        frames = end.socket.recv_multipart()
        parts = frames[frames.index(DELIM) + 2 :] if DELIM in frames else []
        if len(parts) >= 4:
            message = Message(end.channel, parts)
            if self._label and lacks_cell_id(message):
                end.labelling = self._loop.create_task(self._label_and_submit(end, message))
            else:
                self._submit(message)
        return True

    async def _label_and_submit(self, end: _End, message: Message) -> None:
        assert self._label
        with (
            self._errors.contained("finding a cell's id"),
            contextlib.suppress(asyncio.TimeoutError),
        ):
            message = await asyncio.wait_for(self._label(message), _LABEL_WAIT)
        self._submit(message)
        end.labelling = None
        self._serve_soon(end)

    def _submit(self, message: Message) -> None:
        assert self._client
        if message.msg_type.endswith("_request"):
            self._open[message.msg_id] = None
            if len(self._open) > _MOST_OPEN:
                del self._open[next(iter(self._open))]
        with self._errors.contained("passing on a request"):
            self._clients.submit(self._client, message)

    def _flush(self, end: _End) -> bool:
        """True if anything was sent."""
        has_sent = False
        with contextlib.suppress(zmq.Again):
            while end.next or end.backlog:
                end.next = message = end.next or end.backlog.pop().message
                signature = self._session.sign(list(message.parts[:4]))
                end.socket.send_multipart([DELIM, signature, *message.parts], zmq.DONTWAIT)
                end.next, end.read_at, has_sent = None, now(), True
        return has_sent
