"""Snapshots beside dill.dump_module and dill.load_module, in real kernels."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from jupyter_kernel_recovery.agents.python.inkernel.chunks import CHUNK
from jupyter_kernel_recovery.agents.python.inkernel.procfs import read_counters
from jupyter_kernel_recovery.core.sizes import GiB
from tests.support.client import Connection, eventually

from .figures import Figure, scratch, seconds, served

ROUNDS = 5
IMPORTS = "import numpy as np, pandas as pd, dill, time"
#: Half arrays and half frames, in pieces of 1/16 of the whole.
ARRAYS = """for i in range(8):
    globals()[f"array{{i}}"] = np.random.default_rng(i).random(int({gib} * 2**23))
    globals()[f"frame{{i}}"] = pd.DataFrame(np.random.default_rng(i + 8).random((int({gib} * 2**20), 8)))"""
OBJECTS = "things = [{'id': i, 'name': f'thing {i}'} for i in range(10**6)]"


def _saved(client: Connection, code: str) -> None:
    count = client.run(code).replies[0]["execution_count"]
    client.kernel.until(lambda health: health["snapshot"] and health["snapshot"]["as_of"] == count)


def _files(home: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in (home / "cache").rglob("*") if path.is_file()}


def _pause(client: Connection) -> float:
    """What a cell takes beyond its code. The fork comes before its reply."""
    return seconds(lambda: client.run("time.sleep(1)")) - 1


def _restore(client: Connection) -> tuple[float, float]:
    """Seconds on the clock and of user CPU, into a kernel that has imported the libraries, as dill's is."""
    client.run("import os; os._exit(0)")
    client.kernel.until(lambda health: health["offer"], phase="running")
    client.run(IMPORTS)
    kernel = psutil.Process(client.kernel.health()["pid"])
    before = kernel.cpu_times().user
    return seconds(client.kernel.restore), kernel.cpu_times().user - before


def _dill(code: str) -> tuple[float, float]:
    with served(stock=True) as server:
        first, second = (server.api.start_kernel().connect() for _ in range(2))
        first.run(f"{IMPORTS}\n{code}")
        second.run(IMPORTS)
        times = []
        for client, call in ((first, "dump"), (second, "load")):
            began = time.perf_counter()
            answer = client.run(f"dill.{call}_module('all.pkl')")
            times.append(time.perf_counter() - began)
            assert answer.status == "ok", answer.error
        return times[0], times[1]


def _ours(code: str) -> tuple[float, float, float]:
    """The pause, the restore, and the percentage that a small change writes again."""
    with served() as server:
        client = server.api.start_kernel().connect()
        _saved(client, f"{IMPORTS}\n{code}\nsmall = 1")
        before = _files(server.home)
        _saved(client, "small = 2")
        again = sum(size for path, size in _files(server.home).items() if path not in before)
        pause = _pause(client)
        _saved(client, "None")
        return pause, _restore(client)[0], 100 * again / sum(before.values())


def dill() -> Iterator[Figure]:
    for name, code in (
        ("1 GiB of arrays and frames", ARRAYS.format(gib=1)),
        ("a million objects", OBJECTS),
    ):
        rounds = [(*_dill(code), *_ours(code)) for _ in range(ROUNDS)]
        dump, load, pause, restore, again = map(median, zip(*rounds, strict=True))
        yield Figure(
            f"{name}: the user's pause", pause, "s", dump, "dill's dump", ratio_target=1 / 20
        )
        yield Figure(
            f"{name}: restore",
            restore,
            "s",
            load,
            "dill's load",
            ratio_target=1 if "GiB" in name else None,
        )
        yield Figure(
            f"{name}: written again after a small change",
            again,
            "%",
            target=1,
        )


def _cost(gib: float) -> list[float]:
    """The figures that `scale` names, for each GiB."""
    with served() as server:
        client = server.api.start_kernel().connect()
        client.run(f"{IMPORTS}\n{ARRAYS.format(gib=gib)}\ntime.sleep(1)")
        began, kernel, private = (
            time.perf_counter(),
            psutil.Process(client.kernel.health()["pid"]),
            [0],
        )

        def written() -> object:
            rollups = (read_counters(f"/proc/{p.pid}/smaps_rollup") for p in kernel.children(True))
            private.append(sum(rollup.get("Private_Dirty", 0) for rollup in rollups))
            time.sleep(0.1)
            return client.kernel.health()["snapshot"]

        eventually(written, "the snapshot", 300)
        write = time.perf_counter() - began
        write_cpu = eventually(lambda: kernel.cpu_times().children_user, "the writer's exit")
        restore, restore_cpu = _restore(client)
        peak = read_counters(f"/proc/{client.kernel.health()['pid']}/status")["VmHWM"]
        totals = (write, write_cpu, restore, restore_cpu, max(private) / 1024, peak / 1024)
        return [total / gib for total in totals]


def _plain_write(gib: float) -> float:
    """Seconds for each GiB that the system takes to accept the same files, with none of our work."""
    data = memoryview(random.randbytes(CHUNK) * int(gib * GiB / CHUNK))
    with scratch() as folder:
        began = time.perf_counter()
        for start in range(0, len(data), CHUNK):
            (folder / str(start)).write_bytes(data[start : start + CHUNK])
        return (time.perf_counter() - began) / gib


def scale() -> Iterator[Figure]:
    names = (
        ("writing", "s"),
        ("writing, user CPU", "s"),
        ("restoring", "s"),
        ("restoring, user CPU", "s"),
        ("the writer's own memory", "MiB"),
        ("peak memory of a restore", "MiB"),
    )
    rounds = [(_cost(4), _cost(0.4)) for _ in range(ROUNDS)]
    medians = (map(median, zip(*costs, strict=True)) for costs in zip(*rounds, strict=True))
    for (name, unit), large, small in zip(names, *medians, strict=True):
        yield Figure(
            f"{name} at 4 GiB", large, f"{unit} a GiB", small, "at 0.4 GiB", ratio_target=1.1
        )
    large, small = (median(_plain_write(gib) for _ in range(ROUNDS)) for gib in (4, 0.4))
    yield Figure("plain writes at 4 GiB", large, "s a GiB", small, "at 0.4 GiB")
