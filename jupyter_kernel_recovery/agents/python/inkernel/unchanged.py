"""Proves that data is what a chunk on disk already holds, for less than it costs to hash it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import mmap
import os
import time
from collections.abc import Iterator
from typing import Any

from . import linux

#: Pointers' worth of room for a Py_buffer, whose first field is the address.
_BUFFER_WORDS = 16
#: What reading from the disk may take. Hashing takes a third of that, but all of it is CPU.
_GRACE, _SECONDS_A_BYTE = 0.2, 3 / 2**30
_PIECE = 2**18


class Comparer:
    """For one snapshot. It stops reading from a disk that turns out much slower than hashing."""

    def __init__(self) -> None:
        self._seconds_left = _GRACE

    def is_in_file(self, data: memoryview, path: str) -> bool:
        """False may only mean that it was not proved."""
        try:
            with open(path, "rb", buffering=0) as file:
                if linux.libc:
                    return self._compare(data, file)
                return os.fstat(file.fileno()).st_size == len(data) and self._read(data, file)
        except (OSError, ValueError):
            return False

    def _compare(self, data: memoryview, file: io.FileIO) -> bool:
        size, pages = ctypes.c_size_t(len(data)), ctypes.create_string_buffer(_pages(len(data)))
        stored = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with stored, _address(stored) as theirs, _address(data) as ours:
            if len(stored) != len(data) or linux.libc.mincore(theirs, size, pages):
                return False
            # Through the mapping, a disk's error would be a signal.
            if 0 in pages.raw:
                return self._read(data, file)
            return not linux.libc.memcmp(theirs, ours, size)

    def _read(self, data: memoryview, file: io.FileIO) -> bool:
        if self._seconds_left <= 0:
            return False
        began, same = time.monotonic(), 0
        while same < len(data):
            piece = data[same : same + _PIECE]
            if not file.read(_PIECE).startswith(piece):
                break
            same += len(piece)
        self._seconds_left += same * _SECONDS_A_BYTE - (time.monotonic() - began)
        return same == len(data)


def _pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE)


@contextlib.contextmanager
def _address(buffer: Any) -> Iterator[ctypes.c_void_p]:
    """ctypes gives only that of a buffer which can be written to."""
    view = (ctypes.c_void_p * _BUFFER_WORDS)()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(buffer), view, 0)
    try:
        yield ctypes.c_void_p(view[0])
    finally:
        ctypes.pythonapi.PyBuffer_Release(view)
