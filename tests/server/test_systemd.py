"""A server under the real systemd, with each of its memory settings. They run in .ci/cgroup-v2."""

import json
import subprocess
import sys

import pytest
from scenes import FOREVER, GROW, LEAN, check_log, native, saved

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support import systemd
from tests.support.server import scratch_environment

ONE_STEP = "b'x' * 2**30"
#: systemd's own, for a unit that says nothing.
DEFAULTS = {"OOMPolicy": "", "KillMode": ""}
NO_GUARD = "c.KernelRecovery.memory_guard = 'warn'\n"


@pytest.fixture
def start(tmp_path, stack, kernel_path):
    """Returns the unit, and a client of a kernel that has saved `x`."""

    def start(config="", **settings):
        config += f"{LEAN}import os; os.environ['PYTHONPATH'] = {kernel_path!r}"
        unit = stack.enter_context(
            systemd.unit(tmp_path, config, **{"MemoryMax": "500M", **settings})
        )
        stack.callback(lambda: check_log((tmp_path / "server.log").read_text()))
        unit.start()
        client = unit.api.start_kernel(path="a.ipynb").connect()
        saved(client, "x = 1; big = []")
        return unit, client

    return start


def incidents(unit):
    return unit.api.call("GET", f"{RECOVERY}/incidents")["incidents"]


def told_by_next_start(unit):
    """The one incident, which the next cell hears of."""
    unit.start()
    (incident,) = incidents(unit)
    kernel = unit.api.start_kernel(path="a.ipynb")
    kernel.until(lambda health: health["offer"] and health["incident_id"], phase="running")
    assert "x" in kernel.restore()["restored"]
    assert incident["summary"] in kernel.connect().run("x").stream("stderr")
    return incident


def doctor(unit):
    command = [sys.executable, "-m", "jupyter", "kernel-recovery", "doctor", "--json"]
    done = subprocess.run(command, env=scratch_environment(unit.home), capture_output=True)
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_recipe_keeps_the_server_through_a_stopped_cell_and_an_oom_kill(start):
    unit, client = start()
    assert client.run(GROW).error.startswith("MemoryError")
    saved(client, "del big")
    assert "the system killed it" in client.run(ONE_STEP).error
    assert (client.run("x").text, unit.show("ActiveState")) == ("1", "active")
    checks = doctor(unit)
    assert "500 MiB" in checks["memory"]["detail"]
    assert {checks[name]["status"] for name in ("memory", "oom", "systemd")} == {"ok"}


def test_oom_policy_stop_leaves_a_confirmed_incident(start):
    unit, client = start(**DEFAULTS)
    assert "OOMPolicy=continue" in doctor(unit)["systemd"]["fix"]
    client.submit(ONE_STEP)
    assert unit.wait_for_end() == "oom-kill"
    incident = told_by_next_start(unit)
    assert (incident["cause"], incident["certainty"]) == ("out_of_memory", "confirmed")


def test_oom_policy_stop_for_a_worker_is_explained_too(start):
    unit, client = start(NO_GUARD, **DEFAULTS)
    client.submit(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ONE_STEP!r}])")
    assert unit.wait_for_end() == "oom-kill"
    incident = told_by_next_start(unit)
    assert (incident["cause"], incident["certainty"]) == ("out_of_memory", "likely")


def test_oom_policy_kill_is_explained_by_the_counter_of_the_slice(start):
    unit, client = start(NO_GUARD, OOMPolicy="kill")
    assert "server" in doctor(unit)["oom_group"]["detail"]
    client.submit(ONE_STEP)
    unit.wait_for_end()
    incident = told_by_next_start(unit)
    assert "probably out of memory" in incident["summary"]
    assert any("OOM-kill counter" in fact for fact in incident["evidence"])


def test_systemctl_stop_is_no_incident(start):
    unit, client = start(**DEFAULTS)
    client.begin(FOREVER)
    systemd.systemctl("stop", unit.name)
    unit.start()
    assert incidents(unit) == []
    unit.api.start_kernel(path="a.ipynb").until(lambda health: health["offer"])


def test_memory_high_has_a_cell_stopped_and_native_code_killed(start, tmp_path):
    unit, client = start(MemoryMax="", MemoryHigh="400M")
    assert "memory.high" in doctor(unit)["memory"]["detail"]
    error = client.run(GROW).error
    assert (error[:12], "of 400 MiB" in error, incidents(unit)) == ("MemoryError:", True, [])
    saved(client, "del big")
    hog = "void f() { for (;;) memset(malloc(1 << 21), 1, 1 << 21); }"
    client.socket.settimeout(600)
    assert "memory guard killed it" in client.run(native(tmp_path, hog)).error
    assert client.run("x").text == "1"


def test_swap_is_not_counted_on_at_a_swappiness_of_0(start, stack, tmp_path):
    def run(*command):
        subprocess.run(command, check=True)

    unit, client = start(MemorySwapMax="")
    run("fallocate", "-l", "1G", swap := tmp_path / "swap")
    run("mkswap", "-q", swap)
    run("swapon", swap)
    stack.callback(run, "swapoff", swap)
    client.kernel.until(lambda health: health["memory"]["limit_bytes"] > 2**30)
    stack.callback(run, "sysctl", "-q", "vm.swappiness=60")
    run("sysctl", "-q", "vm.swappiness=0")
    client.kernel.until(lambda health: health["memory"]["limit_bytes"] == 500 * 2**20)
    assert (client.run(GROW).error[:12], incidents(unit)) == ("MemoryError:", [])
