"""Writes chunks from memory that other code may free at any moment, as `Tensor.resize_` does."""

from __future__ import annotations

import contextlib
import socket
from typing import Any, Callable

from ..chunks import CHUNK, INLINE, ChunkStore
from ..reducers import CannotSave
from ..retries import NEVER_STILL

_AT_ONCE = 2**17


class Copier:
    """Copies a chunk at a time, into one buffer."""

    def __init__(self, *, is_alone: bool) -> None:
        self._is_alone, self._buffer = is_alone, memoryview(bytearray())
        self._ends: tuple[socket.socket, ...] = ()

    def copy(self, data: memoryview) -> memoryview:
        if len(data) > len(self._buffer):
            self._buffer = memoryview(bytearray(min(CHUNK, 2 * len(data))))
        copy = self._buffer[: len(data)]
        if self._is_alone:
            copy[:] = data
        else:
            self._through_the_system(data, copy)
        return copy

    def close(self) -> None:
        for end in self._ends:
            end.close()

    def _through_the_system(self, data: memoryview, copy: memoryview) -> None:
        """For a system call, a bad address is an error and not a crash."""
        if not self._ends:
            self._ends = socket.socketpair()
            self._ends[0].setblocking(False)
            self._ends[1].setblocking(True)
        sent = done = 0
        while done < len(data):
            try:
                sent += self._ends[0].send(data[sent : sent + _AT_ONCE])
            except BlockingIOError:
                continue
            except OSError:
                raise CannotSave(NEVER_STILL) from None
            while done < sent:
                done += self._ends[1].recv_into(copy[done:sent])


class Store(ChunkStore):
    """A disk may stall, and no cell is to wait for that. So it works on a copy, and `aside`."""

    aside: Callable[[], contextlib.AbstractContextManager[None]]
    copier: Copier

    def put(self, data: memoryview) -> dict[str, Any]:
        return super().put(self.copier.copy(data) if len(data) <= INLINE else data)

    def put_chunk(self, data: memoryview) -> list[Any]:
        copy = self.copier.copy(data)
        with self.aside():
            return super().put_chunk(copy)
