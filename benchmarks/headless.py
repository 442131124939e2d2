"""RecoveringKernel beside jupyter_client and nbclient."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from unittest import mock

from jupyter_client.manager import start_new_async_kernel
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook

from jupyter_kernel_recovery import KernelDied, RecoveringKernel
from tests.support.server import scratch_environment

from .figures import Figure, scratch

DIE = "import os, time; time.sleep({wait}); print(time.time(), file=open({note!r}, 'w'), flush=True); os._exit(1)"


async def _round_trips() -> list[float]:
    manager, client = await start_new_async_kernel()
    times: list[list[float]] = [[], []]
    async with RecoveringKernel() as kernel:
        calls = (
            lambda: kernel.execute("1"),
            lambda: client.execute_interactive("1", output_hook=id),
        )
        for _ in range(500):
            for side, call in enumerate(calls):
                began = time.perf_counter()
                await call()
                times[side].append(1000 * (time.perf_counter() - began))
    client.stop_channels()
    await manager.shutdown_kernel()
    return [median(side) for side in times]


async def _deaths(note: Path) -> list[float]:
    times: list[list[float]] = [[], []]
    async with RecoveringKernel() as kernel:
        for number in range(10):
            code = DIE.format(wait=number / 10, note=str(note))
            peer = NotebookClient(new_notebook(cells=[new_code_cell(code)]))
            for side, run in enumerate((lambda c=code: kernel.execute(c), peer.async_execute)):
                await kernel.execute("1")
                with contextlib.suppress(KernelDied, DeadKernelError):
                    await run()
                times[side].append(1000 * (time.time() - float(note.read_text())))
    return [median(side) for side in times]


def headless() -> Iterator[Figure]:
    with scratch() as home, mock.patch.dict(os.environ, scratch_environment(home)):
        trips, deaths = asyncio.run(_round_trips()), asyncio.run(_deaths(home / "note"))
    yield Figure(
        "round trip, median of 500", trips[0], "ms", trips[1], "jupyter_client", ratio_target=1.1
    )
    yield Figure(
        "exit to exception, median of 10", deaths[0], "ms", deaths[1], "nbclient", target=50
    )
