"""Settings of the whole interpreter that a save needs for itself, and gives back."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from typing import Callable

from ..channel import start_thread
from ..worker import DEPTH, STACK

#: A request passes between threads dozens of times, and at each may wait this long for the GIL.
_TURN = 2e-4


class Loan:
    def __init__(self) -> None:
        self._undo, self._lock = contextlib.ExitStack(), threading.Lock()

    def start(self, work: Callable[[], None], *, is_alone: bool) -> None:
        """On a thread with a deep stack. The user's threads keep their limit and collector."""
        turn, depth = sys.getswitchinterval(), sys.getrecursionlimit()
        sys.setswitchinterval(min(turn, _TURN))
        # Python keeps whole microseconds, and rounds down.
        self._undo.callback(sys.setswitchinterval, turn + 5e-7)
        if is_alone or depth > DEPTH:
            sys.setrecursionlimit(DEPTH)
            self._undo.callback(_put_back_depth, depth)
        # A collection holds the GIL for as long as the heap is large.
        if is_alone and gc.isenabled():
            gc.disable()
            self._undo.callback(gc.enable)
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


def _put_back_depth(depth: int) -> None:
    """Unless a task or a widget has set its own meanwhile."""
    if sys.getrecursionlimit() == DEPTH:
        sys.setrecursionlimit(depth)
