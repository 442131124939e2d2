"""The main path: a death is noticed, answered and repaired, and a deliberate stop is none."""

import contextlib
import json
import signal

import pytest
from scenes import AFTER_SIGKILL, FOREVER, alive, kill, kill_and_recover

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support.client import eventually

NO_WATCHER = """from jupyter_kernel_recovery.host import exits
def refuse(*_): raise PermissionError
exits._BACKENDS = dict.fromkeys(exits._BACKENDS, refuse)
"""


#: The two watchers differ only in how they learn of an exit, whether it was meant or not.
either_watcher = pytest.mark.parametrize("kernel", ["told by the system", "polling"], indirect=True)


@pytest.fixture
def kernel(request, serve):
    polls = getattr(request, "param", None) == "polling"
    server = serve(config=NO_WATCHER) if polls else request.getfixturevalue("server")
    return server.api.start_kernel(path="deaths.ipynb")


@either_watcher
def test_kill_while_idle_gives_one_incident_and_a_new_kernel(kernel, client):
    pid = kill(kernel)
    client.wait_for_status("idle", after=client.wait_for_status("restarting"))
    incident = kernel.incident()
    assert (incident["cause"], incident["signal"], incident["exit_code"]) == (
        "killed",
        *AFTER_SIGKILL,
    )
    assert (incident["pid"], incident["generation"], incident["paths"]) == (
        pid,
        1,
        ["deaths.ipynb"],
    )
    assert incident["recovery"] == {"state": "recovered", "reason": None}
    assert "memory" not in incident["summary"]

    first, second = client.run("1 + 1"), client.run("2 + 2")
    assert (first.text, second.text) == ("2", "4")
    assert first.stream("stderr") == incident["notice"] + "\n"
    assert "Every global is lost" in incident["notice"]
    assert second.stream("stderr") == ""
    health = kernel.health()
    assert (health["verdict"], health["generation"], health["incident_id"]) == (
        "live",
        2,
        incident["id"],
    )
    assert health["pid"] != pid
    assert len(kernel.incidents()) == 1


def test_kill_in_a_cell_answers_it_and_aborts_the_queue(kernel, client):
    running = client.begin(FOREVER, "a")
    queued = [client.submit("print(1)", name) for name in "bc"]
    client.wait(client.send("kernel_info_request", {}, "control"))
    kill(kernel)
    told = client.wait_for_status("restarting")

    answer = client.so_far(running)
    assert [m["msg_type"] for m in answer.messages][-3:] == ["error", "execute_reply", "status"]
    assert answer.stream() == "begun\n"
    assert answer.replies[0]["ename"] == "KernelDied"
    assert answer.replies[0]["execution_count"] == 1
    assert [client.so_far(cell).status for cell in queued] == ["aborted", "aborted"]
    assert all(client.so_far(cell).complete for cell in (running, *queued)), "answers come first"
    incident = kernel.incident()
    assert incident["summary"] in answer.error
    assert incident["cells"]["running"] == {"msg_id": running, "cell_id": "a"}
    assert [cell["cell_id"] for cell in incident["cells"]["not_run"]] == ["b", "c"]
    client.wait_for_status("idle", after=told)
    states = [m["content"].get("execution_state") for m in client.messages]
    assert (states.count("restarting"), states.count("dead")) == (1, 0)


def test_exit_code_and_stderr_reach_the_incident(kernel, client):
    answer = client.run("import os; os.write(2, b'my last words\\n'); os._exit(23)")
    incident = kernel.incident()
    assert (incident["cause"], incident["exit_code"], incident["signal"]) == ("quit", 23, None)
    assert incident["stderr_tail"].count("my last words") == 1
    assert answer.error.startswith("KernelDied")


@either_watcher
def test_restart_and_shutdown_are_no_incidents(kernel, client):
    running = client.begin(FOREVER)
    pid = kernel.health()["pid"]
    kernel.action("restart")
    assert not alive(pid)
    assert len(client.wait(running).replies) == 1
    assert client.run("1").stream("stderr") == ""
    pid = kernel.health()["pid"]
    kernel.shutdown()
    assert not alive(pid)
    assert kernel.incidents() == []


