"""The record of cells as they ran, and of which a restore brought back. It is kept in memory."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ..agents.python.inkernel.opt_out import OPT_OUT
from .incident import FinishedCell
from .plan.account import Outcome, Run, is_same_code
from .plan.statements import LONGEST

#: Runs, and characters of their code in all. Past either, the oldest are forgotten.
MOST_RUNS, _MOST_CODE = 2000, 2**23
#: In Python, and in R.
_OPT_OUTS = (OPT_OUT, ".no_snapshot")


@dataclass(frozen=True)
class RecordedRun:
    count: int
    cell_id: str | None
    outcome: Outcome
    code: str | None


@dataclass(frozen=True)
class Recall:
    """What a snapshot knows of its session, beyond what an incident tells."""

    runs: tuple[RecordedRun, ...] = ()
    #: Variables: whose values cannot be changed in place; for which there was no room; and of
    #: which the kernel kept a value of its own.
    fixed: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    #: Lost settings that running their cell again would put back.
    redoable: tuple[str, ...] = ()
    has_secrets: bool = False


class Runs:
    def __init__(self) -> None:
        self.in_kernel: list[Run] = []
        #: Those that are worth running again.
        self.rolled_back: list[Run] = []
        #: Some have been forgotten.
        self.is_cut = False
        #: It rises whenever places in `in_kernel` change.
        self.version = 0
        #: Something is kept out of snapshots, and any cell may spell it.
        self.has_secrets = False
        #: What the last kernel with any work held; and whether a restore has yet to decide on it.
        self._before: list[Run] = []
        self._is_undecided = False
        #: Ids of those whose counts are of another kernel's numbering.
        self._merged: set[str] = set()
        #: By the count of a shielded run: the id of the run that it made again.
        self._stand_ins: dict[int, str] = {}
        self._order, self._code = itertools.count(1), 0

    def find(self, run_id: str | None) -> Run | None:
        runs = (*self.rolled_back, *self.in_kernel) if run_id else ()
        return next((run for run in runs if run.id == run_id), None)

    def maker(self, count: int | None, cell_id: str | None) -> Run | None:
        """The run that a kernel means by that count and cell id."""
        if stood_in_for := self.find(self._stand_ins.get(count or 0)):
            return stood_in_for
        alike = [run for run in self.in_kernel if cell_id is None or run.cell_id == cell_id]
        exact = [run for run in alike if run.count == count]
        earlier = [run for run in alike if cell_id and run.count < (count or 0)]
        return next(iter(exact), None) or next(reversed(earlier), None)

    def add(self, run: Run, row: str | None) -> Run | None:
        """Returns the run that it makes up for, if it was run as such a row."""
        original = next((r for r in self.rolled_back if r.id == row), None) if row else None
        self.has_secrets |= any(name in (run.code or "") for name in _OPT_OUTS)
        code = run.code if len(run.code or "") <= LONGEST else None
        order = original.order if original else next(self._order)
        self.in_kernel.append(replace(run, code=code, order=order))
        self._code += len(code or "")
        while len(self.in_kernel) > MOST_RUNS or self._code > _MOST_CODE:
            self._code -= len(self.in_kernel.pop(0).code or "")
            self.is_cut, self.version = True, self.version + 1
        return original

    def inherit(self, cells: Iterable[FinishedCell]) -> None:
        self.rolled_back = [
            Run(f"inherited-{each.cell}", each.cell, each.cell_id, None, order=next(self._order))
            for each in cells
        ]

    def note_stand_in(self, count: int, original: Run) -> None:
        self._stand_ins[count] = original.id

    def take_last(self) -> list[Run]:
        last, self.in_kernel[-1:] = self.in_kernel[-1:], []
        self.version += 1
        return last

    def strike(self, which: Callable[[Run], bool]) -> list[Run]:
        struck = list(filter(which, self.rolled_back))
        if struck:
            self.rolled_back = [run for run in self.rolled_back if not which(run)]
        return struck

    def lose_all(self) -> None:
        if self.in_kernel:
            self._before, self._is_undecided = self.in_kernel, True
            self._keep([])

    def bring_back(self, as_of: int, recall: Recall, *, automatic: bool) -> list[Run]:
        """One that is not `automatic` may be of any session, and join work that the kernel has."""
        known: dict[tuple[int, str | None], Run] = {
            (run.count, run.cell_id): run for run in (*self.rolled_back, *self._before)
        }
        back = {}
        for recorded in recall.runs:
            run = self._recognise(recorded, known.get((recorded.count, recorded.cell_id)))
            back[run.id] = run
        if automatic or not recall.runs:
            own = (run for run in self._before if run.count <= as_of or run.id in self._merged)
            ours = [back.pop(run.id, run) for run in own]
            back = {run.id: run for run in (*back.values(), *ours)}
        if self.in_kernel and not automatic:
            self._merged |= back.keys() - {run.id for run in self.in_kernel}
        self.has_secrets |= recall.has_secrets
        self.strike(lambda run: run.id in back)
        self._keep([*back.values(), *(run for run in self.in_kernel if run.id not in back)])
        return list(back.values())

    def decide(self, prune: Callable[[tuple[Run, ...]], Iterable[Run]]) -> None:
        """What the last kernel held, and this one has not got back, is rolled back."""
        if self._is_undecided:
            self._is_undecided, back = False, {run.id for run in self.in_kernel}
            gone = [*self.rolled_back, *(run for run in self._before if run.id not in back)]
            in_order = sorted(gone, key=lambda run: run.order)[-MOST_RUNS:]
            self.rolled_back = list(prune(tuple(in_order)))

    def _recognise(self, recorded: RecordedRun, own: Run | None) -> Run:
        code, is_public = recorded.code, recorded.code is not None
        if own and (None in (code, own.code) or is_same_code(code, own.code)):
            return replace(own, code=own.code or code, is_public=is_public)
        run_id = f"snapshot-{next(self._order)}-{recorded.count}"
        return Run(
            run_id, recorded.count, recorded.cell_id, code, recorded.outcome, 0, False, is_public
        )

    def _keep(self, runs: list[Run]) -> None:
        self.in_kernel, self.version = runs, self.version + 1
        self._code = sum(len(run.code or "") for run in runs)
