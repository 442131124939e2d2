"""One generation's ZeroMQ sockets. All clients share them, so requests have one order."""

import asyncio
import contextlib
import hmac
import time
import uuid
from collections.abc import Callable

import zmq
from jupyter_client.jsonutil import extract_dates
from jupyter_client.manager import KernelManager
from jupyter_client.session import DELIM
from tornado.ioloop import IOLoop

from ..core.message import Json, Message

#: The most that is read in one turn of the event loop, so that clients are heard during a burst.
_BATCH, _BATCH_BYTES = 32, 2**20
#: After an exit: the longest wait for the connection to close, and the quiet that ends reading.
_CLOSE_WAIT, _QUIET = 0.05, 0.004


def as_dict(message: Message) -> Json:
    """As a channel of jupyter_client's would give it."""
    return {
        "header": extract_dates(message.header),
        "parent_header": extract_dates(message.parent),
        "metadata": message.metadata,
        "content": message.content,
        "buffers": [memoryview(buffer) for buffer in message.parts[4:]],
        "msg_id": message.msg_id,
        "msg_type": message.msg_type,
    }


class ZmqTransport:
    def __init__(
        self,
        manager: KernelManager,
        context: zmq.SyncContext,
        on_message: Callable[[Message], None],
    ) -> None:
        self._session = manager.session
        self._on_message = on_message
        self._loop = IOLoop.current()
        self._heard_at = 0.0
        self._heard = self._closed = False
        self._reading: set[str] = set()
        self.has_heartbeat = False
        identity = uuid.uuid4().hex.encode()
        self._sockets = {
            channel: _connect(manager, context, channel, identity)
            for channel in ("iopub", "shell", "control", "stdin")
        }
        self._heartbeat = _connect(manager, context, "hb", identity)
        for channel, socket in self._sockets.items():
            self._loop.add_handler(
                socket.fileno(), lambda *_, c=channel: self._read(c), IOLoop.READ
            )
            self._read_soon(channel)

    @property
    def connected(self) -> bool:
        """stdin is writable only while connected. A prompt sent before then would be lost."""
        return bool(int(self._sockets["stdin"].get(zmq.EVENTS)) & zmq.POLLOUT)

    def send(self, message: Message) -> None:
        frames = [DELIM, self._session.sign(list(message.parts[:4])), *message.parts]
        with contextlib.suppress(zmq.Again):
            self._sockets[message.channel].send_multipart(frames, zmq.DONTWAIT)
        # The descriptor signals edges, and a send may swallow one.
        self._read_soon(message.channel)

    def beat(self) -> bool:
        heard, self._heard = self._heard, False
        with contextlib.suppress(zmq.Again):
            while True:
                self._heartbeat.recv(zmq.DONTWAIT)
                heard = self.has_heartbeat = True
        with contextlib.suppress(zmq.Again):
            self._heartbeat.send_multipart([b"", b"ping"], zmq.DONTWAIT)
        return heard

    async def drain(self) -> None:
        """A fork of a dead kernel may keep the connection open for ever."""
        began = self._heard_at = time.monotonic()
        while (now := time.monotonic()) - began < 1:
            for channel in self._sockets:
                self._read(channel)
            closed = not self.connected or now - began > _CLOSE_WAIT
            if closed and time.monotonic() - self._heard_at > _QUIET:
                return
            await asyncio.sleep(0.001)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for socket in self._sockets.values():
            self._loop.remove_handler(socket.fileno())
            socket.close(linger=0)
        self._heartbeat.close(linger=0)

    def _read_soon(self, channel: str) -> None:
        if channel not in self._reading:
            self._reading.add(channel)
            asyncio.get_running_loop().call_soon(self._read, channel)

    def _read(self, channel: str) -> None:
        self._reading.discard(channel)
        socket, size = self._sockets[channel], 0
        for _ in range(_BATCH):
            if self._closed or not int(socket.get(zmq.EVENTS)) & zmq.POLLIN:
                return
            frames = socket.recv_multipart(zmq.DONTWAIT)
            self._heard, self._heard_at = True, time.monotonic()
            if parts := self._verified(frames):
                self._on_message(Message(channel, parts))
            if (size := size + sum(map(len, frames))) > _BATCH_BYTES:
                break
        self._read_soon(channel)

    def _verified(self, frames: list[bytes]) -> list[bytes] | None:
        start = frames.index(DELIM) + 1 if DELIM in frames else len(frames)
        parts = frames[start + 1 :]
        if len(parts) < 4:
            return None
        expected = self._session.sign(parts[:4])
        return parts if not expected or hmac.compare_digest(frames[start], expected) else None


def _connect(
    manager: KernelManager, context: zmq.SyncContext, channel: str, identity: bytes
) -> zmq.SyncSocket:
    """The manager's own connect_* methods connect before an option can be set."""
    socket = context.socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
    socket.identity = identity
    socket.reconnect_ivl = 10 if channel != "hb" else 100
    socket.sndhwm = 2 if channel == "hb" else 0
    if channel == "iopub":
        socket.subscribe(b"")
    if channel == "stdin":
        socket.immediate = 1
    connect_to_kernel(socket, manager, channel)
    return socket


def connect_to_kernel(socket: zmq.SyncSocket, manager: KernelManager, channel: str) -> None:
    if public_key := getattr(manager, "curve_publickey", None):
        socket.curve_secretkey = manager.curve_secretkey or b""
        socket.curve_publickey = socket.curve_serverkey = public_key
    separator = ":" if manager.transport == "tcp" else "-"
    port = getattr(manager, f"{channel}_port")
    socket.connect(f"{manager.transport}://{manager.ip}{separator}{port}")
