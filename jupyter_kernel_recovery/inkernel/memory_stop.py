"""Stops the running cell with a MemoryError when the memory guard asks."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import inspect
import json
import os
import signal
import traceback
from types import FrameType
from typing import Any, Callable

from . import largest, layout
from .namespace import Namespace


class MemoryStop:
    def __init__(
        self, folder: str, namespace: Namespace, is_running: Callable[[str], bool]
    ) -> None:
        self._path = os.path.join(folder, layout.STOP)
        self._namespace = namespace
        self._is_running = is_running
        self._raised: list[BaseException] = []
        if layout.STOP_SIGNAL is not None:
            signal.signal(layout.STOP_SIGNAL, self._memory_guard)

    def end_cell(self) -> None:
        """Free what the stopped cell's frames held, which IPython keeps for %debug."""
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
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

    def _memory_guard(self, _signal: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        order = self._read_order()
        if not self._is_running(order.get("msg_id", "")) or not _runs_users_code(frame):
            return
        sizes = largest.largest(self._namespace.variables())
        self._raised.append(MemoryError(order["text"] + largest.describe(sizes)))
        # Last, so that this error also answers an order that came meanwhile.
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        raise self._raised[-1]

    def _read_order(self) -> dict[str, Any]:
        try:
            with open(self._path, encoding="utf-8") as file:
                return dict(json.load(file))
        except (OSError, ValueError):
            return {}


def _runs_users_code(frame: FrameType | None) -> bool:
    """An exception anywhere else would land in the kernel's machinery, and lose the reply."""
    names = [caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)] if frame else []
    return "run_code" in names[1:] and not {"showtraceback", "_memory_guard"} & set(names)
