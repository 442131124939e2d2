"""From a kill to the next answer, beside starting again by hand, with heavy libraries in use."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from statistics import median
from unittest import mock

from jupyter_client.manager import start_new_async_kernel

from jupyter_kernel_recovery import RecoveringKernel
from tests.support.server import scratch_environment

from ..figures import Figure, scratch

ROUNDS = 7
IMPORTS = "import pandas as pd, torch\nfrom sklearn.linear_model import LinearRegression"
WORK = """
frame = pd.DataFrame({"x": range(1000), "y": range(0, 2000, 2)})
fitted = LinearRegression().fit(frame[["x"]], frame["y"])
network = torch.nn.Linear(100, 10)
batch = torch.ones(32, 100)
"""
NEXT = "len(frame), round(fitted.coef_[0]), tuple(network(batch).shape)"


async def _recovery() -> float:
    deaths = asyncio.Queue()
    async with RecoveringKernel(on_incident=deaths.put_nowait) as kernel:
        await kernel.execute(IMPORTS)
        await kernel.execute(WORK)
        began = time.perf_counter()
        os.kill(kernel.pid, signal.SIGKILL)
        await deaths.get()
        result = await kernel.execute(NEXT)
        took = time.perf_counter() - began
    assert result.text == "(1000, 2, (32, 10))", result
    return took


async def _cold_start() -> float:
    began = time.perf_counter()
    manager, client = await start_new_async_kernel()
    try:
        reply = await client.execute_interactive(IMPORTS, output_hook=id)
        assert reply["content"]["status"] == "ok", reply["content"]
        return time.perf_counter() - began
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)


def continuation_cost() -> Iterator[Figure]:
    with scratch() as home, mock.patch.dict(os.environ, scratch_environment(home)):
        times = [(asyncio.run(_cold_start()), asyncio.run(_recovery())) for _ in range(ROUNDS)]
    cold, ours = map(median, zip(*times, strict=True))
    yield Figure(
        f"kill to the next answer, with torch, pandas and scikit-learn, median of {ROUNDS}",
        ours,
        "s",
        cold,
        "cold start and imports",
        ratio_target=1.15,
    )
