"""The server is told to stop a moment after a death, as under systemd's OOMPolicy=stop."""

import json
import os
import signal
import subprocess
import sys

import pytest
from scenes import FOREVER, IPYKERNEL, SLOW, alive, saved

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support.client import eventually
from tests.support.faults import entering, frozen, memory_cgroup, stopped
from tests.support.server import add_kernelspec

pytestmark = pytest.mark.usefixtures("linux")
LIMIT = 300 * 2**20


def incidents(server):
    return server.api.call("GET", f"{RECOVERY}/incidents")["incidents"]


def journal(server):
    """Of a server that has gone, with no need for another."""
    files = server.home.rglob("incidents/*.json")
    return [json.loads(file.read_text())["incident"] for file in files]


def limited(server, cgroup):
    add_kernelspec(server.home, "limited", [*entering(cgroup), *IPYKERNEL])
    return server.api.start_kernel("limited", "a.ipynb").connect()


def test_oom_kill_just_before_a_stop_is_filed_and_the_next_server_tells_it(serve):
    with memory_cgroup(LIMIT) as cgroup:
        first = serve(settings={"memory_guard": "off"})
        client = limited(first, cgroup)
        pid = saved(client, "x = 1")["pid"]
        cell = client.begin(
            "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nb'x' * 2**30", "big"
        )
        with stopped(first.process.pid):
            (first.root / "go").touch()
            eventually(lambda: not alive(pid), "the kill")
            first.process.terminate()
        assert "ran out of memory" in client.wait(cell, lambda answer: answer.replies).error
        first.process.wait()

    second = serve()
    (incident,) = incidents(second)
    assert (incident["cause"], incident["certainty"]) == ("out_of_memory", "confirmed")
    kernel = second.api.start_kernel(path="a.ipynb")
    health = kernel.until(lambda health: health["offer"] and health["incident_id"])
    assert (health["incident_id"], health["outstanding"]["marks"]["died"]) == (
        incident["id"],
        ["big"],
    )
    assert kernel.restore()["restored"] == ["x"]
    assert "ran out of memory" in kernel.connect().run("x").stream("stderr")


def test_kill_is_filed_though_the_stop_is_heard_before_the_exit(serve):
    """A large process takes a while to exit."""
    first = serve()
    client = first.api.start_kernel(path="a.ipynb").connect()
    pid = saved(client, SLOW)["pid"]
    (first.root / "wait").touch()
    client.run("y = 1", "unsaved")
    client.begin(FOREVER, "slow")
    with frozen(pid, past_a_kill=True):
        os.kill(pid, signal.SIGKILL)
        first.process.terminate()
        eventually(lambda: list(first.home.rglob("servers/*/stopping")), "the stop to begin")
    eventually(lambda: journal(first), "the incident")
    (first.root / "wait").unlink()
    first.process.wait()
    (incident,) = journal(first)
    cells = incident["cells"]
    assert (incident["cause"], incident["signal"]) == ("killed", "SIGKILL")
    assert (cells["running"]["cell_id"], cells["unsaved"][0]["cell_id"]) == ("slow", "unsaved")


@pytest.mark.parametrize(
    ("end", "cause"), [(signal.SIGTERM, "out_of_memory"), (signal.SIGKILL, "server_lost")]
)
def test_end_that_follows_the_oom_kill_of_another_process_is_explained(serve, stack, end, cause):
    cgroup = stack.enter_context(memory_cgroup(LIMIT))
    first = serve(prefix=entering(cgroup))
    kernel = first.api.start_kernel(path="a.ipynb")
    pid = kernel.until(lambda health: health["memory"], phase="running")["pid"]
    eventually(lambda: list(first.home.rglob("servers/*/kernel-*.json")), "its record")
    hog = [*entering(cgroup), "choom", "-n", "1000", "--", sys.executable, "-c", "b'x' * 2**30"]
    with stopped(first.process.pid):
        assert subprocess.run(hog).returncode == -signal.SIGKILL
        os.kill(pid, end)
        first.process.send_signal(end)
    first.process.wait()
    (incident,) = journal(first) if end == signal.SIGTERM else incidents(serve())
    assert (incident["cause"], incident["certainty"]) == (cause, "likely")
    assert any("OOM-kill counter" in fact for fact in incident["evidence"])
