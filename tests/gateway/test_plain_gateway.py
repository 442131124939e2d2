"""The gateway lacks this extension. Cells are answered all the same."""

import os
import signal

import pytest
from scenes import FOREVER, check, plan

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from tests.support.client import Kernel, eventually
from tests.support.faults import stopped
from tests.support.server import add_kernelspec

both = pytest.mark.parametrize("kind", ["Kernel Gateway", "stock"])


@pytest.fixture
def kind():
    return "Kernel Gateway"


def pid_of(client):
    return int(client.run("import os; os.getpid()").text)


def reply_counts(client, *msg_ids):
    """After a later cell, by when a second reply would have come."""
    assert client.run("1").status == "ok"
    return [len(client.so_far(msg_id).replies) for msg_id in msg_ids]


@both
def test_death_is_answered_once_and_the_variables_are_said_to_be_gone(kernel, client, folder):
    client.run("x = 41", "made")
    pid = pid_of(client)
    running = client.begin(FOREVER, "died")
    queued, asked = client.submit("y = 1", "queued"), client.send("kernel_info_request", {})
    os.kill(pid, signal.SIGKILL)
    assert is_a_death(client.wait(running).error)
    assert client.wait(queued).status == "aborted"
    incident = kernel.incident()
    assert (incident["cause"], incident["paths"]) == ("unknown", [f"{folder.name}/test.ipynb"])
    assert incident["marks"] == {"died": ["died"], "not_run": ["queued"], "stale": ["made"]}
    assert {"made", "died", "queued"} <= {row["cell_id"] for row in plan(kernel)["rows"]}
    assert "Every global is lost" in client.run("z = 1").stream("stderr")
    check(client, "'x' not in globals()", "'y' not in globals()")
    assert reply_counts(client, running, queued, asked) == [1, 1, 1]
    assert [m["content"].get("execution_state") for m in client.messages].count("restarting") == 1
    assert (len(kernel.incidents()), kernel.health()["generation"]) == (1, 2)


def is_a_death(error):
    return error.startswith("KernelDied: The kernel died") and "was not run again" in error


def test_cell_that_crosses_a_death_is_told_the_truth(pair, kernel, client, tmp_path):
    """The gateway keeps a cell for the next kernel if it has noticed that the last has hung up."""
    pid, proof = pid_of(client), tmp_path / "ran"
    with stopped(pair.far.process.pid):
        os.kill(pid, signal.SIGKILL)
    cell = client.submit(f"open({str(proof)!r}, 'a').write('x')")
    answer = client.wait(cell)
    assert kernel.incident()["cause"] == "unknown"
    assert reply_counts(client, cell) == [1]
    if answer.status == "ok":
        assert (proof.read_text(), "Every global is lost" in answer.stream("stderr")) == ("x", True)
    else:
        assert ("may have run" in answer.error, proof.exists()) == (True, False)

    fatal = client.submit("import os; os._exit(1)", stop_on_error=False)
    following = client.submit("2")
    assert "KernelDied" in client.wait(fatal).error
    assert client.wait(following).text == "2"
    assert (reply_counts(client, fatal, following), len(kernel.incidents())) == ([1, 1], 2)


def test_restart_or_shutdown_that_was_asked_for_is_no_incident(pair, server, kernel, client):
    there = Kernel(pair.far.api, kernel.id)
    for generation, restart in enumerate(
        (
            lambda: kernel.action("restart"),
            lambda: kernel.route("POST", "restart", {"restore": None}),
            lambda: there.action("restart"),
            lambda: client.send("shutdown_request", {"restart": True}, "control"),
        ),
        2,
    ):
        client.run("x = 1")
        restart()
        kernel.until(generation=generation, phase="running")
        assert client.run("'x' in globals()").text == "False"
    there.shutdown()
    gone = f"{RECOVERY}/shut-down"
    eventually(lambda: kernel.id in server.api.call("GET", gone)["shut_down"], "its end")
    assert "shut down" in client.run("1").error
    assert kernel.incidents() == []


def test_routes_that_cannot_work_say_why(server, kernel):
    status = server.api.call("GET", f"{RECOVERY}/status")
    working = [each["name"] for each in status["features"] if each["works"]]
    assert (status["mode"], working) == ("partial", ["answers", "server_side_execution"])
    for request in (
        ("POST", "snapshots", {}),
        ("POST", "restore", {}),
        ("POST", "restart", {"restore": "latest"}),
        ("GET", "stack"),
    ):
        with pytest.raises(HttpError, match=r"409.*gateway does not supervise"):
            kernel.route(*request)
    assert "gateway does not supervise" in kernel.until(phase="running")["snapshot_detail"]


def test_unused_kernel_is_left_to_be_culled_and_a_death_then_is_still_told(pair, server, kernel):
    def connections(api):
        return api.call("GET", "api/kernels")[0]["connections"]

    clients = [kernel.connect(), kernel.connect()]
    pid = pid_of(clients[0])
    assert connections(server.api) == 2
    for client in clients:
        client.close()
    eventually(lambda: connections(pair.far.api) == 0, "our connection to close")
    restarts = pair.far.log.count("restarting kernel")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pair.far.log.count("restarting kernel") > restarts, "the gateway's restart")
    assert "Every global is lost" in kernel.connect().run("1").stream("stderr")
    assert "not connected" in kernel.incident()["summary"]


def test_death_during_a_cut_is_answered_after_it(pair, kernel, client):
    pid, running = pid_of(client), client.begin(FOREVER)
    pair.proxy.refuses = True
    pair.proxy.close_sockets()
    kernel.until(verdict="unverifiable")
    restarts = pair.far.log.count("restarting kernel")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pair.far.log.count("restarting kernel") > restarts, "the gateway's restart")
    assert kernel.incidents() == []
    pair.proxy.refuses = False
    assert "KernelDied" in client.wait(running).error
    assert kernel.incident()["cause"] == "unknown"
    assert reply_counts(client, running) == [1]


@pytest.mark.parametrize("kind", ["stock"])
def test_kernel_that_the_gateway_gives_up_on_is_one_incident(pair, server, tmp_path):
    fails = f"until test -e {tmp_path}/go; do sleep 0.02; done; exit 1"
    add_kernelspec(pair.far.home, "broken", ["sh", "-c", fails])
    kernel = server.api.start_kernel("broken")
    cell = (client := kernel.connect(at_once=True)).submit("1")
    (tmp_path / "go").touch()
    assert client.wait(cell).status != "ok"
    assert kernel.incident()["recovery"]["state"] == "stopped"
    assert (len(kernel.incidents()), len(client.so_far(cell).replies)) == (1, 1)
    assert server.api.call("GET", f"{RECOVERY}/kernels") == {"kernels": []}
