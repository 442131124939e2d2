"""Tells whether a path still leads to the file that a snapshot knew.

Device numbers are left out, because they change when a disk is mounted again.
"""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any, Dict

from .. import linux
from ..reducers import CannotSave

Stamp = Dict[str, Any]

_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_OFFSET = -100, 0x800, 256, 80


def of_file(path: str, status: os.stat_result) -> Stamp:
    """For a database, which is meant to change. `status` is that of the file that is open."""
    try:
        is_there = os.stat(path).st_ino == status.st_ino
    except OSError:
        is_there = False
    if not is_there:
        raise CannotSave("a file that was deleted or replaced while it was open")
    return {"path": path, "inode": status.st_ino, "born": _birth(path)}


def of_contents(path: str, status: os.stat_result) -> Stamp:
    return {**of_file(path, status), "contents": _contents(status)}


def checked(stamp: Stamp) -> str:
    """Returns the path. It opens nothing, since a close would drop the process's locks."""
    path: str = stamp["path"]
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise CannotSave(f"the file {path} is gone") from None
    births = {stamp["born"], _birth(path)} - {None}
    if status.st_ino != stamp["inode"] or len(births) > 1:
        raise CannotSave(f"the file {path} has been replaced since the snapshot")
    if stamp.get("contents") not in (None, _contents(status)):
        raise CannotSave(f"the file {path} has changed since the snapshot")
    return path


def _contents(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _birth(path: str) -> tuple[int, ...] | None:
    """A file that is deleted and made again often gets the same inode."""
    statx, found = getattr(linux.libc, "statx", None), ctypes.create_string_buffer(_STATX_BYTES)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        return None
    is_known = struct.unpack_from("I", found)[0] & _STATX_BTIME
    return struct.unpack_from("qI", found, _BTIME_OFFSET) if is_known else None
