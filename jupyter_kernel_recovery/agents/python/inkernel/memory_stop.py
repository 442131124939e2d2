"""Stops the running cell with a MemoryError when the memory guard asks."""

from __future__ import annotations

import _thread
import contextlib
import gc
import inspect
import signal
import sys
import time
import traceback
from types import FrameType
from typing import Callable

from . import largest, linux
from .channel import start_thread
from .main_thread import OnMainThread
from .namespace import Namespace
from .protocol import Cgroup, StopCell, WatchSteps
from .steps import StepLimit

#: Seconds that the signal waits for its order, and after a stop in which it is taken for an echo.
_ORDER_WAIT, _ECHO = 1.5, 0.1
#: Seconds between two attempts to stop a cell without a signal.
_AGAIN = 0.02
#: For a cell that has caught the first error and grown on: `except Exception` lets this one pass.
_Insistent: type[BaseException] = type("MemoryError", (BaseException,), {"__module__": "builtins"})


class MemoryStop:
    def __init__(
        self,
        namespace: Namespace,
        is_running: Callable[[str | None], bool],
        on_stopped: Callable[[bool], None],
        stop_signal: int | None,
    ) -> None:
        """`on_stopped` is told whether it is the cell's first stop."""
        self._namespace, self._is_running, self._on_stopped = namespace, is_running, on_stopped
        self._raised: list[BaseException] = []
        self._stop: StopCell | None = None
        self._watch: tuple[WatchSteps, Cgroup] | None = None
        self._stopped_at = 0.0
        self._steps = StepLimit(self._error)
        self._signal = stop_signal
        self._between_steps = OnMainThread(self._stop_if_ordered)
        if stop_signal:
            signal.signal(stop_signal, self._memory_guard)

    def order_stop(self, order: StopCell) -> None:
        def insist() -> None:
            # The main thread may have been outside the cell's own code.
            while self._stop is order and self._is_running(order.msg_id):
                self._between_steps.ask()
                time.sleep(_AGAIN)

        self._stop = order
        if not self._signal:
            self._between_steps.ask()
            start_thread("stop", insist)

    def order_watch(self, order: WatchSteps, cgroup: Cgroup) -> None:
        """No real signal is sent for this, since it would cut short a cell's system calls."""
        number = self._signal
        is_ours = number is not None and signal.getsignal(number) == self._memory_guard
        if sys.version_info >= (3, 11) and number and is_ours:
            self._watch = order, cgroup
            _thread.interrupt_main(number)  # type: ignore[arg-type]

    def end_cell(self) -> None:
        """Free what the stopped cell's frames held, which IPython keeps for %debug."""
        self._steps.end_cell()
        self._stop = None
        self._between_steps.forget()
        if not self._raised:
            return
        while self._raised:
            for frame, _ in traceback.walk_tb(self._raised.pop().__traceback__):
                with contextlib.suppress(RuntimeError):
                    frame.clear()
                    # Before Python 3.13 this is a copy, which IPython made to show the traceback.
                    if (
                        frame.f_code.co_flags & inspect.CO_OPTIMIZED
                        and type(frame.f_locals) is dict
                    ):
                        frame.f_locals.clear()
        gc.collect()
        with contextlib.suppress(AttributeError):
            linux.libc.malloc_trim(0)

    def _memory_guard(self, _signal: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        watch, self._watch = self._watch, None
        if not (frames := _users_frames(frame)):
            return
        if watch and self._is_running(watch[0].msg_id):
            self._steps.follow(frames, *watch)
        if not watch and time.monotonic() - self._stopped_at > _ECHO:
            # The thread that reads the order needs the GIL. Meanwhile the cell cannot grow.
            deadline = time.monotonic() + _ORDER_WAIT
            while not self._stop and time.monotonic() < deadline:
                time.sleep(0.001)
        self._raise_if_ordered()

    def _stop_if_ordered(self, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if _users_frames(frame):
            self._raise_if_ordered()

    def _raise_if_ordered(self) -> None:
        __tracebackhide__ = True
        if self._stop and self._is_running(self._stop.msg_id):
            self._steps.let_go()
            raise self._error(self._stop)

    def _error(self, order: StopCell | WatchSteps) -> BaseException:
        held = self._namespace
        sizes = largest.largest(held.variables(), held.results()) if order.name_largest else []
        kind = _Insistent if self._raised else MemoryError
        error = kind(order.text + largest.describe(sizes))
        # IPython's own traceback would load and parse more than there is room for.
        error._render_traceback_ = lambda: _render(error)  # type: ignore[attr-defined]
        self._raised.append(error)
        # Last, so that this error also answers an order that came meanwhile.
        self._stop, self._stopped_at = None, time.monotonic()
        self._on_stopped(len(self._raised) == 1)
        return error


def _users_frames(frame: FrameType | None) -> list[FrameType]:
    """Empty outside a cell's code, where an exception would lose the kernel's reply."""
    frames = [caller for caller, _ in traceback.walk_stack(frame)] if frame else []
    names = [caller.f_code.co_name for caller in frames]
    if "run_code" not in names or {"showtraceback", "_memory_guard", "_error"} & set(names):
        return []
    return [caller for caller in frames[: names.index("run_code")] if not _is_ours(caller)]


def _is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__package__") == __package__)


def _render(error: BaseException) -> list[str]:
    calls = [call for call in traceback.walk_tb(error.__traceback__) if not _is_ours(call[0])]
    lines = traceback.StackSummary.extract(iter(calls[1:])).format()
    return ["Traceback (most recent call last):", *map(str.rstrip, lines), f"MemoryError: {error}"]
