"""How much finished work a death takes, and what keeping it costs."""

import itertools
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from statistics import median

import psutil

from jupyter_kernel_recovery.agents.python.inkernel.procfs import read_counters
from tests.support.client import Connection, eventually
from tests.support.server import Server

from .figures import Figure, seconds, served

CRASH = "import ctypes; ctypes.string_at(0)"
GIB = "import numpy as np; a = np.random.default_rng(0).random(2**27)"
ARRAYS = (
    "import numpy as np; arrays = [np.random.default_rng(i).random(31_250_000) for i in range(8)]"
)
DICTS = "dicts = [{'id': i, 'name': f'thing {i}'} for i in range(2 * 10**6)]"
STATE = "import numpy as np, time; state = np.random.default_rng(0).random(12_500_000); times = []"
#: Each changes all of the 100 MB many times a second, or has no call in it at all.
LOOPS = {
    "NumPy": ("for step in range({rounds}): state *= 1.0001; times.append(time.time())", 2500),
    "pure Python": (
        "for step in range({rounds}):\n    for n in range(10**6): x = n * n\n"
        "    state[step] = x; times.append(time.time())",
        300,
    ),
}


def kill(client: Connection) -> dict:
    psutil.Process(client.kernel.health()["pid"]).kill()
    return eventually(
        lambda: [i for i in client.kernel.incidents() if i["recovery"]["state"] == "recovered"],
        "the restore",
        600,
    )[0]


def saved(client: Connection, code: str) -> None:
    count = client.run(code).replies[0]["execution_count"]

    def has_it() -> bool:
        time.sleep(0.1)
        return (client.kernel.health()["snapshot"] or {}).get("as_of") == count

    eventually(has_it, "the snapshot", 600)


def _forks_cpu(kernel: psutil.Process) -> float:
    eventually(lambda: not kernel.children(), "the writer's exit")
    times = kernel.cpu_times()
    return times.children_user + times.children_system


def run_all() -> Iterator[Figure]:
    for name, pause, send in (
        ("instant cells", 0, Connection.submit),
        ("cells of 0.4 s", 0.4, Connection.submit),
        ("instant cells sent one by one", 0, Connection.run),
    ):
        missing = []
        for stock in (False, True):
            with served(stock=stock) as server:
                client = server.api.start_kernel().connect()
                for n in range(100):
                    send(client, f"import time; time.sleep({pause}); v{n} = [{n}]")
                client.submit(CRASH)
                client.wait_for_status("restarting")
                count = "sum(globals().get(f'v{n}') != [n] for n in range(100))"
                missing.append(int(client.kernel.connect().run(count).text))
        yield Figure(f"of 100 {name}, lost", missing[0], "cells", missing[1], target=0)
    with served() as server:
        client = server.api.start_kernel().connect()
        client.run(f"{ARRAYS}\n{DICTS}")
        for n in range(1, 11):
            time.sleep(3)
            client.run(f"small = {n}")
        began = time.perf_counter()
        kill(client)
        behind = 10 - int(client.run("globals().get('small', 0)").text)
        waited = time.perf_counter() - began
        assert behind or client.run("len(arrays), len(dicts)").text == "(8, 2000000)"
        yield Figure("2 GB of arrays and 2 million dicts, lost", behind, "cells", target=0)
        yield Figure("from that kill until all is back", waited, "s")


def long_loop() -> Iterator[Figure]:
    with served() as ours, served(stock=True) as stock:
        for name, (loop, rounds) in LOOPS.items():
            times: list[list[float]] = [[], []]
            for side in (0, 1, 1, 0, 0, 1):
                client = (ours, stock)[side].api.start_kernel().connect()
                client.socket.settimeout(None)
                client.run(STATE)
                times[side].append(seconds(partial(client.run, loop.format(rounds=rounds))))
                client.kernel.shutdown()
            yield Figure(
                f"a {name} loop, median of 3",
                median(times[0]),
                "s",
                median(times[1]),
                ratio_target=1.05,
            )
            yield Figure(f"a {name} loop, the most lost", _most_lost(ours, loop), "s", target=15)


