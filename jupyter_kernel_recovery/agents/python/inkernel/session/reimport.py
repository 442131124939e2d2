"""Imports the user's modules again: from where they were, and without redoing their writes.

A module's top level has run once already. If it opens a log with "w", or clears a folder, a second
run would destroy what the session has put there since.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import shutil
import stat
import sys
import tempfile
import time
from typing import Any, Iterator

from ..mentions import is_users
from ..reducers import CannotSave

_REMOVERS = ((os, "remove"), (os, "unlink"), (shutil, "rmtree"))


@contextlib.contextmanager
def guarded(folders: list[str]) -> Iterator[None]:
    """`folders` are those that the modules were found in. With none, nothing is changed."""
    if not folders:
        yield
        return
    guard = _Guard()
    patches = {(builtins, "open"): guard.open, (io, "open"): guard.open}
    patches.update({place: guard.remover(getattr(*place)) for place in _REMOVERS})
    real = {place: getattr(*place) for place in patches}
    sys.path[:0] = folders
    for place, patch in patches.items():
        setattr(*place, patch)
    try:
        yield
    finally:
        for place, patch in patches.items():
            if getattr(*place) is patch:
                setattr(*place, real[place])
        for folder in filter(sys.path.__contains__, folders):
            sys.path.remove(folder)
        guard.end()


class _Guard:
    """A module may keep one of its functions, so they go on working once it has ended."""

    def __init__(self) -> None:
        self._open, self._is_on = io.open, True
        # A file's times come from a coarser clock.
        self._began = time.time() - 0.02
        self._made: set[Any] = set()
        self._muted: list[tuple[Any, str]] = []

    def open(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        is_path = isinstance(file, (str, bytes, os.PathLike))
        if not (is_path and {*mode} & {*"wa"} and self._protects(file, stat.S_ISREG)):
            return self._open(file, mode, *arguments, **options)
        options["opener"] = lambda _, flags: os.open(os.devnull, flags)
        opened = self._open(file, mode, *arguments, **options)
        self._muted.append((opened, os.path.abspath(file)))
        return opened

    def remover(self, remove: Any) -> Any:
        def refusing(path: Any, *arguments: Any, **options: Any) -> Any:
            # tempfile deletes only what it made, and may hold the lock that gettempdir() takes.
            is_tempfile = sys._getframe(1).f_globals is vars(tempfile)
            if not is_tempfile and options.get("dir_fd") is None and self._protects(path, bool):
                raise CannotSave(f"to import its module again would delete {os.fsdecode(path)}")
            return remove(path, *arguments, **options)

        return refusing

    def end(self) -> None:
        """What is written from now on goes to the end of the real file."""
        self._is_on = False
        for file, path in self._muted:
            with contextlib.suppress(OSError, ValueError):
                file.flush()
                access = os.O_RDWR if file.readable() else os.O_WRONLY
                with self._open(os.open(path, access | os.O_APPEND), "rb", 0) as real:
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)
        self._muted.clear()

    def _protects(self, path: Any, is_kind: Any) -> bool:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            self._made.update([os.path.abspath(path)] * self._is_on)
            return False
        if not (self._is_on and is_kind(status.st_mode) and _is_importing_users_module()):
            return False
        place = os.path.abspath(os.fsdecode(path))
        # Elsewhere, a recent time may only mean that another program is writing it.
        is_temporary = status.st_mtime >= self._began and place.startswith(tempfile.gettempdir())
        return not is_temporary and os.path.abspath(path) not in self._made


def _is_importing_users_module() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = frame and frame.f_globals.get("__name__")
    return module != "__main__" and is_users(module)
