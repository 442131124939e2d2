"""The kernel's end of the private channel: lines of JSON over a Unix socket."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections import deque
from typing import Callable

from .protocol import Order, Report, decode, encode

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def start_thread(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(target=target, name=f"kernel-recovery-{name}", daemon=True)
    # A breakpoint must not suspend it; ipykernel marks its own threads the same way.
    thread.pydev_do_not_trace = thread.is_pydev_daemon_thread = True  # type: ignore[attr-defined]
    thread.start()


class Channel:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._pid = os.getpid()
        self._unsent: deque[bytes] = deque()
        self._changed = threading.Condition()

    def listen(self, on_order: Callable[[Order], None]) -> None:
        def read() -> None:
            with contextlib.suppress(OSError):
                for line in self._socket.makefile("rb"):
                    on_order(decode(Order, line))

        start_thread("channel", read)

    def send(self, report: Report) -> None:
        """Never waits. What the server is not ready for is queued, and a thread sends it later."""
        if os.getpid() != self._pid:
            return
        line = encode(report)
        with self._changed, contextlib.suppress(OSError):
            if not self._unsent:
                with contextlib.suppress(BlockingIOError):
                    line = line[self._socket.send(line, _NO_SIGPIPE | socket.MSG_DONTWAIT) :]
                if not line:
                    return
                start_thread("reports", self._send_the_rest)
            self._unsent.append(line)

    def flush(self) -> None:
        """Wait until all that was sent would outlive this process."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unsent)

    def _send_the_rest(self) -> None:
        while True:
            with self._changed:
                line = self._unsent[0]
            # An error means that the server has gone.
            with contextlib.suppress(OSError):
                self._socket.sendall(line, _NO_SIGPIPE)
            with self._changed:
                self._unsent.popleft()
                if not self._unsent:
                    return self._changed.notify_all()
