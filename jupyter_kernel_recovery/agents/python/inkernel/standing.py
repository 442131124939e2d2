"""Where a cell stands as a partial snapshot is taken, in the words that the user is given."""

from __future__ import annotations

import inspect
import numbers
import sys
from types import FrameType
from typing import Any, Tuple

from .chunks import NoSnapshot
from .fork import Step
from .loops import Loop
from .namespace import Namespace
from .opt_out import OPT_OUT
from .stacks import Call, read_frames

Place = Tuple[FrameType, Loop]

_MOST_SHOWN, _LONGEST = 3, 40


class Standing:
    """Made on the main thread, which then waits. `name_locals` and `describe` follow `steps`."""

    def __init__(self, cell: int, frames: list[FrameType], places: list[Place]) -> None:
        """`frames` are those of the notebook's own code. The last place has just come round."""
        frame, loop = places[-1]
        in_cell = [f for f in frames if f.f_code.co_filename == frames[0].f_code.co_filename]
        self._cell, self._line = cell, loop.line if in_cell[-1] is frame else in_cell[-1].f_lineno
        self._loops = [loop for _, loop in places]
        self._frames = [frame for frame, _ in places]
        self._function_frames = [f for f in frames if f.f_code.co_flags & inspect.CO_OPTIMIZED]
        self._calls: list[Call] = []
        self._function_calls: list[Call] = []
        self._locals: list[str] = []
        self.is_read_inline = self.has_moved_on = False
        self._cautions = ["An outer loop was in the middle of a round."] * (len(places) > 1)
        self.steps: list[Step] = [
            read_frames(self._frames, self._calls),
            read_frames(self._function_frames, self._function_calls),
        ]

    def read_inline(self) -> None:
        """Before Python 3.13 each frame then keeps a copy of its locals, until `forget_locals`."""
        self.is_read_inline = True
        for step in self.steps:
            step()

    def move_on(self) -> None:
        self.has_moved_on = True
        self._calls.clear()
        self._function_calls.clear()
        self._frames.clear()
        self._function_frames.clear()

    def name_locals(self, namespace: Namespace) -> None:
        """Makes `history`, of a running `train()`, the global `train_history`."""
        # A secret passes into locals whose names the user has had no reason to list.
        if self._function_calls and namespace.opted_out():
            self._cautions.append(f"Local variables are not saved while `{OPT_OUT}` lists a name.")
            return
        for code, _, its_locals in self._function_calls:
            for local, value in its_locals.items():
                if (name := f"{code.co_name}_{local}").isidentifier():
                    self._locals.append(namespace.add_local(name, value, self._cell))

    def describe(self, secret: set[str]) -> dict[str, Any]:
        if not self._calls:
            raise NoSnapshot("the cell had moved on")
        shown: dict[str, str] = {}
        for loop, (_, its_globals, its_locals) in zip(self._loops, self._calls):
            values = {n: its_locals.get(n, its_globals.get(n)) for n in loop.counters}
            words = [(n, text) for n in values if n not in secret and (text := _show(values[n]))]
            shown.update(words if loop.is_for else words[:1])
        progress = ", ".join(f"{name} = {text}" for name, text in list(shown.items())[:_MOST_SHOWN])
        where = {"cell": self._cell, "line": self._line, "progress": progress}
        return {"partial": where, "locals": self._locals, "cautions": self._cautions}


def forget_locals(frames: list[FrameType]) -> None:
    """The copy would keep a value alive that its function has long replaced."""
    if sys.version_info < (3, 13) and sys.gettrace() is None:
        for frame in frames:
            # With more references, the function's own code has called `locals()`.
            if (
                frame.f_code.co_flags & inspect.CO_OPTIMIZED
                and sys.getrefcount(frame.f_locals) <= 2
            ):
                copied = frame.f_locals
                for name in copied.keys() & {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}:
                    del copied[name]


def _show(value: Any) -> str | None:
    """No code of the user's is run for this, since it is outside the sandbox."""
    kind = type(value)
    is_number = kind.__module__ in ("builtins", "numpy") and issubclass(kind, numbers.Real)
    if kind is int and value.bit_length() > 3 * _LONGEST:
        return None
    if is_number or kind.__module__ in ("pathlib", "pathlib._local", "datetime"):
        text = str(value)
    elif kind is str:
        text = repr(value[: _LONGEST + 1])
    else:
        return None
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
