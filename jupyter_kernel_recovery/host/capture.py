"""A kernel's stderr or stdout: passed on to ours, with its tail kept as evidence.

It goes through a file with no name, which on Linux is in memory, so that no disk can be full. A
pipe would fill and block the kernel whenever the server is frozen, and break when the server dies.
"""

import contextlib
import os
import threading
import time
from collections import deque

from ..core.sizes import GiB
from ..core.text import TAIL_BYTES
from .system import HOST

#: Output older than this at a death is not a last word.
RECENT = 5.0
#: The most that one call passes on. A kernel that writes faster has the excess skipped.
_MOST = 4 * TAIL_BYTES
_EMPTY_ABOVE = 16 * TAIL_BYTES
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def capture(stream: str) -> "Capture | None":
    """None where a write to our file could fail. The kernel then shares our own, as on stock."""
    if (limit := HOST.file_size_limit()) is not None and limit < GiB:
        return None
    with contextlib.suppress(OSError):
        return Capture(stream)
    return None


class Capture:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        file = HOST.scratch_file(f"kernel-{stream}")
        self._reader = open(file.reader, "r+b", buffering=0)  # noqa: SIM115
        #: Hand this to the kernel.
        self.writer = open(file.appender, "ab", buffering=0)  # noqa: SIM115
        self._pieces: deque[tuple[float, bytes]] = deque()
        self._kept = 0
        self._lock = threading.Lock()

    def pump(self) -> bool:
        """Pass on what is new. True if the kernel is writing so much that it needs watching."""
        with self._lock, contextlib.suppress(OSError, ValueError):
            status = os.fstat(self._reader.fileno())
            unread = status.st_size - self._reader.tell()
            if unread < 0:
                # Opening /dev/stderr for writing truncates it.
                self._reader.seek(0)
            elif unread > _MOST:
                self._reader.seek(status.st_size - _MOST)
                skipped = f"{unread - _MOST} bytes of a kernel's {self._stream} were skipped"
                self._echo(f"\n[{skipped}]\n".encode())
            data = self._reader.read(_MOST) if unread else b""
            if data and self._reader.tell() > _EMPTY_ABOVE:
                self._reader.truncate(self._reader.seek(0))
            if data:
                self._keep(status.st_mtime, data)
                self._echo(data)
            return unread > TAIL_BYTES
        return False

    def read(self) -> tuple[bytes, bytes]:
        """The tail, and the part of it that is recent."""
        self.pump()
        with self._lock:
            recent = (data for written, data in self._pieces if time.time() - written < RECENT)
            whole = b"".join(data for _, data in self._pieces)
            return whole[-2 * TAIL_BYTES :], b"".join(recent)[-2 * TAIL_BYTES :]

    def close(self) -> None:
        self.pump()
        with self._lock:
            self._reader.close()
            self.writer.close()

    def _keep(self, written: float, data: bytes) -> None:
        # Twice the tail, so that a secret that straddles its start is still whole when redacted.
        self._pieces.append((written, data))
        self._kept += len(data)
        while self._kept - len(self._pieces[0][1]) >= 2 * TAIL_BYTES:
            self._kept -= len(self._pieces.popleft()[1])

    def _echo(self, data: bytes) -> None:
        descriptor = _DESCRIPTORS[self._stream]
        with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as ours:
            ours.write(data)
