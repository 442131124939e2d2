"""A ring of the cells that a kernel began and ended, in a file that outlives it.

A cell is logged before any of its code runs, so a cell with no entry never started.
"""

from __future__ import annotations

import contextlib
import hashlib
import struct
import threading
from typing import Callable

STARTED, SUCCEEDED, FAILED = 1, 2, 3

_SLOT = struct.Struct("<16sii")
_SLOTS = 4096
_ARMED = b"armed".ljust(_SLOT.size)
#: Written whole beforehand, so that an entry needs no new room on the disk.
EMPTY = bytes(_SLOT.size * (_SLOTS + 1))


def _digest(msg_id: str) -> bytes:
    return hashlib.sha256(msg_id.encode(errors="replace")).digest()[:16]


def is_armed(ring: bytes) -> bool:
    return len(ring) == len(EMPTY) and ring.startswith(_ARMED)


def find(ring: bytes, msg_id: str) -> tuple[int, int] | None:
    """The state of a cell and its execution count, or None if it has no entry."""
    offset = ring.find(_digest(msg_id))
    if offset < 0 or offset % _SLOT.size:
        return None
    _, state, count = _SLOT.unpack_from(ring, offset)
    return state, count


class CellLog:
    def __init__(self, path: str, on_hole: Callable[[], None]) -> None:
        self._on_hole = on_hole
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._next = 0

    def arm(self) -> None:
        self._write(0, _ARMED)

    def begin(self, msg_id: str, count: int) -> int:
        with self._lock:
            self._next = slot = self._next % _SLOTS + 1
        self.set(slot, msg_id, STARTED, count)
        return slot

    def set(self, slot: int, msg_id: str, state: int, count: int) -> None:
        self._write(slot, _SLOT.pack(_digest(msg_id), state, count))

    def _write(self, slot: int, data: bytes) -> None:
        try:
            with self._lock:
                self._file.seek(slot * _SLOT.size)
                self._file.write(data)
        except (OSError, ValueError):
            # A ring with a hole in it would prove what is false.
            self._on_hole()
            with contextlib.suppress(OSError, ValueError):
                self._file.truncate(0)
