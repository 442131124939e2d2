"""Decides when, and between the rounds of which loop, a running cell is stopped for a snapshot."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import threading
import time
import traceback
from types import CodeType, FrameType
from typing import Any, Callable

from . import traps
from .loops import Loop, loops_in
from .main_thread import OnMainThread, is_from_outside
from .standing import Place, Standing, forget_locals

#: Seconds into a cell for the first, and then between two: for quick rounds, and for slow ones.
_FIRST, _EVERY, _EVERY_SLOW = 5.0, 10.0, 7.0
#: A loop is given up for one within it this long after the last snapshot, and this long after it
#: was first waited for. The next gets the last figure. So at most 15 s are lost.
_PATIENCE, _LEAST_PATIENCE, _INNER_PATIENCE = 13.0, 3.0, 1.0
#: A call that ends sooner is one step of something else, as of `df.apply`, and is not cut in two.
_LASTING = 2.0
#: The cell runs at least this many times as long as a snapshot has kept it waiting.
_SPACING = 25
_LOOK, _LONGEST_STOP = 0.25, 10.0
#: IPython's. For a cell with an `await`, ipykernel makes it a task.
_RUNS_CELL = "run_cell_async"


class _Cell:
    def __init__(self, count: int) -> None:
        self.count = count
        self.taken_at = time.monotonic()
        self.due = self.taken_at + _FIRST
        #: Which of the nested loops is waited for, since when, and until when.
        self.level = 0
        self.since: float | None = None
        self.until = 0.0
        self.outermost: Loop | None = None
        self.loops: dict[CodeType, list[Loop]] = {}


class Partials:
    def __init__(
        self,
        user_ns: dict[str, Any],
        hurry: Callable[[], None],
        give_way: Callable[[], None],
        safely: Callable[..., Any],
    ) -> None:
        """`hurry` has `tend` called at once. `give_way` ends a save that needs the cell stopped."""
        self._give_way = give_way
        self._user_ns, self._hurry, self._pid = user_ns, hurry, os.getpid()
        self._cell: _Cell | None = None
        self._trap: traps.Trap | None = None
        self._on_main = OnMainThread(lambda frame: self._in_cell(self._look, frame))
        self._safely = safely
        self._stops: list[tuple[Standing, threading.Lock]] = []
        self._looked_at = 0.0
        self._has_read_locals = False

    def begin_cell(self, count: int) -> None:
        self._on_main.forget()
        self._cell = _Cell(count)

    def end_cell(self) -> None:
        self._cell = None
        self._remove_trap()

    def note_cost(self, seconds: float) -> None:
        if cell := self._cell:
            cell.due = max(cell.due, cell.taken_at + _SPACING * seconds)

    def tend(self, take: Callable[[Standing], None], *, may_begin: bool) -> None:
        """For another thread than the main one, which waits while `take` runs."""
        while self._stops:
            standing, stop = self._stops.pop()
            try:
                take(standing)
            finally:
                stop.release()
        cell, now = self._cell, time.monotonic()
        is_due = cell and may_begin and now >= max(cell.due, self._looked_at + _LOOK)
        if is_due or (cell and self._has_read_locals):
            self._looked_at = now
            self._on_main.ask()

    def _in_cell(self, work: Callable[..., None], *arguments: Any) -> None:
        """A fault of ours stays out of the cell. A time-out that lands in here belongs to it."""
        __tracebackhide__ = True
        try:
            work(*arguments)
        except Exception as error:
            if is_from_outside(error):
                raise
            self._safely(_raise, error)

    def _look(self, innermost: FrameType | None) -> None:
        cell, now = self._cell, time.monotonic()
        if cell is None or os.getpid() != self._pid:
            return
        stack = _stack(innermost)
        if any(frame.f_globals.get("__name__") in (__name__, traps.__name__) for frame in stack):
            return
        if self._has_read_locals:
            self._has_read_locals = False
            forget_locals([frame for frame in stack if frame.f_globals is self._user_ns])
        if now < cell.due:
            return
        awaiting = [] if any(f.f_code.co_name == _RUNS_CELL for f in stack) else _awaiting()
        places = self._places(cell, awaiting or stack)
        if not (places := [p for p in places if traps.first_seen(p[0], now) <= now - _LASTING]):
            return self._remove_trap()
        if not self._choose_level(cell, places, now):
            return self._remove_trap()
        frame, loop = places[min(cell.level, len(places) - 1)]
        if not (self._trap and self._trap.is_for(frame, loop)):
            self._remove_trap()
            self._trap = traps.KIND(frame, loop, lambda at: self._in_cell(self._stop, at, loop))
            self._trap.set(frame, None if awaiting else stack[stack.index(frame) + 1 :])

    def _choose_level(self, cell: _Cell, places: list[Place], now: float) -> bool:
        """False if no loop is worth waiting for until the next snapshot is due."""
        if cell.outermost is not places[0][1]:
            cell.outermost, cell.level, cell.since = places[0][1], 0, None
        if cell.since is None:
            cell.since, cell.until = now, max(now + _LEAST_PATIENCE, cell.taken_at + _PATIENCE)
        is_too_dear, has_inner = self._trap and self._trap.is_too_dear, len(places) > cell.level + 1
        if has_inner and (is_too_dear or now >= cell.until):
            cell.level, cell.until = cell.level + 1, now + _INNER_PATIENCE
        elif is_too_dear:
            cell.due, cell.since = now + _EVERY, None
            return False
        return True

    def _places(self, cell: _Cell, stack: list[FrameType]) -> list[Place]:
        """The loops of the notebook's own code that are under way, outermost first."""
        places = []
        for frame in stack:
            if frame.f_globals is self._user_ns:
                if (code := frame.f_code) not in cell.loops:
                    cell.loops[code] = loops_in(code)
                places += [(frame, loop) for loop in cell.loops[code] if frame.f_lasti in loop.body]
        return places

    def _stop(self, frame: FrameType, loop: Loop) -> None:
        __tracebackhide__ = True
        cell, now = self._cell, time.monotonic()
        if cell is None or os.getpid() != self._pid:
            return
        traps.first_seen(frame, -math.inf)
        stack = _stack(frame)
        outer = self._places(cell, stack)
        outer = outer[: outer.index((frame, loop)) + 1]
        own = [caller for caller in stack if caller.f_globals is self._user_ns]
        standing, stop = Standing(cell.count, own, outer), threading.Lock()
        was_slow = now - (cell.since or now) >= 1
        cell.taken_at, cell.since = now, None
        cell.due = now + (_EVERY_SLOW if was_slow else _EVERY)
        stop.acquire()
        try:
            self._stops.append((standing, stop))
            self._hurry()
            # An inline save has a limit of its own. On Windows an interrupt ends no wait.
            while not stop.acquire(timeout=_LOOK):
                if time.monotonic() > now + _LONGEST_STOP and not standing.is_read_inline:
                    break
        finally:
            standing.move_on()
            self._give_way()
            self._has_read_locals = standing.is_read_inline
        self.note_cost(time.monotonic() - now)

    def _remove_trap(self) -> None:
        trap, self._trap = self._trap, None
        if trap:
            trap.remove()


def _raise(error: Exception) -> None:
    raise error


def _stack(innermost: FrameType | None) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _awaiting() -> list[FrameType]:
    """The frames of a cell that is suspended in an `await`, outermost first."""
    frames: list[FrameType] = []
    step: Any = None
    with contextlib.suppress(RuntimeError):
        coroutines = (task.get_coro() for task in asyncio.all_tasks())
        step = next((c for c in coroutines if getattr(c, "__name__", "") == _RUNS_CELL), None)
    while getattr(step, "cr_frame", None):
        frames.append(step.cr_frame)
        step = step.cr_await
    return frames
