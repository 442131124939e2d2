"""We replace nothing of the operator's, and say which mode that leaves."""

import shutil
import subprocess
import sys

import pytest
import websocket
from scenes import kill_and_recover

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from jupyter_kernel_recovery.server.upstream import missing_names
from tests.support.server import add_kernelspec, scratch_environment

THEIRS = """
import sys
from jupyter_server.services.kernels.kernelmanager import *
from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection
class Outer(AsyncMappingKernelManager): pass
class Inner(ServerKernelManager): pass
class Socket(ZMQChannelsWebsocketConnection): pass
sys.modules["theirs"] = type(sys)("theirs"); sys.modules["theirs"].Inner = Inner
"""


def mode(server):
    (line,) = [line for line in server.log.splitlines() if " mode: " in line]
    status = server.api.call("GET", f"{RECOVERY}/status")
    assert f"{status['mode']} mode: {status['detail']}" in line
    return f"{status['mode']}: {status['detail']}"


def lacking(server):
    features = server.api.call("GET", f"{RECOVERY}/status")["features"]
    assert [each["works"] for each in features] == [not each["reason"] for each in features]
    return {each["name"]: each["reason"] for each in features if not each["works"]}


def test_status_says_what_does_not_work_and_why(serve, tmp_path):
    server = serve(settings={"memory_limit": "1G", "snapshot_dir": tmp_path / "some" / "where"})
    assert lacking(server) == {}
    shutil.rmtree(tmp_path / "some", ignore_errors=True)
    (tmp_path / "some").touch()
    assert list(lacking(server)) == ["restore"]
    assert "cannot be written" in lacking(server)["restore"]
    off = lacking(serve(settings={"snapshots": False, "memory_guard": "warn"}))
    assert list(off) == ["restore", "guard"]
    assert "KernelRecovery.snapshots" in off["restore"] and "'warn'" in off["guard"]


def test_private_names_that_we_rely_on_are_there():
    assert missing_names() == []


def test_disabling_gives_stock_back(serve, tmp_path):
    command = [
        sys.executable,
        "-m",
        "jupyter",
        "server",
        "extension",
        "disable",
        "jupyter_kernel_recovery",
    ]
    config = tmp_path / "config" / "jupyter_server_config.d"
    config.mkdir(parents=True)
    # With --user, Jupyter only switches an extension that the user's own folder lists.
    (config / "jupyter_kernel_recovery.json").write_text(
        '{"ServerApp": {"jpserver_extensions": {"jupyter_kernel_recovery": true}}}'
    )
    subprocess.run(
        [*command, "--user"],
        env={**scratch_environment(tmp_path), "JUPYTER_PREFER_ENV_PATH": "0"},
        check=True,
    )
    server = serve(env={"JUPYTER_PREFER_ENV_PATH": "0"})
    assert (
        server.api.start_kernel()
        .connect()
        .run("import os; 'JUPYTER_KERNEL_RECOVERY' in os.environ")
        .text
        == "False"
    )
    with pytest.raises(HttpError, match="404"):
        server.api.call("GET", f"{RECOVERY}/kernels")


def test_operators_outer_manager_keeps_supervision(serve):
    server = serve(config=THEIRS + "c.ServerApp.kernel_manager_class = Outer")
    assert mode(server).startswith("partial: the kernel manager is Outer")
    kernel = server.api.start_kernel()
    client = kernel.connect()
    assert "KernelDied" in client.run("import os; os._exit(1)").error
    kernel.incident()
    kernel.action("restart")
    assert client.run("1 + 1").text == "2"


