"""How soon a verdict changes, and what it costs to keep output."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import psutil

from tests.support.client import Connection, eventually
from tests.support.faults import frozen, stopped

from .figures import Figure, seconds, served
from .overhead import UNLIMITED


def verdicts() -> Iterator[Figure]:
    with served() as server:
        kernel = server.api.start_kernel()
        pid = kernel.until(phase="running")["pid"]
        for fault in (stopped, frozen):
            doubted, trusted = [], []
            for number in range(4):
                time.sleep(0.3 + number / 2)
                with fault(pid):
                    doubted.append(seconds(partial(kernel.until, verdict="unverifiable")))
                trusted.append(seconds(partial(kernel.until, verdict="live")))
            yield Figure(
                f"{fault.__name__} to unverifiable, worst of 4", max(doubted), "s", target=5
            )
            yield Figure("thaw to live, worst of 4", max(trusted), "s", target=2)


def _growth(megabytes: int, *, flush: bool, stock: bool) -> tuple[float, float]:
    """MB by which the server has grown at the end of the cell, and at its peak."""
    with served(stock=stock) as server:
        process, kernel = psutil.Process(server.process.pid), server.api.start_kernel()
        client = kernel.connect()
        client.begin(
            f"import time; time.sleep(0.5)\nfor _ in range({megabytes}): print('x' * 10**6, flush={flush})"
        )
        sizes = [process.memory_info().rss]
        client.close()

        def finished() -> bool:
            sizes.append(process.memory_info().rss)
            return bool(
                server.api.call("GET", f"api/kernels/{kernel.id}")["execution_state"] == "idle"
            )

        eventually(finished, "the cell")
        return (process.memory_info().rss - sizes[0]) / 1e6, (max(sizes) - sizes[0]) / 1e6


def unread() -> Iterator[Figure]:
    for megabytes, flush in ((48, True), (480, True), (48, False), (480, False)):
        ours, stock = (_growth(megabytes, flush=flush, stock=stock) for stock in (False, True))
        name = f"{megabytes} MB printed{', flushing each' * flush} with nobody attached"
        yield Figure(f"{name}, growth", ours[0], "MB", stock[0], target=100)
        yield Figure(f"{name}, peak", ours[1], "MB", stock[1])


def _print_lines(client: Connection, code: str) -> tuple[float, int]:
    """Seconds, and the lines that came. A server that falls behind may drop the `idle` too."""
    began, lines = time.perf_counter(), 0
    asked = {client.submit(code, "a cell")}
    while True:
        message = client.receive()
        lines += message["content"].get("text", "").count("\n")
        if message["parent_header"].get("msg_id") not in asked:
            continue
        if message["channel"] == "shell":
            asked.add(client.send("kernel_info_request", {}))
        elif message["content"].get("execution_state") == "idle":
            return time.perf_counter() - began, lines


def printing() -> Iterator[Figure]:
    with served(UNLIMITED) as ours, served(UNLIMITED, stock=True) as stock:
        for flush, runs in ((False, 15), (True, 7)):
            code = f"for n in range(100_000): print('line', n, flush={flush})"
            results: list[list[tuple[float, int]]] = [[], []]
            kernels = [server.api.start_kernel() for server in (ours, stock)]
            for _ in range(runs):
                for side, kernel in enumerate(kernels):
                    client = kernel.connect()
                    client.run("1")
                    results[side].append(_print_lines(client, code))
                    client.close()
            times = [median(taken for taken, _ in side) for side in results]
            lost = [sum(100_000 - lines for _, lines in side) for side in results]
            name = f"100,000 lines{', flushing each' * flush}"
            yield Figure(f"{name}, median of {runs}", times[0], "s", times[1], ratio_target=1.1)
            yield Figure(f"{name}, lost in all runs", lost[0], "lines", lost[1], target=0)


def _growth_by_bar(*, flush: bool, stock: bool) -> float:
    with served(stock=stock) as server:
        process, kernel = psutil.Process(server.process.pid), server.api.start_kernel()
        client = kernel.connect()
        bar = f"for n in range(10**6): print(f'\\r{{n:7}} of a million', end='', flush={flush})"
        client.begin(f"import time; time.sleep(0.5)\n{bar}", "a cell")
        sizes = [process.memory_info().rss]
        client.close()
        while server.api.call("GET", f"api/kernels/{kernel.id}")["execution_state"] != "idle":
            time.sleep(0.2)
            sizes.append(process.memory_info().rss)
        if not stock:
            (cell,) = kernel.route("GET", "cells")["cells"]
            assert [each["text"] for each in cell["outputs"]] == ["begun\n 999999 of a million"]
        return (max(sizes) - sizes[0]) / 1e6


def progress_bar() -> Iterator[Figure]:
    for flush in (False, True):
        ours, stock = (_growth_by_bar(flush=flush, stock=stock) for stock in (False, True))
        name = f"a million updates of a line{', flushing each' * flush}, peak growth"
        yield Figure(name, ours, "MB", stock, target=20)
