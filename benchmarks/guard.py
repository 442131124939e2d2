"""Cells that grow without end, and cells that only just fit, with the whole server in a real 1 GiB cgroup."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil
import websocket

from jupyter_kernel_recovery.agents.python.inkernel.procfs import read_counters
from jupyter_kernel_recovery.cli.client import HttpError
from jupyter_kernel_recovery.core.sizes import GiB
from jupyter_kernel_recovery.host.processes import is_alive
from tests.support.faults import entering, memory_cgroup
from tests.support.server import Server

from .figures import Figure, served

RUNS = 10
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
