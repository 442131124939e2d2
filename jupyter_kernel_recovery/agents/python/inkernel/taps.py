"""Passes a descriptor's output through a FIFO and a file of ours. Windows has no use for it."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import time
from typing import Callable

from . import layout

_READ = 64 * 1024
#: Output after a pause this long starts the file afresh.
_PAUSE = 5.0
#: A runtime that aborts does so within this long of saying why.
_ABORT_FOLLOWS = 0.002
_DUMP_TAKES = 1.0


class Tap:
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
        if sys.platform == "linux" and hasattr(os, "splice"):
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


def watch(taps: list[Tap], dump: int, pump: Callable[[], None]) -> None:
    poller = select.poll()
    for tap in taps:
        poller.register(tap.source, select.POLLIN)
    stderr = {tap.source for tap in taps if tap.is_stderr}
    dumped = 0
    with contextlib.suppress(OSError):
        # Passing on last words wakes ipykernel's threads, and faulthandler can crash on a
        # stack that moves as it reads. So wait for the dump, calling no Python function.
        while set((ready := dict(poller.poll())).values()) == {select.POLLIN}:
            if not stderr.isdisjoint(ready):
                time.sleep(_ABORT_FOLLOWS)
            if (size := os.fstat(dump).st_size) != dumped:
                dumped = size
                time.sleep(_DUMP_TAKES)
            pump()