def _moment(snapshot: dict) -> float:
    return datetime.fromisoformat(snapshot["time"].replace("Z", "+00:00")).timestamp()


def _most_lost(server: Server, loop: str) -> float:
    """The greatest age that the newest snapshot reaches in 40 s. A kill then shows it to be real."""
    client = server.api.start_kernel().connect()
    client.run(STATE)
    client.submit(loop.format(rounds=10**7))
    began, ages = time.time(), []
    while time.time() < began + 40:
        time.sleep(0.1)
        snapshots = client.kernel.route("GET", "snapshots")["snapshots"]
        taken = [_moment(s) for s in snapshots if s["partial"]]
        ages.append(time.time() - max(taken, default=began))
    killed = time.time()
    kill(client)
    client.kernel.restore()
    ages.append(killed - float(client.run("times[-1]").text))
    client.kernel.shutdown()
    return max(ages)


def in_place() -> Iterator[Figure]:
    totals: list[list[float]] = [[], []]
    for side in (0, 1) * 3:
        with served(stock=bool(side)) as server:
            client, total = server.api.start_kernel().connect(), 0.0
            client.run(GIB)
            for _ in range(10):
                time.sleep(1)
                total += seconds(partial(client.run, "a *= 1.0001"))
            totals[side].append(total)
    ours, stock = map(median, totals)
    yield Figure("ten updates of 1 GiB, median of 3", ours, "s", stock, target=stock + 1)


def unchanged() -> Iterator[Figure]:
    with served() as server:
        client = server.api.start_kernel().connect()
        saved(client, ARRAYS)
        kernel = psutil.Process(client.kernel.health()["pid"])
        used = [_forks_cpu(kernel)]
        for n in range(5):
            saved(client, f"small = {n}")
            used.append(_forks_cpu(kernel))
    gib = 2e9 / 2**30
    again = median(after - before for before, after in itertools.pairwise(used))
    name = "CPU after a small change, median of 5"
    yield Figure(name, again / gib, "s a GiB", used[0] / gib, "the first snapshot", target=0.25)


def _many(count: int) -> tuple[float, float, float, float]:
    """The writer's CPU and its own MiB, the kernel's MiB, and the seconds until all is back."""
    with served() as server:
        client = server.api.start_kernel().connect()
        saved(client, "pass")
        kernel, private = psutil.Process(client.kernel.health()["pid"]), [0]
        before = _forks_cpu(kernel)
        # The second writer also reads what the first one wrote.
        for cell in (f"globals().update({{f'v{{n}}': [n, str(n)] for n in range({count})}})", "1"):
            client.run(cell)
            while forks := kernel.children(recursive=True):
                rollups = (read_counters(f"/proc/{p.pid}/smaps_rollup") for p in forks)
                private.append(sum(rollup.get("Private_Dirty", 0) for rollup in rollups))
                time.sleep(0.02)
        cpu, size = (_forks_cpu(kernel) - before) / 2, kernel.memory_info().rss
        back = seconds(partial(kill, client))
        assert client.run(f"v{count - 1}[0]").text == str(count - 1)
        return cpu, max(private) / 1024, size / 2**20, back


def variables() -> Iterator[Figure]:
    rounds = [(*_many(10**5), *_many(10**4)) for _ in range(3)]
    cpu, own, kernel, back, few_cpu, _, _, few_back = map(median, zip(*rounds, strict=True))
    yield Figure("the writer's CPU at 100,000", cpu, "s", few_cpu, "at 10,000", ratio_target=10)
    yield Figure("its own memory", own, "MiB", kernel, "the kernel", ratio_target=2)
    yield Figure("from a kill until all is back", back, "s", few_back, "at 10,000")
