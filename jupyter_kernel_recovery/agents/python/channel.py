"""The supervisor's end of the channel to `inkernel`: lines of JSON over a socket."""

import contextlib
import socket
from collections.abc import Callable

from tornado.ioloop import IOLoop

from ...host.system import HOST
from .inkernel.channel import RECEIPT
from .inkernel.protocol import Order, Report, decode, encode
from .listeners import Listener


class Channel:
    def __init__(self, listener: Listener, on_report: Callable[[Report], None]) -> None:
        self._listener, self._on_report = listener, on_report
        self._loop = IOLoop.current()
        self._socket: socket.socket | None = None
        self._unread, self._unsent = b"", bytearray()
        self._is_backed_up = False
        listener.start(self._open)

    def peer(self, claimed: int) -> int | None:
        """The pid of the other end, as this host knows it."""
        return HOST.peer_pid(self._socket, claimed) if self._socket else None

    def send(self, order: Order) -> None:
        """Never waits. What the kernel is not ready for is queued."""
        self._write(encode(order))

    def catch_up(self) -> None:
        self._listener.look()
        while self._read():
            pass

    def close(self) -> None:
        self._listener.close()
        if self._socket:
            self._loop.remove_handler(self._socket)
            self._socket.close()
            self._socket = None

    def _open(self, connection: socket.socket) -> None:
        self._socket = connection
        self._loop.add_handler(connection, self._on_ready, IOLoop.READ)

    def _on_ready(self, _socket: object, events: int) -> None:
        if events & IOLoop.WRITE:
            self._write(b"")
        else:
            self._read()

    def _write(self, more: bytes) -> None:
        if self._socket is None:
            return
        self._unsent += more
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:
            self._unsent.clear()
        if self._is_backed_up != bool(self._unsent):
            self._is_backed_up = bool(self._unsent)
            self._loop.update_handler(self._socket, IOLoop.READ | IOLoop.WRITE * self._is_backed_up)

    def _read(self) -> bool:
        if self._socket is None:
            return False
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if line:
                self._on_report(decode(Report, line))
            else:
                self._write(RECEIPT)
        return bool(data)
