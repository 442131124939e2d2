"""Keeps what native code writes to descriptors 1 and 2 where it survives the kernel.

ipykernel reads them through a pipe, into the memory of the very process that is about to abort.
We sit in front of that pipe. Bytes move from our pipe to a file in one system call, and the
supervisor holds our pipe open, so at a death each byte is in one or the other.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import sys
import threading
import time

from . import layout
from .channel import start_thread

_READ = 64 * 1024
#: Output after a pause this long starts the file afresh.
_PAUSE = 5.0
#: A runtime that aborts does so within this long of saying why.
_ABORT_FOLLOWS = 0.002
_DUMP_TAKES = 1.0


class _Tap:
    def __init__(self, folder: str, descriptor: int) -> None:
        pipe = os.path.join(folder, layout.PIPES[descriptor])
        self.source = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        self._file = os.open(
            os.path.join(folder, layout.LAST_WORDS[descriptor]), os.O_RDWR | os.O_CREAT, 0o600
        )
        self.is_stderr = descriptor == 2
        self._onward = os.dup(descriptor)
        self._size = 0
        self._written_at = 0.0
        # Kept open, so that the pipe never reads as ended if the user redirects the descriptor.
        os.dup2(os.open(pipe, os.O_WRONLY), descriptor)

    def pump(self) -> bool:
        now = time.monotonic()
        try:
            if self._size > 2 * _READ or (self._size and now - self._written_at > _PAUSE):
                self.restart(keep=0 if now - self._written_at > _PAUSE else _READ // 4)
            data = self._move()
        except BlockingIOError:
            return False
        except OSError:
            # The disk is full: the output still has to reach the cell.
            data = b""
            with contextlib.suppress(BlockingIOError):
                data = os.read(self.source, _READ)
        self._written_at = now
        rest = data
        while rest:
            rest = rest[os.write(self._onward, rest) :]
        return bool(data)

    def restart(self, keep: int = 0) -> None:
        if self._size:
            kept = os.pread(self._file, keep, max(0, self._size - keep))
            self._size = os.pwrite(self._file, kept, 0)
            os.ftruncate(self._file, self._size)

    def _move(self) -> bytes:
        if hasattr(os, "splice"):
            moved = os.splice(
                self.source, self._file, _READ, offset_dst=self._size, flags=os.SPLICE_F_NONBLOCK
            )
            data = os.pread(self._file, moved, self._size)
        else:
            data = os.read(self.source, _READ)
            with contextlib.suppress(OSError):
                os.pwrite(self._file, data, self._size)
        self._size += len(data)
        return data


class LastWords:
    def __init__(self, folder: str, *, has_pipes: bool) -> None:
        streams = {1: sys.stdout, 2: sys.stderr} if has_pipes else {}
        self._taps = [_Tap(folder, n) for n, stream in streams.items() if _is_captured(stream, n)]
        self._lock = threading.Lock()
        self._heard = False
        self._dump = os.open(os.path.join(folder, layout.FAULT), os.O_RDONLY | os.O_CREAT, 0o600)
        self._pid = os.getpid()
        if self._taps:
            start_thread("output", self._watch)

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

    def _watch(self) -> None:
        poller = select.poll()
        for tap in self._taps:
            poller.register(tap.source, select.POLLIN)
        stderr = {tap.source for tap in self._taps if tap.is_stderr}
        dumped = 0
        with contextlib.suppress(OSError):
            # Passing on last words wakes ipykernel's threads, and faulthandler can crash on a
            # stack that moves as it reads. So wait for the dump, calling no Python function.
            while set((ready := dict(poller.poll())).values()) == {select.POLLIN}:
                if not stderr.isdisjoint(ready):
                    time.sleep(_ABORT_FOLLOWS)
                if (size := os.fstat(self._dump).st_size) != dumped:
                    dumped = size
                    time.sleep(_DUMP_TAKES)
                self._pump()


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
