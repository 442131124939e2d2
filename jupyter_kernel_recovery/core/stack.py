"""What a living kernel is in the middle of. `python -m tools.api` publishes `Stack`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .activity import Activity, describe
from .evidence import Frame
from .text import one_line

#: A file, a line and a function.
Call = tuple[str, int, str]

_STRING = re.compile(r"""(['"])(?:\\.?|(?!\1).)*(?:\1|$)""")


@dataclass(frozen=True)
class Stack:
    """What a kernel is doing now."""

    #: The running cell's line first, and then the calls under it. Empty where no code of the
    #: user's runs, and for languages other than Python.
    frames: tuple[Frame, ...]
    #: Whether it computes or waits, and for what, in words.
    activity: str


@dataclass(frozen=True)
class WorkerPids:
    """Of multiprocessing's workers."""

    living: Sequence[int] = ()
    #: A pool has lost them. The kernel waits for the job that one had; or only on that pool.
    awaited: Sequence[int] = ()
    maybe_awaited: Sequence[int] = ()


@dataclass(frozen=True)
class Sight:
    """All that one look at a kernel found."""

    frames: tuple[Frame, ...] = ()
    activity: Activity | None = None
    workers: WorkerPids = WorkerPids()
    #: Another thread runs code from a cell, or is a timer that will.
    has_own_threads: bool = False
    #: Otherwise the frames are of another thread, which may be what holds the kernel up.
    is_of_main: bool = True

    @property
    def stack(self) -> Stack:
        return Stack(self.frames, f"The kernel {describe(self.activity)}.")

    @property
    def words(self) -> str:
        """Sentences on where it is, and what it does there."""
        doing = f"It {describe(self.activity)}." if self.activity else ""
        who = "It" if self.is_of_main else "One of its threads"
        return f"{who} is at {_where(self.frames)}. {doing}".strip() if self.frames else doing


def _where(frames: Sequence[Frame]) -> str:
    own = next((frame for frame in reversed(frames) if frame.in_cell), frames[-1])
    inside = "" if own.function == "<module>" else f", in {one_line(own.function, 80)}()"
    place = "a cell" if own.in_cell else one_line(own.file, 200)
    place = "the cell" if own.in_cell and own is frames[0] and not inside else place
    # These words go to the log and into events, and a string may be a password.
    code = one_line(_STRING.sub(r"\1…\1", own.source).replace("`", "'"), 120)
    source = f": `{code}`" if code else ""
    return f"line {own.line} of {place}{inside}{source}"
