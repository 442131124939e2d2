"""Workers that die and strand their cell, and the long waits that must not be taken for that."""

import os
import signal

import psutil
import pytest
from scenes import (
    GREEDY,
    IPYKERNEL,
    saved,
    told,
    trouble,
)

from tests.support.client import eventually
from tests.support.faults import entering, memory_cgroup
from tests.support.server import add_kernelspec

pytestmark = pytest.mark.usefixtures("linux")

POOL = """import ctypes, multiprocessing, os, signal, time
def work(n):
    if n == 1: {}
    return n
"""


def test_killed_worker_of_a_pool_is_told_and_a_second_try_is_not_held_against_it(kernel, client):
    saved(client, POOL.format("time.sleep(1000)") + "pool = multiprocessing.Pool(1)")
    cell = client.begin("pool.map(work, [1])")
    eventually(lambda: "pool.py" in str(kernel.stack()["frames"]), "the wait")
    children = psutil.Process(kernel.health()["pid"]).children()
    (worker,) = (child for child in children if not child.name().startswith("kernel-"))
    os.kill(worker.pid, signal.SIGKILL)
    found = trouble(kernel, "worker_died")
    assert f"(pid {worker.pid}) was killed (SIGKILL)" in found["summary"]
    assert "may never finish" in found["summary"]
    assert "memory" not in found["summary"]
    told(client, cell, found)
    kernel.action("interrupt")
    assert "KeyboardInterrupt" in client.wait(cell).error
    assert kernel.health()["trouble"] is None
    stays_calm(client, f"pool.map(time.sleep, [{LONG}])")


@pytest.mark.parametrize(
    ("ending", "wait", "words"),
    [
        ("os.kill(os.getpid(), 9)", "multiprocessing.Pool(2).map(work, range(4))", "own code"),
        ("ctypes.string_at(0)", "list(multiprocessing.Pool(2).imap(work, range(4)))", "SIGSEGV"),
        (
            "os.abort()",
            "q = multiprocessing.Queue(); multiprocessing.Process(target=work, args=[1]).start(); q.get()",
            "SIGABRT",
        ),
        (
            "1 / 0",
            "a, b = multiprocessing.Pipe(); p = multiprocessing.Process(target=work, args=[1]); p.start(); p.join(); a.recv()",
            "exit code 1",
        ),
        ("1 / 0", "multiprocessing.Pool(1, work, [1]).map(work, [0])", "exit code 1"),
        ("os.abort()", "r, w = os.pipe(); os.fork() or work(1); os.read(r, 1)", "SIGABRT"),
        ("raise SystemExit", "multiprocessing.Pool(1).map(work, [1])", "exit code 0"),
        (
            "os.abort()",
            "r = multiprocessing.Pool(1).map_async(work, [1]); exec('while not r.ready(): time.sleep(0.2)')",
            "SIGABRT",
        ),
        (
            "pass",
            "c = multiprocessing.get_context('forkserver'); q = c.Queue(); c.Process(target=os.abort).start(); q.get()",
            "SIGABRT",
        ),
        (
            "pass",
            "p = multiprocessing.Pool(1); p.map(abs, [1]); time.sleep(0.2); p._pool[0].kill(); time.sleep(0.5); p.map(abs, [1])",
            "the kernel's code",
        ),
    ],
    ids=[
        "itself",
        "segfault",
        "queue",
        "reaped",
        "initializer",
        "bare fork",
        "exit",
        "polled",
        "fork server",
        "idle",
    ],
)
def test_worker_that_dies_at_once_is_told_with_its_cause(kernel, client, ending, wait, words):
    client.run("import subprocess; unrelated = subprocess.Popen(['sleep', '99'])")
    client.submit(POOL.format(ending) + wait)
    found = trouble(kernel, "worker_died")
    assert words in found["summary"]
    assert "line 5 of the cell" in found["summary"]
    assert kernel.incidents() == []


