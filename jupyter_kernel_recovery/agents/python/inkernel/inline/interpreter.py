"""Settings of the whole interpreter that a save needs for itself, and gives back."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
import threading
from collections import deque
from functools import partial
from typing import Callable

from ..channel import start_thread
from ..main_thread import OnMainThread
from ..turns import quick_turns
from ..worker import DEPTH, STACK

#: A request passes between threads dozens of times, and at each may wait this long for the GIL.
_TURN = 2e-4
#: The collector's threshold while the main thread sleeps on in a GUI's loop, and others may work.
_RARELY = 100_003


class Loan:
    """For one save at a time.

    Finalizers belong on the thread that runs cells: on another, Tk's wait for that one, or abort.
    So that thread turns the collector back on, and drops what the save has kept. For the same
    reason there is no lock here.
    """

    def __init__(self) -> None:
        self._undo: deque[Callable[[], object]] = deque()
        self._undo_on_main: deque[Callable[[], object]] = deque()
        self._on_main = OnMainThread(lambda _: self.give_back())
        self._has_collector = False

    def start(self, work: Callable[[], None], *, may_collect: bool) -> None:
        """On a thread with a deep stack."""
        self.give_back()
        depth, limits, turns = sys.getrecursionlimit(), gc.get_threshold(), contextlib.ExitStack()
        turns.enter_context(quick_turns(_TURN))
        self._undo.append(turns.close)
        if depth > DEPTH:
            sys.setrecursionlimit(DEPTH)
            self._undo.append(partial(_put_back_depth, depth))
        # A collection holds the GIL for as long as the heap is large.
        self._has_collector = not may_collect and limits[0] > 0
        if self._has_collector:
            gc.set_threshold(0)
            self._undo_on_main.append(partial(_change_threshold, limits[0], (0, _RARELY)))
        before = threading.stack_size(STACK)
        try:
            start_thread("inline", work)
        except RuntimeError:
            self.give_back()
            raise
        finally:
            threading.stack_size(before)

    def drop_later(self, objects: list[object]) -> None:
        self._undo_on_main.append(objects.clear)

    def hand_over(self) -> None:
        """For a save that ends by itself. The main thread does the rest at its next bytecode."""
        _drain(self._undo)
        if self._has_collector:
            _change_threshold(_RARELY, (0,))
        self._on_main.ask()

    def give_back(self) -> None:
        _drain(self._undo)
        _drain(self._undo_on_main)


def _drain(steps: deque[Callable[[], object]]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            steps.pop()()


def _put_back_depth(depth: int) -> None:
    """Unless a task or a widget has set its own meanwhile."""
    if sys.getrecursionlimit() == DEPTH:
        sys.setrecursionlimit(depth)


def _change_threshold(to: int, ours: tuple[int, ...]) -> None:
    if gc.get_threshold()[0] in ours:
        gc.set_threshold(to)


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
