"""The kernel's end of the private channel: lines of JSON over a Unix socket."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import threading
from typing import Any, Callable


def start_thread(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(target=target, name=f"kernel-recovery-{name}", daemon=True)
    # A breakpoint must not suspend it; ipykernel marks its own threads the same way.
    thread.pydev_do_not_trace = thread.is_pydev_daemon_thread = True  # type: ignore[attr-defined]
    thread.start()


class Channel:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._lock = threading.Lock()

    def listen(self, on_command: Callable[[dict[str, Any]], None]) -> None:
        def read() -> None:
            with contextlib.suppress(OSError):
                for line in self._socket.makefile("rb"):
                    on_command(json.loads(line))

        start_thread("channel", read)

    def send(self, kind: str, **fields: Any) -> None:
        """The news is dropped if the server has stopped reading, so that the kernel carries on."""
        line = json.dumps({"kind": kind, **fields}).encode() + b"\n"
        with self._lock, contextlib.suppress(OSError):
            poller = select.poll()
            poller.register(self._socket, select.POLLOUT)
            if poller.poll(0):
                self._socket.sendall(line, getattr(socket, "MSG_NOSIGNAL", 0))
