"""What snapshots without a fork cost a user who has 1 GiB of frames."""

import random
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from tests.support.client import Connection

from .figures import Figure, seconds, served
from .finished_work import kill, saved
from .overhead import UNLIMITED, pipeline

INLINE = "--KernelRecovery.snapshot_method=inline"
FRAMES = """import numpy as np, pandas as pd, polars as pl
rng = np.random.default_rng(0)
numbers = pd.DataFrame(rng.random((2**23, 8)), copy=False)
words = pd.DataFrame({"word": pl.Series(rng.integers(10**15, 10**16, 11 * 2**20)).cast(str).to_pandas()})
polar = pl.DataFrame({name: rng.random(2**23) for name in "abcd"})"""
CHANGE = "numbers.iloc[::1000] += 1; polar = polar + 1"
SUMS = "float(numbers.sum().sum()), float(polar.sum().to_numpy().sum()), words.word.iloc[-1]"
RESET_PEAK = "open('/proc/self/clear_refs', 'w').write('5');"
PEAK = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) >> 10"
_PROBES = 40


def _is_saved(client: Connection, count: int) -> bool:
    return (client.kernel.health()["snapshot"] or {}).get("as_of") == count


def _waits(ours: Connection, stock: Connection) -> tuple[list[float], list[float]]:
    """Milliseconds for a cell that is sent while a snapshot is under way, and for one to stock."""
    pauses, waits = random.Random(0), ([], [])
    while len(waits[0]) < _PROBES:
        count = ours.run(CHANGE).replies[0]["execution_count"]
        for _ in range(5):
            time.sleep(pauses.uniform(0.08, 0.6))
            if _is_saved(ours, count):
                break
            waits[0].append(1000 * seconds(partial(ours.run, "1")))
            count += 1
        # Otherwise its share of a core would be spent, and no snapshot would be under way.
        saved(ours, "1")
        for _ in range(5):
            time.sleep(pauses.uniform(0.08, 0.6))
            waits[1].append(1000 * seconds(partial(stock.run, "1")))
        time.sleep(5)
    return waits


def inline() -> Iterator[Figure]:
    with served(INLINE, UNLIMITED) as server, served(UNLIMITED, stock=True) as peer:
        ours, stock = (each.api.start_kernel().connect() for each in (server, peer))
        stock.run(FRAMES)
        saved(ours, FRAMES)
        times: tuple[list[float], list[float]] = [], []
        for side in (0, 1, 1, 0) * 5:
            times[side].append(seconds(partial(pipeline, (ours, stock)[side])))
            saved(ours, "1")
        name = "1,000 pipelined cells, median of 10"
        yield Figure(name, median(times[0]), "s", median(times[1]), ratio_target=1.1)

        waits, usual = _waits(ours, stock)
        name = f"a cell sent during a snapshot, the slowest of {len(waits)}"
        yield Figure(name, max(waits), "ms", median(usual), target=median(usual) + 50)
        yield Figure("the same, median", median(waits), "ms", median(usual))

        ours.run(f"{CHANGE}\n{RESET_PEAK}")
        before = int(ours.run(PEAK).text)
        until_saved = seconds(partial(saved, ours, "1"))
        yield Figure("until a change to most of it is saved", until_saved, "s")
        extra = int(ours.run(PEAK).text) - before
        yield Figure("the memory that this takes", extra, "MiB", before, "the kernel", 0.1)

        expected = ours.run(SUMS).text
        saved(ours, "1")
        back = seconds(partial(kill, ours))
        assert ours.run(SUMS).text == expected
        yield Figure("from a kill until all is back", back, "s")
