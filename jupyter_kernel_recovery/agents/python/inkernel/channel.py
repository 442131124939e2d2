"""The kernel's end of the private channel: lines of JSON over a socket."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections import deque
from hmac import compare_digest
from select import select
from typing import Any, Callable, Iterator

from .layout import LOOPBACK
from .protocol import Order, Report, decode, encode

#: An empty line. The server answers it with another, once it has read all that came before.
RECEIPT = b"\n"

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_ATTEMPTS = 20
_DROPPED = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError)
#: Seconds. A server that is frozen must not hold the kernel up for good.
_RECEIPT_WAIT, _REPLY_WAIT = 2.0, 60.0


def start_thread(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(target=target, name=f"kernel-recovery-{name}", daemon=True)
    # A breakpoint must not suspend it; ipykernel marks its own threads the same way.
    thread.pydev_do_not_trace = thread.is_pydev_daemon_thread = True  # type: ignore[attr-defined]
    thread.start()


class Channel:
    def __init__(self, directions: dict[str, Any]) -> None:
        self._is_tcp = "port" in directions
        self._socket = _over_loopback(**directions) if self._is_tcp else _by_path(**directions)
        self._socket.setblocking(False)
        self._pid = os.getpid()
        self._unsent: deque[bytes] = deque()
        self._receipts_due = 0
        self._is_heard = False
        self._changed = threading.Condition()

    def listen(self, on_order: Callable[[Order], None]) -> None:
        def read() -> None:
            # `select` raises ValueError for a socket that has been closed.
            with contextlib.suppress(OSError, ValueError):
                for line in self._lines():
                    if line:
                        on_order(decode(Order, line))
                        continue
                    with self._changed:
                        self._receipts_due -= 1
                        self._changed.notify_all()
            with self._changed:
                self._is_heard = False
                self._changed.notify_all()

        self._is_heard = True
        start_thread("channel", read)

    def send(self, report: Report) -> None:
        """Never waits. What the server is not ready for is queued, and a thread sends it later."""
        if os.getpid() == self._pid:
            self._send(encode(report))

    def flush(self) -> None:
        """Wait until all that was sent would outlive this process. Not from `on_order`."""
        if os.getpid() != self._pid:
            return
        with self._changed:
            self._changed.wait_for(lambda: not self._unsent)
            if self._is_tcp:
                # A death resets the connection, and Windows then drops what has not been read.
                self._receipts_due += 1
                self._send(RECEIPT)
                self._changed.wait_for(
                    lambda: not (self._receipts_due and self._is_heard), _RECEIPT_WAIT
                )

    def _lines(self) -> Iterator[bytes]:
        rest = b""
        while select([self._socket], [], []):
            with contextlib.suppress(BlockingIOError):
                if not (data := self._socket.recv(2**16)):
                    return
                *lines, rest = (rest + data).split(b"\n")
                yield from lines

    def _send(self, line: bytes) -> None:
        with self._changed, contextlib.suppress(OSError):
            if not self._unsent:
                if not (line := line[self._offer(line) :]):
                    return
                start_thread("reports", self._send_the_rest)
            self._unsent.append(line)

    def _offer(self, data: bytes | memoryview) -> int:
        try:
            return self._socket.send(data, _NO_SIGPIPE)
        except BlockingIOError:
            return 0

    def _send_the_rest(self) -> None:
        while True:
            with self._changed:
                rest = memoryview(self._unsent[0])
            # An error means that the server has gone.
            with contextlib.suppress(OSError, ValueError):
                while rest := rest[self._offer(rest) :]:
                    select([], [self._socket], [])
            with self._changed:
                self._unsent.popleft()
                if not self._unsent:
                    return self._changed.notify_all()


def _by_path(path: str) -> socket.socket:
    connection = socket.socket(socket.AddressFamily["AF_UNIX"])
    connection.connect(path)
    return connection


def _over_loopback(port: int, password: str, reply: str) -> socket.socket:
    """The server drops the oldest of many connections that have not spoken, which may be ours."""
    for _ in range(_ATTEMPTS):
        with contextlib.ExitStack() as opened, contextlib.suppress(*_DROPPED):
            connection = opened.enter_context(socket.socket(socket.AF_INET))
            connection.settimeout(_REPLY_WAIT)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.connect((LOOPBACK, port))
            connection.sendall(password.encode(), _NO_SIGPIPE)
            heard = b""
            while len(heard) < len(reply) and (more := connection.recv(len(reply) - len(heard))):
                heard += more
            if compare_digest(heard, reply.encode()):
                opened.pop_all()
                return connection
    raise ConnectionError(f"its server does not answer on port {port}")
