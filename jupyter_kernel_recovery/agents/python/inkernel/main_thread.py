"""Work on the main thread in the middle of a cell, with no signal."""

from __future__ import annotations

import ctypes
import sys
import traceback
from types import FrameType
from typing import Callable

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class OnMainThread:
    """Runs `work` between two bytecodes, with no signal. It must outlive any request.

    Python calls `bool` on it, so an interrupt passes through as it would through the cell's code.
    """

    def __init__(self, work: Callable[[FrameType | None], None]) -> None:
        self._work, self._is_asked = work, False

    def ask(self) -> None:
        if not self._is_asked:
            self._is_asked = True
            if _add_pending_call(_IS_TRUE, self):
                self._is_asked = False

    def forget(self) -> None:
        """An interrupt may have cut the last call short."""
        self._is_asked = False

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        self._is_asked = False
        self._work(sys._getframe().f_back)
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
