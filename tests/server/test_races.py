"""Restarts, shutdowns and kills in any order leave one interpreter, or none."""

import contextlib
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from scenes import FOREVER, IPYKERNEL, add_wrapper, alive, kill, kill_and_recover

from jupyter_kernel_recovery.cli.client import HttpError
from tests.support.client import eventually
from tests.support.faults import frozen
from tests.support.server import add_kernelspec
from tests.support.timeouts import shortened

#: Takes a lock that lasts as long as the interpreter, and notes a failure to get it.
ALONE = """
import fcntl, os, sys
lock = os.open("lock", os.O_CREAT | os.O_RDWR)
os.set_inheritable(lock, True)
try:
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    open("overlap", "w")
print(os.getpid(), file=open("pids", "a"), flush=True)
os.execv(sys.argv[1], sys.argv[1:])
"""


def lone_kernel(server, folder):
    add_kernelspec(server.home, "alone", [sys.executable, "-c", ALONE, *IPYKERNEL])
    return server.api.start_kernel("alone", os.path.relpath(folder / "a.ipynb", server.root))


def living(folder):
    assert not (folder / "overlap").exists()
    return [pid for pid in map(int, (folder / "pids").read_text().split()) if alive(pid)]


def together(*calls):
    """The HTTP status of each call."""

    def status(call):
        try:
            call()
        except HttpError as error:
            return error.status
        return 200

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(status, calls))


def test_ten_restarts_at_once(server, folder):
    kernel = lone_kernel(server, folder)
    client = kernel.connect()
    assert together(*[lambda: kernel.action("restart")] * 10) == [200] * 10
    assert [int(client.run("import os; os.getpid()").text)] == living(folder)
    assert kernel.incidents() == []


def test_restart_during_a_recovery(server, folder):
    kernel = lone_kernel(server, folder)
    client = kernel.connect()
    kill(kernel)
    client.wait_for_status("restarting")
    kernel.action("restart")
    assert [int(client.run("import os; os.getpid()").text)] == living(folder)
    assert [incident["recovery"]["state"] for incident in kernel.incidents()] == ["recovered"]


def test_shutdown_during_a_recovery(server, folder):
    kernel = lone_kernel(server, folder)
    client = kernel.connect()
    kill(kernel)
    client.wait_for_status("restarting")
    waiting = client.submit("1")
    statuses = together(kernel.shutdown, kernel.shutdown, lambda: kernel.action("restart"))
    assert 200 in statuses[:2]
    assert client.wait(waiting).status in ("error", "aborted")
    assert (living(folder), server.api.call("GET", "api/kernels")) == ([], [])
    assert kernel.incident()["recovery"]["state"] == "stopped"


def test_kill_during_a_restart_is_no_incident(server, folder):
    kernel = lone_kernel(server, folder)
    client = kernel.connect()
    stubborn = client.begin(
        "import signal; signal.signal(2, lambda *_: print('no', flush=True))\nprint('set', flush=True)\n"
        + FOREVER
    )
    client.wait(stubborn, lambda answer: "set" in answer.stream())
    pid = kernel.health()["pid"]

    def kill_once_interrupted():
        client.wait(stubborn, lambda answer: "no" in answer.stream())
        os.kill(pid, signal.SIGKILL)

    assert together(lambda: kernel.action("restart"), kill_once_interrupted) == [200, 200]
    assert client.wait(stubborn).error.startswith("KernelStopped")
    assert [int(client.run("import os; os.getpid()").text)] == living(folder)
    assert kernel.incidents() == []


@pytest.mark.parametrize("moment", ["start", "recovery", "restart"])
def test_server_stop_leaves_nothing_behind(serve, moment):
    server = serve()
    kernel = lone_kernel(server, server.root)
    eventually((server.root / "pids").exists, "the launch")
    if moment == "recovery":
        client = kernel.connect()
        kill(kernel)
        client.wait_for_status("restarting")
    elif moment == "restart":
        kernel.connect().begin("import signal; signal.signal(2, signal.SIG_IGN)\n" + FOREVER)
        restart = ThreadPoolExecutor(1).submit(together, lambda: kernel.action("restart"))
        kernel.until(phase="restarting")
    assert server.stop() == []
    assert (server.process.returncode, living(server.root)) == (0, [])
    if moment == "restart":
        assert restart.result()[0] in (200, 500)


