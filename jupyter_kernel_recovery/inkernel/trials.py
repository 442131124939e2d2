"""Loads and closes saved objects in the sandbox, to see what a restored copy would do.

It comes after all the pickling, in a worker whose memory is then thrown away.
"""

from __future__ import annotations

import contextlib
import copy
from operator import methodcaller
from typing import Any, Callable

from . import outside
from .sandbox.policy import Attempt

#: Objects of one class that are tried.
_SAMPLE = 32


def key_of(kind: type) -> str:
    """The same in the kernel and in each of its forks. A class that is defined again is new."""
    return f"{id(kind)} {kind.__qualname__}"


class Trials:
    def __init__(self) -> None:
        #: For each class, objects and the index of the variable that holds each.
        self._samples: dict[type, list[tuple[Any, int]]] = {}

    def consider(self, value: Any, index: int) -> None:
        kind: type = type(value)
        if outside.closers(kind) or outside.may_write_when_loaded(kind):
            sample = self._samples.setdefault(kind, [])
            if len(sample) < _SAMPLE:
                sample.append((value, index))

    def run(
        self, begin_variable: Callable[[int], None], attempted: Callable[[], Attempt]
    ) -> dict[str, str]:
        """Returns the classes that must be left out, and why."""

        def attempts(kind: type, action: Callable[[Any], object]) -> Attempt:
            found = Attempt.NONE
            for value, index in self._samples[kind]:
                begin_variable(index)
                with contextlib.suppress(BaseException):
                    action(value)
                found |= attempted()
            return found

        verdicts = {}
        for kind in filter(outside.may_write_when_loaded, self._samples):
            # To reconnect, or to open a file again, is what a loader is for.
            if attempts(kind, copy.copy) & Attempt.DESTROY:
                words = f"an object that overwrites a file when it is loaded ({kind.__name__})"
                verdicts[key_of(kind)] = words
        for kind in self._samples:
            for closer in reversed(outside.closers(kind)):
                if attempts(kind, methodcaller(closer, *outside.CLOSERS[closer])):
                    verdicts[key_of(kind)] = outside.writes_when_closed(kind)
        return verdicts
