"""Kills each notebook's kernel, goes on, and compares the outputs with those of clean runs.

It runs the notebooks' code as you: read them first. Exits with 1 if a figure misses its target.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from . import measure, report
from .notebook import find

parser = argparse.ArgumentParser("python -m benchmarks.continuation", description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", default=measure.OWN_NOTEBOOKS)
parser.add_argument("--kills", type=int, default=3, help="for each notebook")
parser.add_argument("--jobs", type=int, default=1, help="notebooks at a time")
parser.add_argument("--only", default="*", metavar="GLOB", help="of paths within the folder")
parser.add_argument("--report", type=Path, metavar="FILE.json", help="every kill, in full")
parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps clean runs for the next time")
parser.add_argument("--method", choices=["auto", "fork", "inline"], default="auto")
options = parser.parse_args()
if min(options.kills, options.jobs) < 1:
    parser.error("--kills and --jobs must be at least 1")
if not (notebooks := find(options.folder, options.only)):
    parser.error(f"no notebook in {options.folder} matches {options.only}")

trials = []
for trial in measure.trials(notebooks, options.kills, options.jobs, options.cache, options.method):
    trials.append(trial)
    verdicts = ", ".join(kill.verdict.value for kill in trial.kills) or "left out"
    print(f"{len(trials)}/{len(notebooks)} {trial.notebook}: {verdicts}", flush=True)
    if options.report:
        options.report.write_text(json.dumps([asdict(each) for each in trials], indent=1))
figures = list(report.figures(trials))
print(*report.findings(trials), *figures, sep="\n")
sys.exit(not all(figure.met for figure in figures))
