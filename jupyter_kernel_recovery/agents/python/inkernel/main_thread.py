"""Work on the main thread in the middle of a cell, with no signal."""

from __future__ import annotations

import ctypes
import sys
import traceback
import weakref
from types import FrameType
from typing import Callable

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class _Call:
    pass


_OVER = weakref.ref(_Call())


class OnMainThread:
    """Runs `work` between two bytecodes, with no signal. It must outlive any request.

    Python calls `bool` on it, so an interrupt passes through as it would through the cell's code.
    """

    def __init__(self, work: Callable[[FrameType | None], None]) -> None:
        self._work, self._is_asked = work, False
        #: What only the frame of a call holds, so it outlasts a tracer's last look at that frame.
        self._under_way = _OVER

    def ask(self) -> None:
        """Not while it runs: Python 3.11 spins for ever if a traced pending call finds another."""
        if not (self._is_asked or self._under_way()):
            self._is_asked = True
            if _add_pending_call(_IS_TRUE, self):
                self._is_asked = False

    def forget(self) -> None:
        """An interrupt may have cut the last call short."""
        self._is_asked, self._under_way = False, _OVER

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        call = _Call()
        self._under_way = weakref.ref(call)
        self._is_asked = False
        try:
            self._work(sys._getframe().f_back)
        except BaseException:
            # The cell may keep the traceback, and so this frame.
            del call
            raise
        return False


def is_from_outside(error: Exception) -> bool:
    """Raised by a signal's handler, which is given its caller's frame, or sent by a thread."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
        given += [item for value in given if type(value) is tuple for item in value]
        if frame.f_back and any(value is frame.f_back for value in given):
            return True
    return type(error).__module__ != "builtins" or isinstance(error, (TimeoutError, MemoryError))
