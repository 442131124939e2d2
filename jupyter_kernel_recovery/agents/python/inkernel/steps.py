"""Refuses the one step of a growing loop that would not fit in memory.

A signal is obeyed between two steps, so it comes too late if a step is larger than the room that is
left. RLIMIT_DATA can refuse the step's allocation, but it also counts memory that is reserved and
never used. So it is set only while a line runs that has filled memory time after time, and whose
last runs say that this one will not fit. If this run is smaller after all, it goes through. If it
comes to code that the others did not, or starts a thread or a process, the limit is lifted.
"""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Callable

from . import room, traps
from .procfs import read_counters
from .protocol import Cgroup, WatchSteps

if sys.platform != "win32":
    import resource

#: Smaller steps are stopped in time by the signal.
_STEP = 2 * 2**20
#: How far the server's readings may fall short of a peak.
_UNSEEN = 8 * 2**20
#: Tracing ends after this many of the loop's own lines, or events of any kind, with no step.
_MOST_LINES, _MOST_EVENTS = 60, 50_000
#: In threading, subprocess and multiprocessing. A stack is all reserve, and a child would inherit.
_STARTERS = frozenset(("Thread.start", "Popen._execute_child", "Popen._launch"))


@dataclass(frozen=True)
class _Run:
    """One run of a line, in bytes."""

    filled: int
    reserved: int
    #: The most that the cgroup had held by its end.
    peak: int


class StepLimit:
    def __init__(self, make_error: Callable[[WatchSteps], BaseException]) -> None:
        self._make_error = make_error
        self._order: WatchSteps | None = None
        self._cgroup: Cgroup | None = None
        self._runs: dict[tuple[CodeType, int], list[_Run]] = {}
        #: For each frame that is followed, by id: its line, and the status as that began.
        self._lines: dict[int, tuple[int, dict[str, int]] | None] = {}
        self._visited: set[tuple[CodeType, int]] = set()
        self._peak = self._idle_lines = self._idle_events = 0
        #: The frame whose line has the limit, and the limits that it replaced.
        self._limited: tuple[int, tuple[int, int]] | None = None
        self._pid = os.getpid()

    def follow(self, frames: list[FrameType], order: WatchSteps, cgroup: Cgroup) -> None:
        """The cell has taken memory to a new height. A debugger's tracing is left alone."""
        self._order, self._cgroup, self._peak = order, cgroup, max(self._peak, order.total)
        self._idle_lines = self._idle_events = 0
        traps.stand_back()
        if sys.gettrace() in (None, self._count):
            for frame in frames:
                if frame.f_trace != self._trace:
                    frame.f_trace, self._lines[id(frame)] = self._trace, None
            sys.settrace(self._count)

    def let_go(self) -> None:
        self._lift()
        self._lines.clear()
        if sys.gettrace() == self._count:
            sys.settrace(None)

    def end_cell(self) -> None:
        if self._order:
            self.let_go()
            self._order, self._runs, self._visited, self._peak = None, {}, set(), 0

    def _visit(self, frame: FrameType) -> None:
        place = (frame.f_code, frame.f_lineno)
        is_new = place not in self._visited and frame.f_globals.get("__package__") != __package__
        if self._limited and (is_new or frame.f_code.co_qualname in _STARTERS):
            # The line stays `_limited`: it may have come here to raise its MemoryError.
            resource.setrlimit(resource.RLIMIT_DATA, self._limited[1])
        self._visited.add(place)

    def _count(self, frame: FrameType, event: str, _argument: Any) -> Any:
        """Code that does much and grows little must not stay slow."""
        self._idle_events += 1
        if event in ("call", "line"):
            self._visit(frame)
        if self._idle_events > _MOST_EVENTS:
            self.let_go()
        return self._count

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        __tracebackhide__ = True
        was_limited = self._limited is not None and self._limited[0] == id(frame)
        if was_limited:
            self._lift()
        refused = was_limited and event == "exception" and isinstance(argument[1], MemoryError)
        if refused and self._order:
            self.let_go()
            # Python has already added this frame to the traceback, and will not do so again.
            raise self._make_error(self._order).with_traceback(argument[2]) from None
        if os.getpid() != self._pid or self._idle_lines > _MOST_LINES:
            self.let_go()
        elif event in ("line", "return"):
            status = _status()
            self._end_line(frame, status)
            if event == "line":
                self._visit(frame)
                self._lines[id(frame)] = (frame.f_lineno, status)
                self._limit_if_doomed(frame, status)
        return self._trace

    def _end_line(self, frame: FrameType, status: dict[str, int]) -> None:
        self._idle_lines += 1
        if began := self._lines.pop(id(frame), None):
            line, before = began
            filled, reserved = (status[name] - before[name] for name in ("RssAnon", "VmData"))
            if filled >= _STEP and before["VmData"]:
                self._idle_lines = self._idle_events = 0
                self._peak = max(self._peak, self._held())
                runs = self._runs.setdefault((frame.f_code, line), [])
                runs[:] = [*runs[-3:], _Run(filled, reserved, self._peak)]

    def _limit_if_doomed(self, frame: FrameType, status: dict[str, int]) -> None:
        runs = self._runs.get((frame.f_code, frame.f_lineno))
        if not (runs and self._order) or self._limited or not status["VmData"]:
            return
        last, line = runs[-1], self._order.line
        rise = max(last.filled, (last.peak - runs[0].peak) // len(runs))
        if last.peak + 2 * rise + _UNSEEN < line:
            return
        # What it has reserved and not used, for good or for a moment, it may reserve again.
        for_a_moment = status["VmPeak"] - status["VmSize"] - (status["VmHWM"] - status["VmRSS"])
        unused = max(0, last.reserved - last.filled) + max(0, for_a_moment)
        ceiling = status["VmData"] + max(_STEP, line - self._held()) + unused
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or ceiling < soft:
            self._limited = (id(frame), (soft, hard))
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))

    def _lift(self) -> None:
        if limited := self._limited:
            resource.setrlimit(resource.RLIMIT_DATA, limited[1])
            self._limited = None

    def _held(self) -> int:
        assert self._cgroup
        stat = read_counters(os.path.join(self._cgroup.folder, "memory.stat"))
        return room.held(stat, self._cgroup.version) or 0


def _status() -> dict[str, int]:
    """What cannot be read, as when the cell has used up its descriptors, is zero."""
    counters = read_counters("/proc/self/status")
    names = ("RssAnon", "VmData", "VmPeak", "VmSize", "VmHWM", "VmRSS")
    return {name: counters.get(name, 0) * 1024 for name in names}
