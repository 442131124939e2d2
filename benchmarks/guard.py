"""Cells that grow without end, and cells that only just fit, with the whole server in a real 1 GiB cgroup."""

import contextlib
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import websocket

from jupyter_kernel_recovery.agents.python.inkernel.procfs import read_counters
from jupyter_kernel_recovery.agents.python.inkernel.room import held
from jupyter_kernel_recovery.cli.client import HttpError
from jupyter_kernel_recovery.core.sizes import GiB, MiB
from jupyter_kernel_recovery.host.processes import is_alive
from tests.support.client import Connection
from tests.support.faults import Unavailable, entering, memory_cgroup
from tests.support.server import Server

from .figures import Figure, served

RUNS = int(os.environ.get("GUARD_RUNS", 10))
SETUP = "import multiprocessing, numpy as np, pandas as pd, time; mine = 7"
LOADS = {
    "a list that grows": "a = []\nwhile True: a.append(str(len(a)) * 20)",
    "a loop of pd.concat": """part = pd.DataFrame(np.ones((2**17, 10))); df = part
while True: df = pd.concat([df, part])""",
    "a loop of 20 MB arrays": "a = []\nwhile True: a.append(np.ones(2_500_000))",
    "a pool of growing workers": """def grow(_):
    a = []
    while True: a.append(np.ones(2**17))
with multiprocessing.get_context("fork").Pool(4) as pool: pool.map(grow, range(4))""",
    "one step of 2 GiB": "a = np.ones(2**28)",
}
#: Sets `room` to what would take the cgroup to 98% of its limit.
ROOM = """import threading
def held():
    stat = dict(map(str.split, open({stat!r})))
    return int(stat.get("total_rss") or stat["anon"])
room = int(0.98 * 2**30) - held()
"""
JOBS = {
    "one array": "a = np.ones(room // 8); time.sleep(0.2)",
    "20 MB arrays": "n = room // 20_000_000; a = []\nfor _ in range(n): a.append(np.ones(room // n // 8))",
    "1 MB arrays, slowly": "a = []\nfor _ in range(room // (2**20 + 4096)): a.append(np.ones(2**17)); time.sleep(0.003)",
    "large steps, then a small one": "a = []\nfor share in (0.24, 0.24, 0.24, 0.24, 0.04): a.append(np.ones(int(room * share) // 8)); time.sleep(0.05)",
    "a loop of pd.concat": """n = room // 20_000_000; part = pd.DataFrame(np.ones(((room - 9 * 2**19) // (2 * n + 2) // 80, 10))); a = part
for _ in range(n): a = pd.concat([a, part], ignore_index=True)""",
    "threads and sparse arrays": """n = room // 40_000_000; a = []
def step(): a.append((np.zeros(2**27), np.ones((room - 2**21) // n // 8)))
for _ in range(n): thread = threading.Thread(target=step); thread.start(); thread.join()""",
}
#: What is written to a cgroup that has a memory.max of 1 GiB.
KINDS = {
    "memory.max": {},
    "memory.oom.group": {"memory.oom.group": "1"},
    "memory.high": {"memory.max": "max", "memory.high": str(GiB)},
}
#: The second cell fits only once the writer of the first one's snapshot has gone.
UNDER_A_WRITER = "a = np.random.rand(25_000_000)", "a += 1; df = np.ones(65_000_000)"
_CLEAR = "a = df = part = pool = None; __import__('ctypes').CDLL(None).malloc_trim(0); mine"
#: Seconds. An emulated machine is slow, and a throttled process slower.
_PATIENCE = 300


def _outcome(server: Server, load: str, *, stock: bool) -> str:
    client = server.api.start_kernel().connect()
    pid = client.run(f"{SETUP}; __import__('os').getpid()").text
    if not stock:
        client.kernel.until(lambda health: health["snapshot"])
    cell, process, began = client.submit(load), psutil.Process(int(pid)), time.monotonic()
    client.socket.settimeout(0.2)
    # On stock, a dead kernel and a pool that has lost a worker both give no answer.
    while not client.so_far(cell).complete and time.monotonic() - began < (10 if stock else 60):
        with contextlib.suppress(websocket.WebSocketTimeoutException):
            client.receive()
        if stock and (not is_alive(process) or (time.monotonic() - began > 4 and "Pool" in load)):
            break
    client.socket.settimeout(60)
    outcome = "no answer"
    if client.so_far(cell).complete:
        after = client.run("mine, __import__('os').getpid()").text
        if after == f"(7, {pid})":
            outcome = "kept"
        elif not stock and after.startswith("(7,"):
            outcome = (
                "restored" if client.kernel.incident()["cause"] == "out_of_memory" else "wrong"
            )
    # Stock fails a shutdown that meets its own restart.
    with contextlib.suppress(*[HttpError] * stock):
        client.kernel.shutdown()
    return outcome