def test_worker_that_is_killed_for_memory_is_told_so(stack, serve):
    cgroup = stack.enter_context(memory_cgroup(600 * 2**20))
    server = serve(settings={"memory_guard": "off"})
    add_kernelspec(server.home, "limited", [*entering(cgroup), *IPYKERNEL])
    kernel = server.api.start_kernel("limited")
    greedy = POOL.format(f"exec({GREEDY!r})")
    kernel.connect().submit(f"{greedy}multiprocessing.Pool(1).map(work, [1])")
    found = trouble(kernel, "worker_died")
    assert "ran out of memory and the system killed it. The limit is 600 MiB" in found["summary"]
    assert "fewer workers" in found["advice"]


#: Seconds in which each kind of trouble would have been told twice.
LONG = 13


def stays_calm(client, code):
    answer = client.run(code)
    assert answer.status == "ok", answer.error
    assert answer.stream("stderr") == ""


INNOCENT = {
    "sleeps": f"time.sleep({LONG})",
    "waits for a lock": f"threading.Event().wait({LONG})",
    "holds the GIL": f"ctypes.PyDLL(None).sleep({LONG})",
    "awaits": f"await asyncio.sleep({LONG})",
    "replaces its workers": f"Pool(2, maxtasksperchild=1).map(time.sleep, [0] * 6 + [{LONG}], 1)",
    "ends one pool and waits for the next": (
        f"with Pool(1) as p: p.apply_async(time.sleep, [99])\nPool(1).map(time.sleep, [{LONG}])"
    ),
    "loses a worker that had no work": (
        "p = Pool(1, lambda: os.path.exists('once') or (open('once', 'w'), os.abort()))\n"
        f"while not os.path.exists('once') or not p._pool or p._pool[0].name.endswith('-1'): time.sleep(0.01)\n"
        f"p.map(time.sleep, [{LONG}])"
    ),
    "waits on the network after a crash": (
        "Process(target=os.abort).start(); s = socket.create_server(('127.0.0.1', 0))\n"
        f"select.select([s], [], [], {LONG})"
    ),
    "waits for another worker after a crash": (
        f"a, b = Process(target=os.abort), Process(target=time.sleep, args=[{LONG}])\n"
        "a.start(); b.start(); a.join(); b.join()"
    ),
    "loses the worker of another job": (
        f"p = Pool(2); a = p.apply_async(time.sleep, [{LONG}]); p.apply_async(os.abort); a.get()"
    ),
    "waits for its timer after a crash": (
        "a = Process(target=os.abort); a.start(); a.join(); q = multiprocessing.Queue()\n"
        f"threading.Timer({LONG}, q.put, [1]).start(); q.get()"
    ),
    "waits for a worker's threads after a crash": (
        "a = Process(target=os.abort); a.start(); a.join()\n"
        f"b = Process(target=lambda: ThreadPoolExecutor().submit(time.sleep, {LONG}).result()); b.start(); b.join()"
    ),
    "kills its own child": f"subprocess.Popen(['sleep', '99']).kill(); threading.Event().wait({LONG})",
    "waits for its threads after a crash": (
        "child = subprocess.Popen(['sh', '-c', 'kill -9 $$'])\n"
        f"ThreadPoolExecutor().submit(time.sleep, {LONG}).result()"
    ),
}


@pytest.mark.timeout(240)
def test_cells_that_only_take_long_are_never_in_trouble(server, folder):
    """All at once, since they only wait. Each has a cell and another request queued behind it."""
    imports = """import asyncio, ctypes, multiprocessing, os, select, socket, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pool, Process"""
    sent, before = {}, len(server.log)
    for name, code in INNOCENT.items():
        client = server.api.start_kernel(path=f"{folder.name}/{name}.ipynb").connect()
        client.run(imports)
        # An interrupt that came before the cell is nothing that it ignores.
        client.kernel.action("interrupt")
        client.run("")
        sent[name] = client, client.submit(code), client.submit("1")
        client.send("kernel_info_request", {})
    for name, (client, *cells) in sent.items():
        answers = list(map(client.wait, cells))
        assert [(a.status, a.stream("stderr")) for a in answers] == [("ok", "")] * 2, name
    assert "Trouble in" not in server.log[before:]
