"""Arrays that map a file for reading. They are mapped again, and their values are not saved."""

from __future__ import annotations

import mmap
import os
import re
import sys
from typing import Any

from ..procfs import read_text
from ..reducers import CannotSave
from ..reopen import files, stamps
from .handles import open_as

_READ_ONLY = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) r--s \S+ \S+ \d+ +(.+)$", re.MULTILINE)


def reduce_mapped(numpy: Any, value: Any, owner: Any) -> Any:
    """`owner` is the array whose base is the mapping."""
    is_whole = type(owner) is numpy.memmap and type(owner.base) is mmap.mmap and owner.flags.forc
    if not is_whole or owner.mode != "r" or type(value) not in (numpy.ndarray, numpy.memmap):
        raise CannotSave("a memory-mapped array")
    layout = {"shape": value.shape, "dtype": value.dtype}
    if value is not owner:
        offset = value.ctypes.data - owner.ctypes.data if value.size else 0
        layout.update(offset=offset, strides=value.strides)
        return files.memmap_view, (owner, type(value), layout)
    layout.update(offset=owner.offset, order="C" if owner.flags.c_contiguous else "F")
    return files.memmap, (_stamp(owner), layout, owner.filename)


def _stamp(owner: Any) -> stamps.Stamp:
    """Its `filename` may be None, or may have come to mean another file."""
    if sys.platform == "win32" and owner.filename:
        # There a file that is mapped can be neither removed nor replaced.
        return stamps.of_contents(str(owner.filename), os.stat(owner.filename))
    for path in _paths(owner):
        for file in open_as(path):
            if file.path == path:
                return stamps.of_contents(path, file.status)
    raise CannotSave("a memory-mapped array")


def _paths(owner: Any) -> list[str]:
    if sys.platform != "linux":
        return [os.path.realpath(owner.filename)] if owner.filename else []
    mappings, address = _READ_ONLY.findall(read_text("/proc/self/maps")), owner.ctypes.data
    return [path for start, end, path in mappings if int(start, 16) <= address < int(end, 16)]
