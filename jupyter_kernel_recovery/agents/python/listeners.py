"""Where a kernel reaches its supervisor. Each kind admits one connection, and only this user's."""

import hmac
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from tornado.ioloop import IOLoop

from ...host.system import HOST
from .inkernel import layout

#: Connections that may wait to give their password. One more ends the oldest.
_MOST_WAITING = 16


def listen(folder: Path) -> "Listener":
    return UnixListener(folder) if HOST.has_unix_sockets else LoopbackListener()


class Listener(ABC):
    """It uses tornado's loop, since asyncio's own cannot watch a socket on Windows."""

    #: For the kernel, which finds it in the private folder.
    directions: dict[str, object]

    def __init__(self, listening: socket.socket) -> None:
        self._socket, self._loop = listening, IOLoop.current()
        self._socket.setblocking(False)
        self._on_kernel: Callable[[socket.socket], None] | None = None

    def start(self, on_kernel: Callable[[socket.socket], None]) -> None:
        self._on_kernel = on_kernel
        self._loop.add_handler(self._socket, lambda *_: self.look(), IOLoop.READ)

    def look(self) -> None:
        """Without waiting for the event loop."""
        try:
            connection, _ = self._socket.accept()
        except OSError:
            return
        connection.setblocking(False)
        self._consider(connection)

    def close(self) -> None:
        if self._on_kernel:
            self._on_kernel = None
            self._loop.remove_handler(self._socket)
        self._socket.close()

    @abstractmethod
    def _consider(self, connection: socket.socket) -> None: ...

    def _admit(self, connection: socket.socket) -> None:
        on_kernel = self._on_kernel
        assert on_kernel
        self.close()
        on_kernel(connection)


class UnixListener(Listener):
    """The folder's mode keeps others out."""

    def __init__(self, folder: Path) -> None:
        path = str(folder / layout.SOCKET)
        family = socket.AddressFamily["AF_UNIX"]
        super().__init__(socket.create_server(path, family=family))
        self.directions = {"path": path}

    def _consider(self, connection: socket.socket) -> None:
        self._admit(connection)


class LoopbackListener(Listener):
    """Anyone on this host can connect, so each end proves that it has read the private folder."""

    def __init__(self) -> None:
        super().__init__(socket.create_server((layout.LOOPBACK, 0)))
        password, reply = secrets.token_hex(32), secrets.token_hex(32)
        port = self._socket.getsockname()[1]
        self.directions = {"port": port, "password": password, "reply": reply}
        self._password, self._reply = password.encode(), reply.encode()
        #: What each has said so far, oldest first.
        self._waiting: dict[socket.socket, bytes] = {}

    def close(self) -> None:
        super().close()
        for connection in list(self._waiting):
            self._forget(connection).close()

    def _consider(self, connection: socket.socket) -> None:
        if len(self._waiting) == _MOST_WAITING:
            # If that was the kernel, it connects again.
            self._forget(next(iter(self._waiting))).close()
        self._waiting[connection] = b""
        self._loop.add_handler(connection, lambda *_: self._hear(connection), IOLoop.READ)
        self._hear(connection)

    def _hear(self, connection: socket.socket) -> None:
        try:
            heard = connection.recv(len(self._password) - len(self._waiting[connection]))
            self._waiting[connection] = said = self._waiting[connection] + heard
            if heard and len(said) < len(self._password):
                return
            if is_kernel := hmac.compare_digest(said, self._password):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.sendall(self._reply)
        except BlockingIOError:
            return
        except OSError:
            is_kernel = False
        self._forget(connection)
        if is_kernel:
            self._admit(connection)
        else:
            connection.close()

    def _forget(self, connection: socket.socket) -> socket.socket:
        del self._waiting[connection]
        self._loop.remove_handler(connection)
        return connection
