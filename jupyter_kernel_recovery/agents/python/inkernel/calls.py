"""What each thread is in the middle of, and where to find that when Python cannot be asked."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import itertools
import sys
import threading
import traceback
import types
from typing import Any, Iterator

#: Calls that are followed, and that are kept at each end of a longer stack.
DEEPEST, KEPT = 5000, 60


def walk(frame: types.FrameType) -> list[tuple[types.FrameType, int]]:
    """Innermost first."""
    return list(itertools.islice(traceback.walk_stack(frame), DEEPEST))


def outline(frame: types.FrameType) -> list[list[Any]]:
    return _outline(walk(frame))


def shorten(calls: list[Any]) -> list[Any]:
    return calls if len(calls) <= 2 * KEPT else calls[:KEPT] + calls[-KEPT:]


def tops() -> dict[int, types.FrameType]:
    """The innermost frame of each thread, by the system's id for it. The main one comes first."""
    # Before Python 3.11.9, a collection inside that call can deadlock.
    pauses = gc.isenabled() and (3, 11) <= sys.version_info < (3, 11, 9)
    if pauses:
        gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if pauses:
            gc.enable()
    threads = (threading.main_thread(), *threading.enumerate())
    return {t.native_id: frames[t.ident] for t in threads if t.native_id and t.ident in frames}


def awaiting(loop: asyncio.AbstractEventLoop) -> Iterator[list[list[Any]]]:
    """A cell that awaits is on no thread's stack."""
    for task in asyncio.all_tasks(loop):
        frames = []
        step: Any = task.get_coro()
        while isinstance(step, types.CoroutineType) and (frame := step.cr_frame):
            frames.append((frame, frame.f_lineno))
            step = step.cr_await
        if any(frame.f_code.co_name == "run_code" for frame, _ in frames):
            yield _outline(frames[::-1])


def anatomy() -> dict[str, int]:
    """Addresses and offsets by which the server reads the stacks itself. For the main thread."""
    code = anatomy.__code__.replace(co_firstlineno=0x5EEDF00)
    size, lines = type(code).__basicsize__, getattr(code, "co_linetable", None) or code.co_lnotab
    raw = ctypes.string_at(id(code), size)

    def offset_of(value: int, width: int = 8) -> int:
        return raw.find(value.to_bytes(width, sys.byteorder))

    state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    is_usual = sys.implementation.name == "cpython" and object.__basicsize__ == 16
    facts = {
        "minor": sys.version_info[1],
        "thread": state(),
        "code_type": id(types.CodeType),
        "file": offset_of(id(code.co_filename)),
        "name": offset_of(id(code.co_name)),
        "lines": offset_of(id(lines)),
        "first_line": offset_of(code.co_firstlineno, 4),
        "bytecode": size,
        "ascii": "".__sizeof__() - 1,
        "wide": chr(0x100).__sizeof__() - 4,
    }
    return facts if is_usual and min(facts.values()) >= 0 else {}


def _outline(frames: list[tuple[types.FrameType, int]]) -> list[list[Any]]:
    return [[f.f_code.co_filename, line or 0, f.f_code.co_name] for f, line in shorten(frames)]