def _outcomes(load: str, *, stock: bool) -> Counter[str]:
    with memory_cgroup(GiB) as cgroup, served(prefix=entering(cgroup), stock=stock) as server:
        outcomes = Counter(_outcome(server, load, stock=stock) for _ in range(RUNS))
        assert server.process.poll() is None, "the server died"
    return outcomes


def _run_job(server: Server, stat: str, job: str) -> tuple[bool, int]:
    """Whether it finished, and the most that the cgroup was seen to hold."""
    client, peak = server.api.start_kernel().connect(), 0
    client.run(SETUP)
    client.kernel.until(lambda health: health["snapshot"])
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(client.run, ROOM.format(stat=stat) + job)
        while not answer.done():
            counters = read_counters(stat)
            peak = max(peak, counters.get("total_rss") or counters["anon"])
            time.sleep(0.002)
    client.kernel.shutdown()
    return answer.result().status == "ok", peak


def _fitting(name: str, job: str) -> Figure:
    with memory_cgroup(GiB) as cgroup, served(prefix=entering(cgroup)) as server:
        runs = [_run_job(server, str(cgroup / "memory.stat"), job) for _ in range(RUNS)]
    finished, peaks = zip(*runs, strict=True)
    title = f"{name}, peaking at {min(peaks) / GiB:.1%} to {max(peaks) / GiB:.1%}: not finished"
    return Figure(title, RUNS - sum(finished), f"of {RUNS}", target=0)


def guard() -> Iterator[Figure]:
    for name, job in JOBS.items():
        yield _fitting(name, job)
    for name, load in LOADS.items():
        ours, stock = _outcomes(load, stock=False), _outcomes(load, stock=True)
        not_kept, target = RUNS - ours["kept"], None if "one step" in name else 1
        yield Figure(
            f"{name}: kernel not kept", not_kept, f"of {RUNS}", RUNS - stock["kept"], target=target
        )
        yield Figure(f"{name}: nor restored", not_kept - ours["restored"], f"of {RUNS}", target=0)


def _timed(client: Connection, cgroup: Path, cell: str) -> tuple[str, float, int]:
    """Its outcome, the seconds from the last reading under 90% to its reply, and the peak."""
    peak, calm_at = 0, time.monotonic()
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(client.run, cell)
        while not answer.done():
            peak = max(peak, held(read_counters(str(cgroup / "memory.stat")), 2) or 0)
            calm_at = time.monotonic() if peak < 0.9 * GiB else calm_at
            time.sleep(0.02)
    seconds, error = time.monotonic() - calm_at, answer.result().error
    kept = client.run(_CLEAR).text == "7"
    if not error.startswith("KernelDied"):
        return ("stopped" if error else "finished") if kept else "lost", seconds, peak
    killer = "guard" if "memory guard" in error else "system"
    return f"killed by the {killer}, {'restored' if kept else 'lost'}", seconds, peak


def _under(kind: str) -> Iterator[Figure]:
    cells = {name: ("", load) for name, load in LOADS.items() if "one step" not in name}
    cells["a job that fits once its writer has gone"] = UNDER_A_WRITER
    cells["one step of 2 GiB"] = ("", LOADS["one step of 2 GiB"])
    with memory_cgroup(GiB) as cgroup:
        if not (cgroup / "memory.max").exists():
            raise Unavailable("needs cgroup v2, which .ci/cgroup-v2 provides")
        for file, value in KINDS[kind].items():
            (cgroup / file).write_text(value)
        with served(prefix=entering(cgroup)) as server:
            client = server.api.start_kernel().connect()
            client.socket.settimeout(_PATIENCE)
            client.run(SETUP)
            for name, (before, cell) in cells.items():
                runs = []
                for _ in range(RUNS):
                    # What a stopped cell leaves may be too much to fork. An older one will do.
                    with contextlib.suppress(HttpError):
                        client.kernel.save()
                    client.run(before or "pass")
                    try:
                        runs.append(_timed(client, cgroup, cell))
                    except (OSError, websocket.WebSocketException) as error:
                        yield Figure(
                            f"{kind}, {name}: the server was lost ({error!r})", 1, "time", target=0
                        )
                        return
                outcomes, seconds, peaks = zip(*runs, strict=True)
                told = ", ".join(
                    f"{count} {outcome}" for outcome, count in Counter(outcomes).items()
                )
                title = f"{kind}, {name}: {told}; peak {max(peaks) / MiB:.0f} MiB; from 90% to the reply"
                yield Figure(title, statistics.median(seconds), "s")


def guard_v2() -> Iterator[Figure]:
    """One kernel for each kind of limit, since a new one is dear in an emulated machine."""
    for kind in os.environ.get("GUARD_KINDS", " ".join(KINDS)).split():
        yield from _under(kind)