def test_process_that_will_not_die_blocks_its_replacement_until_it_goes(serve):
    server = serve(config=shortened("process that will not die"))
    kernel = server.api.start_kernel(add_wrapper(server.home))
    client = kernel.connect()
    pid = kernel.health()["pid"]
    with frozen(pid, past_a_kill=True):
        os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
        client.wait_for_status("restarting")
        assert "stuck" in client.run("1").error
        health = kernel.health()
        assert (health["verdict"], health["generation"]) == ("unverifiable", 1)
        assert "stuck" in health["detail"]
        assert "was not run" in client.run("1").error
    kernel.until(generation=2, phase="running")
    assert (alive(pid), client.run("1").text) == (False, "1")


def test_replacement_has_the_folder_and_environment_of_the_original(kernel, client):
    look = "import os; print(os.getcwd(), sorted({**os.environ, 'JUPYTER_KERNEL_RECOVERY': 0}.items()))"
    before = client.run(look).stream()
    kill_and_recover(kernel)
    assert client.run(look).stream() == before
    assert "JPY_SESSION_NAME" in before


def test_workers_that_hold_the_old_ports_are_retired(kernel, client):
    code = """import multiprocessing, signal, time
pool = multiprocessing.get_context("fork").Pool(4, signal.signal, (15, signal.SIG_IGN))
work = pool.map_async(time.sleep, [1000] * 4)
[worker.pid for worker in multiprocessing.active_children()]"""
    workers = eval(client.run(code).text)
    incident = kill_and_recover(kernel)
    assert {orphan["pid"] for orphan in incident["orphans"]["retired"]} == set(workers)
    assert client.run("1 + 1").text == "2"
    eventually(lambda: not any(map(alive, workers)), "the workers to go")
    assert len(kernel.incidents()) == 1


def test_joblib_workers_are_retired(kernel, client):
    code = (
        "import joblib, os; set(joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(9)))"
    )
    workers = eval(client.run(code).text)
    assert workers <= {orphan["pid"] for orphan in kill_and_recover(kernel)["orphans"]["retired"]}
    eventually(lambda: not any(map(alive, workers)), "the workers to go")


@pytest.mark.parametrize(("policy", "left"), [("attached", [1]), ("all", []), ("none", [0, 1])])
def test_orphans_setting(serve, policy, left):
    client = serve(settings={"orphans": policy}).api.start_kernel().connect()
    code = "import subprocess\n[subprocess.Popen(['sleep', '999'], start_new_session=s).pid for s in (0, 1)]"
    children = [psutil.Process(pid) for pid in eval(client.run(code).text)]
    spared = [children[index].pid for index in left]
    try:
        orphans = kill_and_recover(client.kernel)["orphans"]
        assert sorted(orphans["left"], key=lambda o: o["pid"]) == [
            {"pid": p, "name": "sleep"} for p in spared
        ]
        eventually(lambda: [c.pid for c in children if alive(c.pid)] == spared, "the others to go")
    finally:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def test_kernels_can_be_listed_at_every_moment_of_a_start(serve):
    config = """
import asyncio
from jupyter_server.services.kernels.kernelmanager import MappingKernelManager as Outer
def pre_start_kernel(self, *arguments, stock=Outer.pre_start_kernel):
    def look():
        if not len(self):
            return asyncio.get_running_loop().call_soon(look)
        try:
            self.log.warning("first listed as %s", self.list_kernels()[0]["execution_state"])
        except Exception as error:
            self.log.warning("not listed: %s", error)
    look()
    return stock(self, *arguments)
Outer.pre_start_kernel = pre_start_kernel
"""
    server = serve(config=config)
    server.api.start_kernel()
    assert "first listed as starting" in server.log
