"""What earlier forks found that later ones must leave out."""

from __future__ import annotations

from collections import Counter

from .saver import Harms
from .writer import HANGS

#: A variable may hang on a lock that another thread held at the fork. It gets this many tries.
_TRIES = 3


class Lessons:
    def __init__(self) -> None:
        self.harms = Harms()
        self._hangs: Counter[str] = Counter()

    def forget(self, names: set[str]) -> None:
        for name in names:
            self.harms.variables.pop(name, None)

    def learn(self, found: Harms, *, beside_threads: bool) -> bool:
        """True if another try may save more."""
        hung = {name for name, why in found.variables.items() if why.endswith(HANGS)}
        self._hangs = Counter({name: self._hangs[name] + 1 for name in hung})
        doubtful = {name for name in hung if beside_threads and self._hangs[name] < _TRIES}
        self.harms.variables.update({n: w for n, w in found.variables.items() if n not in doubtful})
        self.harms.classes.update(found.classes)
        return bool(doubtful) or found.is_premature
