"""Settings of the whole interpreter that a save needs for itself, and gives back."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
import threading
from typing import Callable

from ..channel import start_thread
from ..turns import quick_turns
from ..worker import DEPTH, STACK

#: A request passes between threads dozens of times, and at each may wait this long for the GIL.
_TURN = 2e-4


class Loan:
    def __init__(self) -> None:
        self._undo, self._lock = contextlib.ExitStack(), threading.Lock()

    def start(self, work: Callable[[], None], *, is_alone: bool) -> None:
        """On a thread with a deep stack. The user's threads keep their collector."""
        depth, limits = sys.getrecursionlimit(), gc.get_threshold()
        self._undo.enter_context(quick_turns(_TURN))
        if depth > DEPTH:
            sys.setrecursionlimit(DEPTH)
            self._put_back(sys.getrecursionlimit, sys.setrecursionlimit, depth)
        # A collection holds the GIL for as long as the heap is large.
        if is_alone:
            gc.set_threshold(0)
            self._put_back(gc.get_threshold, gc.set_threshold, *limits)
        before = threading.stack_size(STACK)
        try:
            start_thread("inline", work)
        except RuntimeError:
            self.give_back()
            raise
        finally:
            threading.stack_size(before)

    def give_back(self) -> None:
        with self._lock:
            self._undo.close()

    def _put_back(
        self, get: Callable[[], object], put: Callable[..., None], *values: float
    ) -> None:
        """Unless a task or a widget has set its own meanwhile."""
        ours = get()
        self._undo.callback(lambda: put(*values) if get() == ours else None)


def deepen_this_thread() -> bool:
    """False where Python has no call for it.

    To raise the limit itself would turn another thread's RecursionError into a crash.
    """
    if not (3, 9) <= sys.version_info < (3, 12):
        return False
    leave = ctypes.PYFUNCTYPE(None)(("Py_LeaveRecursiveCall", ctypes.pythonapi))
    for _ in range(DEPTH - sys.getrecursionlimit()):
        leave()
    return True
