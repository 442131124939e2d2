"""What clean runs of a notebook agree on, and where another run departs from that."""

import hashlib
import json
import sys
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import reduce
from itertools import zip_longest
from pathlib import Path

from .notebook import Notebook
from .outputs import Shown, lines
from .runs import Run, run

#: Clean runs that must agree before a difference counts. A coin toss passes 1 time in 64.
CONFIRMATIONS = 6
#: The same for a line of an output that varies. Of its many lines, one may well be in six runs.
CONFIRMATIONS_OF_A_LINE = 24


class Unusable(Exception):
    """The notebook does not run to its end even with no kill."""


@dataclass(frozen=True)
class Difference:
    cell: int
    part: str
    #: The first line that differs. None where there is no such line.
    expected: str | None
    got: str | None
    expected_in_full: str
    got_in_full: str
    #: Clean runs agree on that line, but not on the whole output.
    varies: bool


class Baseline:
    def __init__(self, notebook: Notebook, cache: Path) -> None:
        key = hashlib.sha256(f"{sys.prefix} {notebook.digest()}".encode()).hexdigest()[:24]
        self._notebook, self._cache, self._file = notebook, cache, cache / f"{key}.json"
        self._runs: list[list[Shown]] = []
        if self._file.exists():
            self._runs = json.loads(self._file.read_text())
        while len(self._runs) < 2:
            self.add_run()

    @property
    def runs(self) -> int:
        return len(self._runs)

    @property
    def failing_cells(self) -> int:
        return sum("error" in cell for cell in self._runs[0])

    def add_run(self) -> None:
        clean = run(self._notebook, self._cache)
        if not clean.finished:
            raise Unusable(f"cell {len(clean.cells)}: {clean.cells[-1]['error']}")
        self._runs.append(clean.cells)
        self._file.write_text(json.dumps(self._runs[:CONFIRMATIONS_OF_A_LINE]))

    def differences(self, other: Run, after: int) -> list[Difference]:
        found = []
        for number, got in enumerate(other.cells[after:], after + 1):
            clean = [cells[number - 1] for cells in self._runs]
            for part in {**got, **clean[0]}:
                texts, text = [cell.get(part, "") for cell in clean], got.get(part, "")
                known = [lines(each) for each in texts]
                if departure := _departure(known, lines(text)):
                    varies = any(each != known[0] for each in known)
                    found.append(Difference(number, part, *departure, texts[0], text, varies))
        return found

    def stable_share(self) -> float:
        """Of the parts of its outputs, those that are wholly stable."""
        stable = [
            all(lines(cell.get(part, "")) == lines(text) for cell in others)
            for first, *others in zip(*self._runs, strict=True)
            for part, text in first.items()
            if part != "execution count"
        ]
        return sum(stable) / len(stable) if stable else 1.0


def _departure(clean: list[list[str]], got: list[str]) -> tuple[str | None, str | None] | None:
    if got in clean:
        return None
    if all(each == clean[0] for each in clean) or (all(clean) and not got):
        return next(pair for pair in zip_longest(clean[0], got) if pair[0] != pair[1])
    # It varies by itself, so only the lines that every clean run has must be there, in order.
    position = 0
    for line in reduce(_common, clean):
        if line not in got[position:]:
            return line, got[position] if position < len(got) else None
        position = got.index(line, position) + 1
    return None


def _common(one: list[str], other: list[str]) -> list[str]:
    blocks = SequenceMatcher(None, one, other).get_matching_blocks()
    return [line for start, _, size in blocks for line in one[start : start + size]]
