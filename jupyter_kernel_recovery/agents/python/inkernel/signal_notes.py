"""Notes the signals that the kernel's own code sends, and its exit. No system says whose it was."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import signal
import sys
import time
from json import dumps
from typing import Any, Callable

from . import layout
from .calls import outline

_MOST_BYTES = 2**16


class _Noted:
    """Stands in for a built-in function: it binds to no instance, and pickles by its name."""

    def __init__(self, module: Any, name: str, note: Callable[..., None]) -> None:
        self._send, self._note, self._name = getattr(module, name), note, name
        functools.update_wrapper(self, self._send)
        self.__module__ = module.__name__
        setattr(module, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        with contextlib.suppress(OSError, TypeError, ValueError):
            self._note(*arguments)
        return self._send(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return repr(self._send)


def note_signals(folder: str) -> None:
    """Forked workers go on noting theirs. An audit hook would slow every id() and open()."""
    path = os.path.join(folder, layout.SIGNALS)

    def note(target: int, number: int, *, depth: int = 2) -> None:
        caller = sys._getframe(depth)
        if not number or caller.f_globals.get("__package__") == __package__:
            return
        pid, group = os.getpid(), 0
        if sys.platform != "win32":
            group = os.getpgrp()
        is_own = target in (pid, 0, -group)
        calls = outline(caller) if is_own else []
        line = dumps([time.time(), pid if is_own else int(target), int(number), calls])
        # By its path, since a worker may have closed our descriptors and reused their numbers.
        file = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            if os.fstat(file).st_size > _MOST_BYTES:
                os.ftruncate(file, 0)
            os.write(file, line.encode() + b"\n")
        finally:
            os.close(file)

    _Noted(os, "kill", note)
    if sys.platform != "win32":
        _Noted(os, "killpg", lambda group, number: note(-group, number, depth=3))
    _Noted(signal, "raise_signal", lambda number: note(0, number, depth=3))


def note_leaving(folder: str) -> None:
    """For a system on which a kill leaves only an exit code."""
    path, pid = os.path.join(folder, layout.LEAVING), os.getpid()

    def note(*_: object) -> None:
        if os.getpid() == pid:
            with contextlib.suppress(OSError), open(path, "ab") as file:
                file.write(b"\n")

    _Noted(os, "_exit", note)
    atexit.register(note)
