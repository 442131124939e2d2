"""Prints every figure, or those of the benchmarks named. Exits with 1 if one misses its target."""

import sys

from tests.support.faults import Unavailable

from . import (
    contact,
    deaths,
    finished_work,
    guard,
    headless,
    inline,
    overhead,
    r,
    server_side,
    snapshots,
)
from .continuation import cost, measure

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(deaths.kill, deaths.banner, deaths.storm),
        *(overhead.cells, overhead.start, overhead.idle),
        *(contact.verdicts, contact.unread, contact.printing, contact.progress_bar),
        *(snapshots.dill, snapshots.scale),
        *(finished_work.run_all, finished_work.long_loop, finished_work.in_place),
        *(finished_work.unchanged, finished_work.variables),
        *(
            guard.guard,
            guard.guard_v2,
            headless.headless,
            server_side.server_side,
            inline.inline,
            r.r,
            r.r_cells,
        ),
        *(measure.continuation, cost.continuation_cost),
    )
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"No benchmark is named {unknown.pop()}. There are: {', '.join(BENCHMARKS)}")
all_met = True
for name in sys.argv[1:] or BENCHMARKS:
    print(f"== {name}", flush=True)
    try:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)
            all_met &= figure.met
    except Unavailable as why:
        print(f"skipped: {why}")
sys.exit(not all_met)
