"""What the extension costs while nothing goes wrong."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from tests.support.client import Connection
from tests.support.server import Server, add_kernelspec

from .figures import Figure, scratch, seconds, served

UNLIMITED = "--ZMQChannelsWebsocketConnection.limit_rate=False"
STAND_IN = [sys.executable, str(Path(__file__).with_name("stand_in.py")), "{connection_file}"]


def pipeline(client: Connection) -> None:
    for cell in [client.submit("1") for _ in range(1000)]:
        client.wait(cell)


def cells() -> Iterator[Figure]:
    pipelined: list[list[float]] = [[], []]
    single: list[list[float]] = [[], []]
    with served(UNLIMITED) as ours, served(UNLIMITED, stock=True) as stock:
        for _ in range(5):
            for side, server in enumerate((ours, stock)):
                client = server.api.start_kernel().connect()
                client.run("1")
                pipelined[side].append(seconds(partial(pipeline, client)))
                single[side] += [1000 * seconds(partial(client.run, "1")) for _ in range(20)]
                client.kernel.shutdown()
    yield Figure(
        "1,000 pipelined cells, median of 5",
        median(pipelined[0]),
        "s",
        median(pipelined[1]),
        ratio_target=1.1,
    )
    yield Figure(
        "one cell's round trip, median of 100",
        median(single[0]),
        "ms",
        median(single[1]),
        ratio_target=1,
    )


def start() -> Iterator[Figure]:
    times: list[list[float]] = [[], []]
    for _ in range(15):
        for side in (0, 1):
            with scratch() as home:
                began = time.perf_counter()
                with Server(home, app="jupyterlab", stock=bool(side)):
                    times[side].append(1000 * (time.perf_counter() - began))
    yield Figure(
        "start of jupyter lab, median of 15",
        median(times[0]),
        "ms",
        median(times[1]),
        ratio_target=1.05,
    )


def _cpu(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def _extra_cpu(count: int, kernel_name: str) -> tuple[float, float]:
    """Percent of a core, for each server, over the same 30 s."""
    with served() as ours, served(stock=True) as stock:
        for server in (ours, stock):
            add_kernelspec(server.home, "stand-in", STAND_IN, language="none")
            for _ in range(count):
                kernel = server.api.start_kernel(kernel_name)
            kernel.connect().close()
        time.sleep(5)
        before = [_cpu(ours), _cpu(stock)]
        time.sleep(30)
        return (_cpu(ours) - before[0]) / 0.3, (_cpu(stock) - before[1]) / 0.3


def idle() -> Iterator[Figure]:
    for count, name, most in ((30, "python3", 1), (300, "stand-in", 10)):
        ours, stock = _extra_cpu(count, name)
        yield Figure(
            f"{count} idle {name} kernels", ours, "% of a core", stock, target=stock + most
        )
