"""Keeps what native code writes to descriptors 1 and 2 where it survives the kernel.

ipykernel reads them through a pipe, into the memory of the very process that is about to abort.
We sit in front of that pipe. Bytes move from our pipe to a file in one system call, and the
supervisor holds our pipe open, so at a death each byte is in one or the other.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time

from . import layout
from .channel import start_thread
from .taps import Tap, watch


class LastWords:
    def __init__(self, folder: str, *, has_pipes: bool) -> None:
        streams = {1: sys.stdout, 2: sys.stderr} if has_pipes else {}
        self._taps = [Tap(folder, n) for n, stream in streams.items() if _is_captured(stream, n)]
        self._lock = threading.Lock()
        self._heard = False
        self._dump = os.open(os.path.join(folder, layout.FAULT), os.O_RDONLY | os.O_CREAT, 0o600)
        self._pid = os.getpid()
        if self._taps:
            start_thread("output", lambda: watch(self._taps, self._dump, self._pump))

    def begin_cell(self) -> None:
        """What an earlier cell printed is not this cell's last word."""
        if self._heard and self._lock.acquire(blocking=False):
            try:
                self._heard = False
                for tap in self._taps:
                    with contextlib.suppress(OSError):
                        tap.restart()
            finally:
                self._lock.release()

    def end_cell(self) -> None:
        """Pass on what the cell wrote last, so that our detour does not make it miss its cell."""
        if os.getpid() == self._pid:
            self._pump()
            if self._heard:
                time.sleep(0.001)

    def _pump(self) -> None:
        with self._lock:
            for tap in self._taps:
                self._heard |= tap.pump()


def mark_c_exit(folder: str) -> None:
    """Have exit() leave a trace, to tell Fortran's STOP from a user's os._exit(0).

    The handler is C's own unlink, because Python may be gone or mid-call by then.
    """
    if sys.platform == "win32":
        # Its C library calls a handler with no argument.
        return
    with contextlib.suppress(OSError, AttributeError):
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        path = libc.strdup(os.fsencode(os.path.join(folder, layout.NO_C_EXIT)))
        libc["__cxa_atexit"](libc.unlink, ctypes.c_void_p(path), None)


def _is_captured(stream: object, descriptor: int) -> bool:
    """While ipykernel captures a descriptor, its stream answers with a copy of the original."""
    try:
        return bool(stream.fileno() != descriptor)  # type: ignore[attr-defined]
    except (OSError, AttributeError):
        return False
