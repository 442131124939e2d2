"""What the kernel's threads were doing at the moment of a fork.

Python drops other threads' frames as it starts up in a child, and no bytecode may run before that.
So the child reads them with C callables alone. In the kernel, reading a frame's locals would keep
them alive.
"""

from __future__ import annotations

import dis
import sys
import threading
import types
from functools import partial
from itertools import accumulate, chain, repeat, takewhile
from operator import attrgetter
from typing import Any, Dict, Iterable, Iterator, Tuple

from .fork import Step
from .merging import is_immutable

IN_USE = "another thread was using it as the snapshot was taken, and may have been changing it"

_DEFINITIONS = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)
_SERVING = ("ipykernel.", "IPython.")

#: A frame's code, globals and locals.
Call = Tuple[types.CodeType, Dict[str, Any], Dict[str, Any]]


def read_frames(frames: list[types.FrameType], into: list[Call]) -> Step:
    def each(name: str) -> Iterator[Any]:
        return map(attrgetter(name), frames)

    return partial(into.extend, zip(each("f_code"), each("f_globals"), map(dict, each("f_locals"))))


class OtherThreads:
    """All but the main one, the kernel's own and ours. Make it just before the fork."""

    def __init__(self) -> None:
        serving = [thread.ident for thread in threading.enumerate() if is_serving(thread)]
        self._calls: list[Call] = []
        self.exist = bool(sys._current_frames().keys() - set(serving))
        by_thread: dict[int | None, types.FrameType] = {}
        self._by_thread = by_thread
        tops: list[types.FrameType] = []
        frames: list[types.FrameType] = []
        every: Any = iter(sys._current_frames, None)
        paths: Any = map(chain, zip(tops), repeat(repeat("f_back")))
        stacks: Any = map(takewhile, repeat(bool), map(accumulate, paths, repeat(getattr)))
        #: It takes a lock, which the child would find held.
        self.steps_before: list[Step] = [partial(next, map(by_thread.update, every))]
        self.steps_after: list[Step] = [
            partial(list, map(by_thread.pop, serving, repeat(None))),
            partial(tops.extend, by_thread.values()),
            partial(frames.extend, chain.from_iterable(stacks)),
            read_frames(frames, self._calls),
            *(by_thread.clear, tops.clear, frames.clear),
        ]

    def close(self) -> None:
        """For the kernel, once it has forked."""
        self._by_thread.clear()

    def in_use(self, variables: dict[str, Any], user_ns: dict[str, Any]) -> list[str]:
        """For the fork. Those that a thread had in hand, or that its code can name."""
        held = {
            id(value)
            for _, its_globals, its_locals in self._calls
            if its_locals.keys() != its_globals.keys()
            for value in its_locals.values()
        }
        codes = [code for code, its_globals, _ in self._calls if its_globals is user_ns]
        return may_change(variables, user_ns, codes, held)


def may_change(
    variables: dict[str, Any], user_ns: dict[str, Any], codes: list[types.CodeType], held: set[int]
) -> list[str]:
    """By threads that run this code of the notebook's, and hold the objects with these ids."""
    named, bound = reach(codes, user_ns)
    return [
        name
        for name, value in variables.items()
        if name in bound or ((name in named or id(value) in held) and _can_change(value))
    ]


def is_serving(thread: threading.Thread) -> bool:
    is_marked = getattr(thread, "is_pydev_daemon_thread", False)
    is_main = thread is threading.main_thread()
    return is_main or is_marked or type(thread).__module__.startswith(_SERVING)


def _can_change(value: Any) -> bool:
    return not (issubclass(type(value), _DEFINITIONS) or is_immutable(value))


def reach(codes: Iterable[types.CodeType], user_ns: dict[str, Any]) -> tuple[set[str], set[str]]:
    """The globals that this code, and the notebook's functions that it calls, read and bind."""
    named: set[str] = set()
    bound: set[str] = set()
    pending, seen = list(codes), set()
    while pending:
        if (code := pending.pop()) in seen:
            continue
        seen.add(code)
        pending += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        for step in dis.get_instructions(code):
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                bound.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                named.add(step.argval)
                value = user_ns.get(step.argval)
                if type(value) is types.FunctionType and value.__globals__ is user_ns:
                    pending.append(value.__code__)
    return named, bound
