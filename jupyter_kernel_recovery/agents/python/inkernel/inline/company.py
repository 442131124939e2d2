"""Who else could change the user's objects during a save: threads, tasks, signals and widgets."""

from __future__ import annotations

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

from ..mentions import is_users
from ..stacks import is_serving, may_change

#: Each call of theirs that waits does so once, and then returns.
_WAITING = ("selectors", "threading", "asyncio.windows_events")
_GUI_LOOPS = ("ipykernel.eventloops", "ipykernel._eventloop_macos", "tkinter")


class Company:
    """It holds the frame of each thread that waits. The same frame shows that it has not woken."""

    def __init__(self, *, is_main_held: bool) -> None:
        frames = _frames(is_main_held)
        self._is_main_held = is_main_held
        self._waits = {i: (f, f.f_lasti) for i, f in frames.items() if _is_waiting(f)}

    def has_stood_still(self) -> bool:
        now = {i: (frame, frame.f_lasti) for i, frame in _frames(self._is_main_held).items()}
        return now == self._waits and not _has_signal_handlers()


def is_empty() -> bool:
    """There is no thread but the main one that could ever run the user's code."""
    return not _frames(is_main_held=True) and not _has_signal_handlers()


def is_main_at_work() -> bool:
    """In a GUI's event loop it waits too, though no frame shows whether it has woken."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return not _is_waiting(frame) and frame.f_globals.get("__name__") not in _GUI_LOOPS


def users_threads() -> dict[int, list[FrameType]]:
    """Those but the main one that are in the user's own code, and their calls of it."""
    found = {
        ident: [frame for frame, _ in traceback.walk_stack(top) if _is_users(frame)]
        for ident, top in _frames(is_main_held=True).items()
    }
    return {ident: frames for ident, frames in found.items() if frames}


def in_use(variables: dict[str, Any], user_ns: dict[str, Any]) -> list[str]:
    """By what a thread was given and its code names. To read its locals would keep them alive."""
    threads = users_threads()
    held: set[int] = set()
    for thread in threading.enumerate():
        if thread.ident in threads:
            given = vars(thread)
            owner = getattr(given.get("_target"), "__self__", thread)
            held.update(
                map(id, (owner, *given.get("_args", ()), *given.get("_kwargs", {}).values()))
            )
    calls = (frame for frames in threads.values() for frame in frames)
    return may_change(variables, user_ns, [f.f_code for f in calls if f.f_globals is user_ns], held)


def _frames(is_main_held: bool) -> dict[int, FrameType]:
    main, frames = threading.main_thread(), sys._current_frames()
    for thread in threading.enumerate():
        # A subshell runs the callbacks of widgets.
        runs_users = type(thread).__name__ == "SubshellThread" or (
            thread is main and not is_main_held
        )
        target = str(getattr(vars(thread).get("_target"), "__module__", ""))
        if (is_serving(thread) or target.startswith("ipykernel.")) and not runs_users:
            frames.pop(thread.ident or 0, None)
    return frames


def _has_signal_handlers() -> bool:
    """One of the user's runs in the middle of a wait, which then goes on in the same frame."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    modules = (getattr(getattr(each, "func", each), "__module__", None) for each in handlers)
    return any(map(is_users, modules))


def _is_waiting(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _WAITING


def _is_users(frame: FrameType) -> bool:
    return is_users(frame.f_globals.get("__name__"))
