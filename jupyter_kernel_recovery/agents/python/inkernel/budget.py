"""How long snapshots may keep the user waiting: a tenth of the work that they save, and a little.

All figures are seconds. The user waits for a fork, and then for each page that a cell changes while
the fork shares it; or for all of an inline save.
"""

from __future__ import annotations

import math
import re

SHARE, ALLOWANCE = 0.1, 0.75
#: Of the allowance: what a queue of like cells may use, and what one fork's copying may.
_FOR_LIKE_CELLS, _FOR_COPYING = 0.1, 0.3
#: Any fork takes a moment, and then the kernel copies the pages of its own code's objects. That has
#: an allowance of its own, enough for a hundred instant cells that are sent one by one.
ROUTINE = 3.0
#: About this much of any cell's time is ipykernel's own.
_NOT_WORK = 0.002
#: The allowance comes back at this rate while no cell runs.
_REFILL = 0.02
#: Copying that any fork may cause. Less could not be measured.
LEAST = 0.04
#: Quiet that shows that nobody is waiting. After a fork was too dear, it is this many times that.
_QUIET, _LONGEST_QUIET, _PATIENCE = 0.02, 5.0, 20
_MOST_SHAPES = 1000
_NUMBERED = re.compile(r"\b\w*\d\w*")


def shape_of(code: str) -> int:
    """The same for cells that differ only in their numbers."""
    return hash(_NUMBERED.sub("", code[:2000]))


class Budget:
    def __init__(self) -> None:
        #: All that cells have run for, and how much of that is on disk.
        self.worked = self._saved = 0.0
        self.credit, self._routine = ALLOWANCE, ROUTINE
        #: By shape: what a fork is expected to cost while such a cell runs, if that is too much.
        self._dear: dict[int, float] = {}

    @property
    def unsaved(self) -> float:
        return self.worked - self._saved

    @property
    def copy_limit(self) -> float:
        """A fork that is made now is given up when it has cost this much."""
        return max(LEAST, min(self.credit, SHARE * self.unsaved + _FOR_COPYING))

    def inline_limit(self, *, is_followed: bool) -> float:
        """The same for an inline save. With no cell waiting, the idle kernel can take it."""
        most = math.inf if is_followed else LEAST + SHARE * self.unsaved
        return max(LEAST, min(self.credit, most))

    def partial_limit(self, running: float) -> float:
        """The same for one in the middle of a cell, which saves all that the cell has done."""
        return SHARE * running

    def work(self, seconds: float, shape: int) -> None:
        self.worked += seconds
        self._add(SHARE * (seconds - min(seconds / 2, _NOT_WORK)))
        self._note(shape, self._dear.get(shape, 0.0))

    def rest(self, seconds: float) -> None:
        self._add(_REFILL * seconds)
        self._routine = min(ROUTINE, self._routine + _REFILL * seconds)

    def pay_routine(self, seconds: float, *, in_a_queue: bool) -> None:
        part = 0 if in_a_queue else min(seconds, self._routine, LEAST)
        self._routine -= part
        self.pay(seconds - part)

    def pay(self, seconds: float) -> None:
        # A debt that took hours to work off would be of no use to the user.
        self.credit = max(self.credit - seconds, -ALLOWANCE)

    def saved(self, worked: float) -> None:
        self._saved = max(self._saved, worked)
        self._add(0)

    def gave_up(self, cost: float, shape: int) -> None:
        """The whole cost is not known, so the next try waits until it could pay twice this."""
        self._note(shape, max(2 * cost, self._dear.get(shape, 0.0)))

    def is_new(self, shape: int) -> bool:
        return shape not in self._dear

    def allows(self, price: float, shape: int, *, in_a_queue: bool) -> bool:
        """A fork that the user waits `price` for, and that a cell of this shape may follow."""
        reserve = ALLOWANCE - _FOR_LIKE_CELLS if in_a_queue else 0
        left, dear = self.credit - price - reserve, self._dear.get(shape, 0.0)
        return dear <= min(left, SHARE * self.unsaved)

    def quiet(self, shape: int) -> float:
        """How long to wait after such a cell, for a fork that was not allowed at once."""
        feared = max(self._dear.get(shape, 0.0), -self.credit)
        return min(_LONGEST_QUIET, max(_QUIET, _PATIENCE * feared))

    def _add(self, seconds: float) -> None:
        self.credit = min(self.credit + seconds, ALLOWANCE + SHARE * self.unsaved)

    def _note(self, shape: int, dear: float) -> None:
        self._dear.pop(shape, None)
        self._dear[shape] = dear
        if len(self._dear) > _MOST_SHAPES:
            del self._dear[next(iter(self._dear))]
