"""Calls back once, on the main thread, as one frame's loop comes round. It then leaves no trace."""

from __future__ import annotations

import inspect
import math
import sys
import threading
from functools import partial
from types import FrameType
from typing import Any, Callable

from .loops import Loop

#: A debugger puts functions of its own in their place, which warn.
_get_trace, _set_trace = sys.gettrace, sys.settrace
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
#: Lines that may be traced while waiting, which takes about 0.3 s, and what a call counts for.
_MOST_LINES, _CALL = 10**6, 5
#: The ids of `sys.monitoring` that are meant for no kind of tool.
_FREE_TOOLS = (4, 3)


class Trap:
    """It holds no frame, which would keep that frame's variables alive."""

    def __init__(self, frame: FrameType, loop: Loop, on_round: Callable[[FrameType], None]) -> None:
        self._frame_id, self._code, self._loop = id(frame), frame.f_code, loop
        self._on_round = on_round
        self.is_set = False
        #: It was taken away, since waiting slowed the cell.
        self.is_too_dear = False

    def is_for(self, frame: FrameType, loop: Loop) -> bool:
        return self.is_set and id(frame) == self._frame_id and loop is self._loop

    def set(self, frame: FrameType, callees: list[FrameType] | None) -> None:
        """`callees` are the frames that it is waiting for, in order. None if it is suspended."""
        raise NotImplementedError

    def remove(self) -> None:
        raise NotImplementedError


class _Monitor(Trap):
    """From Python 3.12. Only the place that is waited for costs anything."""

    _api: Any = getattr(sys, "monitoring", None)

    def set(self, frame: FrameType, callees: list[FrameType] | None) -> None:
        api = self._api
        for tool in _FREE_TOOLS:
            if api.get_tool(tool) is None:
                self._tool = tool
                api.use_tool_id(self._tool, "jupyter-kernel-recovery")
                self.is_set = True
                api.register_callback(self._tool, api.events.JUMP, self._on_jump)
                api.register_callback(self._tool, api.events.INSTRUCTION, self._on_instruction)
                more = 0 if self._loop.retest is None else api.events.INSTRUCTION
                api.set_local_events(self._tool, self._code, api.events.JUMP | more)
                return

    def remove(self) -> None:
        if self.is_set:
            self.is_set = False
            self._api.set_local_events(self._tool, self._code, 0)
            self._api.register_callback(self._tool, self._api.events.JUMP, None)
            self._api.register_callback(self._tool, self._api.events.INSTRUCTION, None)
            self._api.free_tool_id(self._tool)

    def _on_jump(self, _code: object, source: int, target: int) -> Any:
        __tracebackhide__ = True
        if target not in self._loop.heads or source not in self._loop.body:
            return self._api.DISABLE
        return self._spring(sys._getframe(1))

    def _on_instruction(self, _code: object, offset: int) -> Any:
        __tracebackhide__ = True
        return self._spring(sys._getframe(1)) if offset == self._loop.retest else self._api.DISABLE

    def _spring(self, frame: FrameType) -> Any:
        __tracebackhide__ = True
        if id(frame) == self._frame_id:
            self.remove()
            self._on_round(frame)


class _Tracer(Trap):
    """Tracing slows every frame, so it is off for the length of each call that the loop makes.

    A callee's trace function is a token, which turns tracing on again as it goes with that frame.
    """

    def is_for(self, frame: FrameType, loop: Loop) -> bool:
        return super().is_for(frame, loop) and frame.f_trace == self._on_line

    def set(self, frame: FrameType, callees: list[FrameType] | None) -> None:
        if _get_trace() is not None:
            return
        self.is_set, self._left = True, _MOST_LINES
        self._instead: dict[Any, Any] = {None: self._on_call}
        # Made of C callables, since an interrupt that came in a finalizer would be lost.
        chosen = map(self._instead.get, iter(_get_trace, 0), iter(_get_trace, 0))
        resume = partial(next, map(_set_trace, chosen))
        self._token = type("Token", (_Mark,), {"__del__": resume})
        frame.f_trace, frame.f_trace_opcodes = self._on_line, self._loop.retest_shares_a_line
        for callee in callees or ():
            if not callee.f_code.co_flags & _RESUMABLE:
                callee.f_trace = self._token()
                return
        _set_trace(self._on_call)

    def remove(self) -> None:
        if self.is_set:
            self.is_set = False
            self._instead.clear()
        if _get_trace() == self._on_call:
            _set_trace(None)

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        __tracebackhide__ = True
        self._left -= _CALL
        if threading.current_thread() is not threading.main_thread():
            _set_trace(None)
        elif self._left < 0 or not self.is_set:
            self._give_up()
        elif not (frame.f_code.co_flags & _RESUMABLE or self._may_resume_loop(frame)):
            _set_trace(None)
            return self._token()
        return None

    def _may_resume_loop(self, call: FrameType) -> bool:
        return bool(self._code.co_flags & _RESUMABLE) and id(call.f_back) != self._frame_id

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> None:
        __tracebackhide__ = True
        self._left -= 1
        loop, at = self._loop, frame.f_lasti
        is_round = at in loop.heads and event == "line"
        is_round |= at == loop.retest and event in ("line", "opcode")
        frame.f_trace_opcodes = False
        if is_round and self.is_set:
            frame.f_trace = None
            self.remove()
            self._on_round(frame)
            if sys.version_info < (3, 11):
                # These are written back when we return, and another thread may have changed one.
                _ = frame.f_locals
        elif self._left < 0 or not self.is_set:
            frame.f_trace = None
            self._give_up()
        elif loop.retest_shares_a_line and frame.f_lineno == loop.line:
            frame.f_trace_opcodes = True

    def _give_up(self) -> None:
        self.is_too_dear |= self.is_set
        self.remove()


class _Mark:
    """As a frame's trace function, it tells the frame from one that had its address before."""

    def __call__(self, *_: object) -> None:
        return None


def first_seen(frame: FrameType, now: float) -> float:
    """When this was first asked of a function's call. Any other frame counts as old."""
    if frame.f_code.co_flags & (inspect.CO_OPTIMIZED | _RESUMABLE) != inspect.CO_OPTIMIZED:
        return -math.inf
    mark = frame.f_trace = frame.f_trace or _Mark()
    return float(vars(mark).setdefault("seen", now)) if isinstance(mark, _Mark) else -math.inf


def stand_back() -> None:
    """For one who needs the trace function more."""
    if isinstance(trap := getattr(_get_trace(), "__self__", None), _Tracer):
        trap.remove()


KIND: type[Trap] = _Monitor if sys.version_info >= (3, 12) else _Tracer
