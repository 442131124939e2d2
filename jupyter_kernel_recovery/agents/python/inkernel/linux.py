"""Calls into Linux that Python has no function for."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

#: Empty on another system, and for a 32-bit Python, whose calls have other numbers.
MACHINE = os.uname().machine if sys.platform == "linux" and sys.maxsize > 2**32 else ""
#: Its calls keep the GIL.
libc: Any = ctypes.PyDLL(None, use_errno=True) if sys.platform == "linux" else None

SET_PDEATHSIG, SET_NAME, SET_NO_NEW_PRIVS = 1, 15, 38


def call(number: int, *arguments: int | bytes | None) -> int:
    """A raw system call. -1 if it fails."""
    return int(libc.syscall(*map(_word, (number, *arguments))))


def prctl(option: int, value: int | bytes) -> None:
    libc.prctl(option, *map(_word, (value, 0, 0, 0)))


def _word(value: int | bytes | None) -> Any:
    return ctypes.c_long(value) if isinstance(value, int) else value
