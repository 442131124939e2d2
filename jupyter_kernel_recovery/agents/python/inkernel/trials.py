"""Loads and closes saved objects in the sandbox, to see what a restored copy would do.

It comes after all the pickling, in a worker whose memory is then thrown away.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import io
import os
import tempfile
import time
import weakref
from operator import methodcaller
from typing import Any, Callable

from . import outside
from .sandbox.policy import Attempt

#: Objects of one class that are tried, and the seconds after which no more of them are.
_SAMPLE, _SLOW = 32, 0.5


def key_of(kind: type) -> str:
    """The same in the kernel and in each of its forks. A class that is defined again is new."""
    return f"{id(kind)} {kind.__qualname__}"


class Trials:
    def __init__(self) -> None:
        #: For each class, objects and the variable or setting that holds each.
        self._samples: dict[type, list[tuple[Any, int | str]]] = {}

    def consider(self, value: Any, owner: int | str) -> None:
        kind: type = type(value)
        if outside.closers(kind) or outside.may_write_when_loaded(kind):
            sample = self._samples.setdefault(kind, [])
            if len(sample) < _SAMPLE:
                sample.append((value, owner))

    def run(
        self,
        begin_trial: Callable[[int | str], None],
        attempted: Callable[[], Attempt],
        known: dict[str, str],
    ) -> dict[str, str]:
        """Returns the classes that must be left out, and why.

        One that is slow to load goes into `known` with no reason, and is not loaded again.
        """

        def attempts(kind: type, action: Callable[[Any], object]) -> Attempt:
            found, deadline = Attempt.NONE, time.monotonic() + _SLOW
            for value, owner in self._samples[kind]:
                begin_trial(owner)
                with contextlib.suppress(BaseException):
                    action(value)
                found |= attempted()
                if time.monotonic() > deadline:
                    known.setdefault(key_of(kind), "")
                    break
            return found

        verdicts = {}
        loader = _Loader()
        for kind in filter(outside.may_write_when_loaded, self._samples):
            if key_of(kind) in known:
                continue
            # To open a local database again, or to lock a file, is what a loader is for.
            effects = attempts(kind, loader.load) & ~(Attempt.DATABASE | Attempt.LOCK)
            if effects & Attempt.CONNECT:
                verdicts[key_of(kind)] = (
                    f"an object that would connect as it is loaded ({kind.__name__})"
                )
            elif loader.has_written() or effects:
                words = (
                    f"an object that acts outside the kernel when it is loaded ({kind.__name__})"
                )
                verdicts[key_of(kind)] = words
            if loader.has_left_a_callback():
                verdicts[key_of(kind)] = outside.writes_when_closed(kind)
        for kind, samples in self._samples.items():
            if outside.closers(kind) and outside.closes_through_a_part(samples[0][0]):
                verdicts[key_of(kind)] = outside.writes_when_closed(kind)
            for closer in reversed(outside.closers(kind)):
                if attempts(kind, methodcaller(closer, *outside.CLOSERS[closer])):
                    verdicts[key_of(kind)] = outside.writes_when_closed(kind)
        return verdicts


class _Loader:
    """Makes an object again as a restore would, and sees what that does."""

    def __init__(self) -> None:
        self._stand_ins: list[Any] = []
        self._callbacks = 0
        #: Never collected, since that is the next trial.
        self._made: list[Any] = []

    def load(self, value: Any) -> None:
        make, arguments, *rest = value.__reduce_ex__(5)
        real = open, atexit.register, weakref.finalize.__init__

        def open_file(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
            # To open a log again changes nothing. Only what is then written does.
            if "a" not in mode:
                return real[0](file, mode, *more, **options)
            self._stand_ins.append(real[0](tempfile.mkstemp()[1], mode, *more, **options))
            return self._stand_ins[-1]

        def note(first: Any = None, *_: Any, **__: Any) -> Any:
            self._callbacks += 1
            return None if isinstance(first, weakref.finalize) else first

        _replace(open_file, note, note)
        try:
            self._made.append(made := make(*arguments))
            if rest and rest[0] is not None and hasattr(type(made), "__setstate__"):
                made.__setstate__(rest[0])
        finally:
            _replace(*real)

    def has_written(self) -> bool:
        files, self._stand_ins = self._stand_ins, []
        for file in files:
            file.close()
        return any(os.path.getsize(file.name) for file in files)

    def has_left_a_callback(self) -> bool:
        """For when the copy is collected, or the kernel exits."""
        count, self._callbacks = self._callbacks, 0
        return count > 0


def _replace(open_file: Any, register: Any, finalize: Any) -> None:
    builtins.open = io.open = open_file
    atexit.register = register
    weakref.finalize.__init__ = finalize  # type: ignore[method-assign]
