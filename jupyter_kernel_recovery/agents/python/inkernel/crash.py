"""Leaves behind what a crash traceback needs: faulthandler's dump, and the cells' source."""

from __future__ import annotations

import contextlib
import faulthandler
import os
from json import dumps
from typing import Callable

from . import layout

_MOST_SOURCE = 2**20


def record_crashes(folder: str) -> Callable[[str, str], None]:
    """Returns what is to be told each cell's file name and code."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
    # A file of its own: stderr is a pipe whose reader dies in the same crash.
    # All threads: a crash in a native one, such as OpenMP's, has no Python stack of its own.
    faulthandler.enable(os.open(os.path.join(folder, layout.FAULT), flags, 0o600))
    if hasattr(os, "register_at_fork"):
        # A worker's crash is not the kernel's.
        os.register_at_fork(after_in_child=faulthandler.disable)
    sources = os.open(os.path.join(folder, layout.SOURCES), flags, 0o600)

    def record(name: str, code: str) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(sources).st_size > _MOST_SOURCE:
                os.ftruncate(sources, 0)
            os.write(sources, dumps([name, code[:_MOST_SOURCE]]).encode() + b"\n")

    return record
