"""`jupyter kernel-recovery`, as a user runs it."""

import json
import subprocess
import sys

import pytest
from scenes import FOREVER, kill_and_recover, saved

from tests.support.server import scratch_environment


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, code=0, **env):
        command = [sys.executable, "-m", "jupyter", "kernel-recovery", *map(str, arguments)]
        done = subprocess.run(
            command, env=scratch_environment(tmp_path) | env, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return run


def test_help_and_bad_usage(cli):
    assert all(name in cli("--help") for name in ("doctor", "incidents", "snapshots", "drill"))
    assert "invalid choice" in cli("nonsense", code=2)
    assert "No Jupyter server" in cli("drill", "--json", code=2)["error"]


def test_doctor_names_each_problem_with_its_fix(cli, serve, tmp_path):
    serve()
    checks = {check["name"]: check for check in cli("doctor", "--json")["checks"]}
    of_some_hosts = ("oom_group", "oom_score", "systemd")
    assert [name for name in checks if name not in of_some_hosts] == [
        "extension",
        "server",
        "features",
        "exits",
        "memory",
        "oom",
        "state_dir",
        "snapshot_dir",
    ]
    assert "full" in checks["server"]["detail"]
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in checks.values())
    (tmp_path / "file").touch()
    assert "Fix: Set KernelRecovery.state_dir" in cli(
        "doctor", "--state-dir", tmp_path / "file" / "x", code=1
    )
    (tmp_path / "config").mkdir(exist_ok=True)
    (tmp_path / "config" / "jupyter_server_config.py").write_text(
        "c.KernelRecovery.memory_limit = 'lots'"
    )
    assert "KernelRecovery.memory_limit" in cli("doctor", code=2)


def test_incidents_and_snapshots_with_no_server(cli, serve):
    assert "No incidents" in cli("incidents")
    server = serve()
    kernel = server.api.start_kernel(path="\x1b[31mred \u732b.ipynb")
    saved(client := kernel.connect(), "x = 1")
    saved(client, "x = 2")
    second = kernel.route("GET", "snapshots")["snapshots"][0]["id"]
    incident = kill_and_recover(kernel)
    (snapshot,) = cli("snapshots", "--json")["snapshots"]
    assert "a kernel is using it" in cli("snapshots", "remove", snapshot["id"], code=1)
    server.stop()

    assert cli("--json", "incidents") == {"incidents": [incident]}
    assert incident["advice"] in cli("incidents", incident["id"][:8])
    assert "  red \\u732b.ipynb" in cli("incidents", PYTHONIOENCODING="cp1252")
    assert "No incident has an id" in cli("incidents", "nope", code=2)
    assert "[2]" in cli("snapshots")
    assert cli("snapshots", "remove", second, "--json")["removed"] == [second]
    assert "[1]" in cli("snapshots")
    assert cli("snapshots", "remove", snapshot["id"][:8], "--json")["removed"] == [snapshot["id"]]
    assert "No snapshots" in cli("snapshots")


def test_drill_passes_and_touches_no_other_kernel(cli, serve):
    server = serve(settings={"memory_limit": "300M"})
    bystander = server.api.start_kernel()
    bystander.connect().begin(FOREVER)
    report = cli("drill", "--memory", "--json")
    assert (report["ok"], len(report["faults"])) == (True, 7)
    assert [(m["id"], m["execution_state"]) for m in server.api.call("GET", "api/kernels")] == [
        (bystander.id, "busy")
    ]
    assert bystander.health()["generation"] == 1


def test_drill_fails_where_kernels_are_not_recovered(cli, serve):
    serve(settings={"auto_restart": False, "snapshots": False})
    lines = cli("drill", code=1).splitlines()
    assert lines[1].split()[4:7] == ["yes", "yes", "NO"]
    assert not any("memory" in line for line in lines)
