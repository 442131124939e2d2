"""A kernel WebSocket, attached to the kernel's relay in place of sockets of its own."""

import asyncio
import contextlib
from collections.abc import Callable

from tornado.iostream import IOStream
from tornado.web import HTTPError
from tornado.websocket import WebSocketClosedError

from ..core.message import Message
from ..relay.client import Client
from ..relay.returns import FOLLOW, PING
from ..supervision.clients import Clients
from . import framing
from .upstream import StockConnection

_V1 = "v1.kernel.websocket.jupyter.org"
_PING = b"kernel-recovery:"
#: A message this small arrives with the ping that goes before it.
_SMALL = 16 * 1024
#: Less than this, read at once, is no part of a large message.
_PACKET = 1024


class RelayedConnection(StockConnection):
    """Kernels that the server does not own have no supervisor, and get stock's behaviour."""

    _client: Client | None = None
    _clients: Clients | None = None
    _binary = False

    async def prepare(self) -> None:
        manager = self.kernel_manager
        if manager.owns_kernel and hasattr(manager, "supervisor") and not manager.ready.done():
            await asyncio.wait([asyncio.wrap_future(manager.ready)])
        supervisor = getattr(manager, "supervisor", None)
        if supervisor is None:
            return await super().prepare()  # type: ignore[no-any-return]
        self._clients = supervisor.clients
        if manager.ready.done() and not manager.ready.cancelled() and manager.ready.exception():
            # Stock answers 500, as if the fault were the server's. Clients read the model next.
            manager.execution_state, manager.reason = "dead", str(manager.ready.exception())
            raise HTTPError(409, "The kernel failed to start: %s", manager.reason)
        # Stock waits for the kernel here. Our relay holds requests, and says if the start hangs.
        return None

    def connect(self) -> "asyncio.Future[None] | None":
        if self._clients is None:
            return super().connect()
        handler = self.websocket_handler
        self.take_over_session()
        self.multi_kernel_manager.notify_connect(self.kernel_id)
        self._binary = self.subprotocol == _V1
        # Nagle's algorithm and delayed ACKs otherwise add 40 ms to each cell.
        handler.set_nodelay(True)
        if handler.ws_connection and handler.ws_connection.stream:
            _follow_writes(handler.ws_connection.stream, self._wrote)
            _follow_reads(handler.ws_connection.stream, self._read_much)
        stock_on_pong = handler.on_pong

        def on_pong(data: bytes) -> None:
            stock_on_pong(data)
            if self._client and data.startswith(_PING) and data[len(_PING) :].isdigit():
                self._client.acknowledge(self, int(data[len(_PING) :]))

        handler.on_pong = on_pong  # type: ignore[method-assign]
        self._client = self._clients.attach(self.session_id, self, self._admits)
        connected = asyncio.get_running_loop().create_future()
        connected.set_result(None)
        return connected

    def disconnect(self) -> None:  # type: ignore[override]
        if self._clients is None:
            return super().disconnect()  # type: ignore[no-any-return]
        client, self._client = self._client, None
        if client:
            self.release_session()
            self.multi_kernel_manager.notify_disconnect(self.kernel_id)
            named = bool(self.websocket_handler.get_argument("session_id", None))
            may_return = named and self.multi_kernel_manager.buffer_offline_messages
            self._clients.detach(client, self, may_return=may_return)
        return None

    def handle_incoming_message(self, incoming_msg: str) -> None:
        if self._clients is None:
            return super().handle_incoming_message(incoming_msg)
        message, allowed = (
            framing.parse(incoming_msg, is_v1=self._binary),
            self.multi_kernel_manager.allowed_message_types,
        )
        if allowed and message.msg_type not in (*allowed, FOLLOW, PING):
            self.log.warning(
                "Received message of type %r, which is not allowed. Ignoring.", message.msg_type
            )
        elif self._client:
            self._clients.submit(self._client, message)
        return None

    def write(self, message: Message, number: int) -> bool:
        """The protocol has no acknowledgements, but every WebSocket answers a ping, in order.

        A client that reads until it has a message, and then closes, has answered a ping that
        went before that message but not one that came after. So the ping goes first.
        """
        parts, handler = list(message.parts), self.websocket_handler
        with contextlib.suppress(WebSocketClosedError):
            self.censor(message.channel, message.header, parts)
            data = framing.serialize(message, parts, is_v1=self._binary)
            ping = _PING + b"%d" % number
            if len(data) <= _SMALL:
                handler.ping(ping)
            sent = handler.write_message(data, binary=isinstance(data, bytes))
            sent.add_done_callback(lambda done: done.cancelled() or done.exception())
            if len(data) > _SMALL:
                handler.ping(ping)
        return True

    def _admits(self, message: Message) -> bool:
        """Stock's rate limit. A cell that has tripped it must still hear why it died."""
        if message.msg_type == "status" or not message.is_ours:
            with contextlib.suppress(WebSocketClosedError):
                return not self.is_over_rate(message.channel, message.header, list(message.parts))
        return True

    def _wrote(self) -> None:
        if self._client:
            self._client.saw_reading(self)

    def _read_much(self) -> None:
        if self._client:
            self._client.saw_upload()


def _follow_reads(stream: IOStream, on_much: Callable[[], None]) -> None:
    read_from_fd = stream.read_from_fd

    def read(buffer: bytearray | memoryview) -> int | None:
        count = read_from_fd(buffer)
        if count and count >= _PACKET:
            on_much()
        return count

    stream.read_from_fd = read  # type: ignore[method-assign, assignment]


def _follow_writes(stream: IOStream, on_written: Callable[[], None]) -> None:
    write_to_fd = stream.write_to_fd

    def write(data: memoryview) -> int:
        try:
            if written := write_to_fd(data):
                on_written()
            return written
        except ConnectionError:
            # Tornado would close now, and drop the acknowledgements that are still to be read.
            return len(data)

    stream.write_to_fd = write  # type: ignore[method-assign]