def test_operators_websocket_class_is_told_through_stock_callbacks(serve):
    server = serve(config=THEIRS + "c.ServerApp.kernel_websocket_connection_class = Socket")
    assert mode(server).startswith("partial: WebSockets are served by Socket")
    assert set(lacking(server)) - {"guard"} == {"answers"}
    kernel = server.api.start_kernel()
    client = kernel.connect()
    for _ in range(2):
        client.run("1")
        told = len(client.messages)
        assert kill_and_recover(kernel)["recovery"]["state"] == "recovered"
        client.wait_for_status("restarting", after=told)
        client = kernel.connect()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            THEIRS + "c.MappingKernelManager.kernel_manager_class = 'theirs.Inner'",
            "managed by theirs.Inner",
        ),
        (
            "import jupyter_client.restarter as r; del r.KernelRestarter._fire_callbacks",
            "lacks KernelRestarter._fire_callbacks",
        ),
    ],
)
def test_we_stand_down(serve, config, words):
    server = serve(config=config)
    assert mode(server).startswith("stock")
    assert words in mode(server)
    assert [words in why for why in lacking(server).values()] == [True] * 5
    assert server.api.start_kernel().connect().run("1 + 1").text == "2"
    assert server.api.call("GET", f"{RECOVERY}/kernels") == {"kernels": []}


def test_operators_class_for_a_gateway_is_left_alone(server, serve):
    near = serve(
        f"--gateway-url={server.api.url}",
        f"--GatewayClient.auth_token={server.token}",
        "--GatewayClient.auth_scheme=token",
        config="from jupyter_server.gateway.connections import GatewayWebSocketConnection\n"
        "class Socket(GatewayWebSocketConnection): pass\n"
        "c.ServerApp.kernel_websocket_connection_class = Socket",
    )
    assert mode(near).startswith("stock: kernels run behind a gateway, by way of Socket")
    kernel = near.api.start_kernel()
    assert [model["id"] for model in server.api.call("GET", "api/kernels")] == [kernel.id]


@pytest.mark.parametrize(
    "setting",
    [
        "memory_limit=lots",
        "restart_limit=many",
        "restart_limit=-1",
        "queued_cells=yes",
        "snapshots=perhaps",
    ],
)
def test_bad_setting_stops_the_start_and_is_named(serve, setting):
    name = setting.partition("=")[0]
    with pytest.raises(ChildProcessError, match=f"Bad KernelRecovery setting: .*{name}"):
        serve(f"--KernelRecovery.{setting}")


@pytest.mark.parametrize(
    "broken",
    [
        "supervision.examination.read_machine",
        "server.service.Journal.put",
        "host.probe.Probe.read",
        "supervision.examination.classify",
        "agents.python.agent.Channel",
    ],
)
def test_fault_in_our_code_is_logged_once_and_the_kernel_carries_on(serve, broken):
    sabotage = f"from unittest import mock; mock.patch('jupyter_kernel_recovery.{broken}', side_effect=ValueError('sabotage')).start()"
    server = serve(config=sabotage, faulty=True)
    client = server.api.start_kernel().connect()
    for _ in range(2):
        assert "KernelDied" in client.run("import os; os._exit(1)").error
        assert client.run("print('whole')").stream() == "whole\n"
    assert server.log.count("ValueError: sabotage") == 1


def test_pending_kernels(serve):
    server = serve("--AsyncMultiKernelManager.use_pending_kernels=True")
    client = server.api.start_kernel().connect()
    assert "KernelDied" in client.run("import os; os._exit(1)").error
    assert client.run("1 + 1").text == "2"
    assert (server.stop(), server.process.returncode) == ([], 0)


def test_socket_of_a_kernel_whose_launch_raised_is_refused_with_no_500(serve):
    server = serve("--AsyncMultiKernelManager.use_pending_kernels=True")
    add_kernelspec(server.home, "odd", ["python", "\0"])
    kernel = server.api.start_kernel("odd")
    with pytest.raises(websocket.WebSocketBadStatusException) as refusal:
        kernel.connect()
    model = server.api.call("GET", f"api/kernels/{kernel.id}")
    assert (refusal.value.status_code, model["execution_state"]) == (409, "dead")
    assert "null byte" in model["reason"]
