"""Proves that data is what a chunk on disk already holds, at a tenth of the cost of hashing it."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
from collections.abc import Iterator
from typing import Any

from . import linux

#: Pointers' worth of room for a Py_buffer, whose first field is the address.
_BUFFER_WORDS = 16


def is_in_file(data: memoryview, path: str) -> bool:
    """False also if the file would have to be read from the disk, which is slower than hashing."""
    if not linux.libc:
        return False
    size, pages = ctypes.c_size_t(len(data)), ctypes.create_string_buffer(_pages(len(data)))
    try:
        with open(path, "rb", buffering=0) as file:
            stored = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):
        return False
    with stored, _address(stored) as theirs, _address(data) as ours:
        if len(stored) != len(data) or linux.libc.mincore(theirs, size, pages) or 0 in pages.raw:
            return False
        return not linux.libc.memcmp(theirs, ours, size)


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
