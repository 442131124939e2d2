"""The benchmark over a folder of notebooks."""

import functools
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ..figures import Figure, scratch
from . import report
from .notebook import Notebook, find
from .trials import Trial, trial

OWN_NOTEBOOKS = Path(__file__).parent / "notebooks"


def trials(
    notebooks: Sequence[Notebook],
    kills: int = 3,
    jobs: int = 1,
    cache: Path | None = None,
    method: str = "auto",
) -> Iterator[Trial]:
    with scratch() as temporary:
        cache = (cache or temporary).resolve()
        cache.mkdir(parents=True, exist_ok=True)
        work = functools.partial(trial, kills=kills, cache=cache, method=method)
        if jobs == 1:
            yield from map(work, notebooks)
            return
        # Processes, since each run has an environment of its own.
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(work, notebooks)


def continuation() -> Iterator[Figure]:
    for method in ("auto", "inline"):
        done = list(trials(find(OWN_NOTEBOOKS), method=method))
        print(f"snapshot_method={method}", *report.findings(done), sep="\n")
        yield from report.figures(done)