def test_kernels_stderr_reaches_the_servers_log(server):
    server.api.start_kernel().connect().run("import os; os.write(2, b'for the ' + b'operator\\n')")
    eventually(lambda: "for the operator" in server.log, "the log line")


def test_cull_is_no_incident(serve):
    server = serve(
        "--MappingKernelManager.cull_idle_timeout=1", "--MappingKernelManager.cull_interval=1"
    )
    kernel = server.api.start_kernel()
    eventually(lambda: not server.api.call("GET", "api/kernels"), "the cull")
    assert kernel.incidents() == []


def test_server_stop_is_no_incident_and_the_journal_outlives_it(serve):
    server = serve()
    incident = kill_and_recover(server.api.start_kernel())
    server.api.start_kernel().connect().begin(FOREVER)
    assert server.stop() == []
    assert serve().api.call("GET", f"{RECOVERY}/incidents") == {"incidents": [incident]}


@pytest.mark.parametrize("channel", ["shell", "control"])
def test_shutdown_request_on_the_websocket_is_no_incident(server, channel):
    kernel = server.api.start_kernel()
    client = kernel.connect()
    client.send("shutdown_request", {"restart": False}, channel)
    kernel.until(generation=2, phase="running")
    assert kernel.incidents() == []


def test_without_auto_restart_the_kernel_stays_listed_until_restarted(serve):
    server = serve(settings={"auto_restart": False})
    kernel = server.api.start_kernel(path="a.ipynb")
    incident = kill_and_recover(kernel)
    assert incident["recovery"]["state"] == "stopped"
    assert "auto_restart" in incident["recovery"]["reason"]
    health = kernel.health()
    assert (health["verdict"], health["phase"], health["pid"], health["memory"]) == (
        "exited",
        "stopped",
        None,
        None,
    )
    assert [s["kernel"]["id"] for s in server.api.call("GET", "api/sessions")] == [kernel.id]

    client = kernel.connect()
    assert client.wait(client.send("kernel_info_request", {})).status == "ok"
    assert "was not run" in client.run("1").error
    kernel.action("interrupt")
    model = kernel.action("restart")
    assert model["execution_state"] != "dead"
    assert "reason" not in model
    answer = client.run("1 + 1")
    assert (answer.text, "Every global is lost" in answer.stream("stderr")) == ("2", True)
    assert kernel.incident()["recovery"]["state"] == "recovered"


def test_a_stopped_kernel_is_culled_only_when_idle(serve):
    flags = ("cull_idle_timeout=1000", "cull_interval=1")
    server = serve(
        "--debug", *(f"--MappingKernelManager.{f}" for f in flags), settings={"restart_limit": 0}
    )
    kernel = server.api.start_kernel()
    kill_and_recover(kernel)
    passes = server.log.count("Polling every")
    eventually(lambda: server.log.count("Polling every") > passes + 1, "two passes of the culler")
    assert kernel.health()["phase"] == "stopped"


def test_events_carry_the_objects_without_the_users_text(server):
    with contextlib.closing(server.api.socket("api/events/subscribe")) as events:
        kernel = server.api.start_kernel()
        kill(kernel, signal.SIGSEGV)
        incidents, phases = [], []
        while phases[-2:] != ["restarting", "running"] or len(incidents) < 2:
            event = json.loads(events.recv())
            if event["schema_id"] == "urn:jupyter-kernel-recovery:incident:v1":
                incidents.append(event)
            elif event["schema_id"] == "urn:jupyter-kernel-recovery:health:v1":
                phases.append(event["phase"])
    assert [i["recovery"]["state"] for i in incidents] == ["restarting", "recovered"]
    assert kernel.incident().keys() - incidents[-1].keys() == {"stderr_tail", "traceback"}
