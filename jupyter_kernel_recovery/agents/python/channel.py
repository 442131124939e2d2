"""The supervisor's end of the channel to `inkernel`: lines of JSON over a Unix socket."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from ...host.system import HOST
from .inkernel.protocol import Order, Report, decode, encode


class Channel:
    def __init__(self, listener: socket.socket | None, on_report: Callable[[Report], None]) -> None:
        self._listener, self._on_report = listener, on_report
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._unread, self._unsent = b"", bytearray()
        #: The pid of the other end, as this host knows it.
        self.peer: int | None = None
        if listener:
            self._loop.add_reader(listener, self._accept)

    def send(self, order: Order) -> None:
        """Never waits. What the kernel is not ready for is queued."""
        if self._socket:
            self._unsent += encode(order)
            self._write()

    def catch_up(self) -> None:
        self._accept()
        while self._read():
            pass

    def close(self) -> None:
        for end in filter(None, (self._listener, self._socket)):
            self._loop.remove_reader(end)
            self._loop.remove_writer(end)
            end.close()
        self._listener = self._socket = None

    def _accept(self) -> None:
        if self._listener is None:
            return
        try:
            self._socket, _ = self._listener.accept()
        except OSError:
            return
        self._loop.remove_reader(self._listener)
        self._listener.close()
        self._listener = None
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)
        self.peer = HOST.peer_pid(self._socket)

    def _write(self) -> None:
        assert self._socket
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self._socket, self._write)
        else:
            self._loop.remove_writer(self._socket)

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
            self._loop.remove_reader(self._socket)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._on_report(decode(Report, line))
        return bool(data)
