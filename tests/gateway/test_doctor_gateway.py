"""`doctor` says what the configured gateway offers."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from traitlets.config import Config

from jupyter_kernel_recovery.cli.doctor import gateway
from jupyter_kernel_recovery.settings.options import KernelRecovery
from tests.support.server import free_port, scratch_environment


@pytest.fixture
def examine(monkeypatch):
    # GatewayClient sets this.
    monkeypatch.setenv("KERNEL_LAUNCH_TIMEOUT", "40")

    def examine(**settings):
        config = Config({"GatewayClient": {"auth_scheme": "token", **settings}})
        # It runs an event loop, and would leave this thread without pytest-jupyter's.
        with ThreadPoolExecutor() as thread:
            checks = thread.submit(list, gateway.checks(KernelRecovery(config=config))).result()
        return "".join(f"{check.status}: {check.detail}" for check in checks)

    return examine


def test_each_kind_of_gateway_is_told_apart(pairs, examine):
    ours, plain = pairs("ours").far, pairs("Kernel Gateway").far
    assert examine() == ""
    assert examine(url=ours.api.url, auth_token=ours.token).startswith("ok: ")
    found = examine(url=plain.api.url, auth_token=plain.token)
    assert (found.startswith("limited: "), found.rpartition("Off: ")[2]) == (
        True,
        "explanations, restore, guard",
    )
    for far in (ours, plain):
        found = examine(url=far.api.url, auth_token="wrong")
        assert (found.startswith("problem: "), "refuses this server's credentials" in found) == (
            True,
            True,
        )
    found = examine(url=f"http://user:secret@127.0.0.1:{free_port()}")
    assert ("cannot be reached" in found, "secret" in found) == (True, False)
    assert examine(url="nonsense").startswith("problem: ")


def test_near_host_is_not_judged_in_the_gateways_place(pair):
    command = [sys.executable, "-m", "jupyter", "kernel-recovery", "doctor", "--json"]
    printed = subprocess.check_output(command, env=scratch_environment(pair.near.home))
    names = [check["name"] for check in json.loads(printed)["checks"]]
    assert names == ["extension", "server", "features", "host", "state_dir"]


def test_nbmodel_is_not_said_to_work_through_a_gateway(pair, near_server):
    """Only its name matters."""
    config = """import sys
module = sys.modules["jupyter_server_nbmodel"] = type(sys)("jupyter_server_nbmodel")
module._jupyter_server_extension_points = lambda: [{"module": "jupyter_server_nbmodel"}]
module._load_jupyter_server_extension = id
c.ServerApp.jpserver_extensions["jupyter_server_nbmodel"] = True
"""
    status = near_server(pair.far, config=config).api.call("GET", "kernel-recovery/v1/status")
    assert [f["name"] for f in status["features"] if not f["works"]] == ["server_side_execution"]
