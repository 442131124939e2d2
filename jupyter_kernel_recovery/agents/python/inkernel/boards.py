"""Memory that the kernel and its forks share. Unlike a pipe, it needs no descriptor and no GIL."""

from __future__ import annotations

import ctypes
import mmap
from json import dumps, loads
from typing import Any, TypeVar

_Self = TypeVar("_Self", bound="Shared")
_MOST_SAID = 2**20


class Shared(ctypes.Structure):
    @classmethod
    def shared(cls: type[_Self]) -> _Self:
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


class Gauge(Shared):
    """One for the kernel. Times are those of `time.monotonic`."""

    _fields_ = (
        # When the running cell began, or zero.
        ("cell_began", ctypes.c_double),
        # Until then, writers have used up their share of a core.
        ("rested_at", ctypes.c_double),
        # The newest fork, and the pages that the kernel had when it made it.
        ("newest", ctypes.c_long),
        ("pages", ctypes.c_long),
    )


class Slot(Shared):
    """One for each fork."""

    _fields_ = (
        # The server has been told of it. Until then it must not write.
        ("is_known", ctypes.c_bool),
        # Seconds that it has kept cells waiting: in all, and while it was the newest.
        ("cost", ctypes.c_double),
        ("charged", ctypes.c_double),
        ("said", ctypes.c_char * _MOST_SAID),
    )

    def say(self, outcome: dict[str, Any]) -> None:
        self.said = dumps(outcome).encode()

    def outcome(self) -> dict[str, Any] | None:
        """None if the fork was ended before it had said all."""
        try:
            return dict(loads(self.said))
        except ValueError:
            return None
