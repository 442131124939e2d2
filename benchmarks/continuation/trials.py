"""Kills a notebook's kernel after several cells, and judges what followed each kill."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .baseline import CONFIRMATIONS, CONFIRMATIONS_OF_A_LINE, Baseline, Difference, Unusable
from .caveats import Caveat, caveats, covering
from .notebook import Notebook
from .runs import Run, run


class Verdict(str, enum.Enum):
    IDENTICAL = "identical"
    WARNED = "warned"
    #: There was a warning, but of something else. It counts as silent.
    UNLINKED = "unlinked"
    SILENT = "silent"


@dataclass(frozen=True)
class Kill:
    after: int
    verdict: Verdict
    differences: list[Difference]
    #: Differences, in a notebook whose outputs vary anyway, that the same kill did not cause again.
    unrepeated: list[Difference]
    caveats: list[Caveat]
    covering: list[Caveat]
    #: The code of the first cell that differs.
    code: str | None
    notice: str | None
    variables: dict[str, Any] | None


@dataclass(frozen=True)
class Trial:
    notebook: str
    cells: int
    kills: list[Kill] = field(default_factory=list)
    #: Why the notebook was left out.
    unusable: str | None = None
    clean_runs: int = 0
    #: Cells that raise even with no kill.
    failing_cells: int = 0
    stable_share: float = 0.0


def trial(notebook: Notebook, kills: int, cache: Path, method: str) -> Trial:
    killed_run = functools.partial(run, notebook, cache, method=method)
    try:
        baseline = Baseline(notebook, cache)
        runs = {after: killed_run(after) for after in notebook.kill_points(kills)}
        _confirm(baseline, runs)
    except Unusable as why:
        return Trial(notebook.name, len(notebook.cells), unusable=str(why))
    return Trial(
        notebook.name,
        len(notebook.cells),
        [_judge(notebook, baseline, killed_run, after, killed) for after, killed in runs.items()],
        clean_runs=baseline.runs,
        failing_cells=baseline.failing_cells,
        stable_share=baseline.stable_share(),
    )


def _confirm(baseline: Baseline, runs: dict[int, Run]) -> None:
    """At least one clean run follows the kills: those before them may agree on today's date."""
    before = baseline.runs
    while firsts := [found[0] for n in runs if (found := baseline.differences(runs[n], n))]:
        enough = CONFIRMATIONS_OF_A_LINE if any(each.varies for each in firsts) else CONFIRMATIONS
        if baseline.runs >= max(enough, before + 1):
            return
        baseline.add_run()


def _judge(
    notebook: Notebook,
    baseline: Baseline,
    killed_run: Callable[[int], Run],
    after: int,
    killed: Run,
) -> Kill:
    differences, unrepeated = baseline.differences(killed, after), []
    is_complete = not (killed.variables and killed.variables["later_cells"])
    if differences and baseline.stable_share() < 1 and is_complete:
        # A rare event, such as a fit to random data that fails, may miss every clean run.
        again = {each.cell for each in baseline.differences(killed_run(after), after)}
        unrepeated = [each for each in differences if each.cell not in again]
        differences = [each for each in differences if each.cell in again]
    warned = caveats(killed.variables) if killed.variables else []
    verdict, links, code = Verdict.IDENTICAL, [], None
    if differences:
        cell = differences[0].cell
        code = notebook.cells[cell - 1]
        links = covering(killed.variables, notebook, after, cell) if killed.variables else []
        verdict = Verdict.WARNED if links else Verdict.UNLINKED if warned else Verdict.SILENT
    return Kill(
        after,
        verdict,
        differences,
        unrepeated,
        warned,
        links,
        code,
        killed.notice,
        killed.variables,
    )
