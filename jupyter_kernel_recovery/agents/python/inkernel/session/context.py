"""The context variables that cells see, as decimal's and NumPy's settings are.

ipykernel runs cells in a context of their own, which a timer or a restore is not in.
"""

from __future__ import annotations

import contextvars
from typing import Any, Callable, TypeVar

T = TypeVar("T")


class CellContext:
    def __init__(self) -> None:
        #: As the last cell left it.
        self.last = contextvars.copy_context()
        self._owed: dict[contextvars.ContextVar[Any], Any] = {}

    def begin_cell(self) -> None:
        while self._owed:
            variable, value = self._owed.popitem()
            variable.set(value)

    def end_cell(self) -> None:
        self.last = contextvars.copy_context()

    def run(self, work: Callable[[], T]) -> T:
        """What it sets is there for the next cell."""
        before, self.last = self.last, self.last.copy()
        try:
            return self.last.run(work)
        finally:
            now = self.last.items()
            self._owed.update(pair for pair in now if before.get(pair[0], self) is not pair[1])
