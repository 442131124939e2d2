"""Lost contact is not death, on either link."""

import os
import signal
import time
from functools import partial

import pytest
from scenes import FOREVER, IPYKERNEL, add_language, alive, kill, kill_and_recover, rss, saved

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support import faults
from tests.support.client import Api, Kernel, eventually
from tests.support.server import add_kernelspec
from tests.support.timeouts import seconds, shortened

MiB = 2**20
#: Prints, waits for the file `go`, prints again and gives a value.
TWO_PARTS = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('after'); 42"
#: A freeze of 30 s outlasts the server's pings. These pings, and the freeze, are a tenth as long.
FREEZE = 3
QUICK_PINGS = """
c.ServerApp.tornado_settings = dict(ws_ping_interval=1000, ws_ping_timeout=2000)
"""


def finish_unseen(kernel, folder):
    (folder / "go").touch()
    model = f"api/kernels/{kernel.id}"
    eventually(lambda: kernel.api.call("GET", model)["execution_state"] == "idle", "the cell's end")


def verdicts_during(kernel, going_on):
    seen = set()

    def look():
        seen.add(kernel.health()["verdict"])
        return not going_on()

    eventually(look, "the end of the watch")
    return seen


def lasting(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


@pytest.mark.parametrize(
    ("fault", "words"), [(faults.stopped, "stopped by a signal"), (faults.frozen, "frozen")]
)
def test_paused_kernel_is_unverifiable_and_then_carries_on(kernel, client, fault, words):
    client.run("runs = []")
    pid = kernel.health()["pid"]
    with fault(pid):
        cell = client.submit("runs.append(1); runs")
        assert words in kernel.until(verdict="unverifiable")["detail"]
        assert verdicts_during(kernel, lasting(FREEZE)) == {"unverifiable"}
    health = kernel.until(verdict="live")
    assert (health["pid"], health["generation"], health["detail"]) == (pid, 1, None)
    assert (client.wait(cell).text, client.run("runs").text, kernel.incidents()) == (
        "[1]",
        "[1]",
        [],
    )


@pytest.mark.parametrize(
    ("fault", "warned"), [(faults.stopped, False), (partial(faults.frozen, past_a_kill=True), True)]
)
def test_user_can_restart_a_paused_kernel(kernel, client, fault, warned):
    pid = kernel.health()["pid"]
    with fault(pid):
        kernel.until(verdict="unverifiable")
        kernel.action("restart")
        answer = client.run("1 + 1")
        assert (answer.text, "may still be running" in answer.stream("stderr")) == ("2", warned)
    eventually(lambda: not alive(pid), "the old kernel to go")
    assert kernel.incidents() == []


def test_restart_of_a_paused_kernel_takes_back_the_news_of_its_restore(kernel, client):
    saved(client, "x = 1")
    kill_and_recover(kernel)
    with faults.stopped(kernel.until(phase="running")["pid"]):
        kernel.until(verdict="unverifiable")
        kernel.action("restart")
    answer = client.run("'x' in dir()")
    assert (answer.text, answer.stream("stderr")) == ("False", "")


def test_busy_kernels_are_live(serve, tmp_path):
    server = serve(config=shortened("silence"))
    python = server.api.start_kernel().connect()
    r = server.api.start_kernel(add_language(server.home, "R")).connect()
    python.submit(
        f"import re; open({str(tmp_path / 'begun')!r}, 'w'); re.match('(a+)+$', 'a' * 60 + 'b')"
    )
    eventually((tmp_path / "begun").exists, "the cell")
    r.wait(r.submit("repeat {}"), lambda answer: answer.of("status"))
    going_on, seen = lasting(seconds("silence") + 3), set()
    while going_on():
        seen |= verdicts_during(python.kernel, lasting(0.2)) | verdicts_during(
            r.kernel, lasting(0.2)
        )
    assert seen == {"live"}
    for busy in (python, r):
        kill(busy.kernel)


def test_silent_remote_kernel_is_doubted_but_a_paused_server_doubts_nothing(serve, sshd):
    server = serve(config=shortened("silence"))
    add_kernelspec(
        server.home, "remote", [*sshd.ssh, "env", f"IPYTHONDIR={server.home}/i", *IPYKERNEL]
    )
    kernel = server.api.start_kernel("remote")
    pid = int(kernel.connect().run("import os; os.getpid()").text)
    with faults.stopped(server.process.pid, pid):
        pause = lasting(seconds("silence") + 1)
        eventually(lambda: not pause(), "the pause to outlast the silence")
    assert verdicts_during(kernel, lasting(2)) == {"live"}
    with faults.stopped(pid):
        detail = kernel.until(verdict="unverifiable")["detail"]
        assert f"no heartbeat for {seconds('silence'):.0f} s" in detail
    assert kernel.until(verdict="live")["generation"] == 1


@pytest.mark.parametrize("second_tab", [False, True])
def test_client_that_returns_gets_what_it_missed_once(kernel, client, folder, second_tab):
    other = kernel.connect() if second_tab else None
    earlier = client.run("1")
    cell = client.begin(TWO_PARTS)
    client.close()
    finish_unseen(kernel, folder)
    client.reconnect()
    client.run("1")
    answer = client.wait(cell)
    assert (answer.stream(), answer.text, len(answer.replies)) == ("begun\nafter\n", "42", 1)
    assert (answer.stream("stderr"), len(earlier.replies)) == ("", 1)
    ids = [message["msg_id"] for message in client.messages]
    assert len(ids) == len(set(ids))
    if other:
        assert other.wait(cell, lambda a: a.text).stream() == "begun\nafter\n"


def test_client_that_leaves_while_the_server_is_busy_gets_nothing_twice(serve, tmp_path):
    os.mkfifo(hold := tmp_path / "hold")
    busy = f"import signal; signal.signal(signal.SIGUSR2, lambda *_: open({str(hold)!r}).read())"
    server = serve(config=busy)
    kernel = server.api.start_kernel(path="a.ipynb")
    client, other = kernel.connect(), kernel.connect()
    wait = "while not os.path.exists('go'): time.sleep(0.01)"
    more = "for n in range(200): display(n)\nopen('done', 'w')"
    cell = client.submit(f"import os, time\nprint('begun', flush=True)\n{wait}\n{more}")
    other.wait(cell, lambda answer: answer.stream())
    server.process.send_signal(signal.SIGUSR2)
    with open(hold, "w"):
        # The server will wake to new output first, and only then to the client's last words.
        (server.root / "go").touch()
        eventually((server.root / "done").exists, "the output")
        client.wait(cell, lambda answer: answer.stream())
        client.close()
    other.wait(cell, lambda answer: len(answer.of("display_data")) == 200)
    client.reconnect()
    answer = client.wait(cell)
    assert (answer.stream(), len(answer.of("display_data"))) == ("begun\n", 200)


def test_client_says_what_it_last_saw_and_what_never_arrived(kernel, client, folder):
    resume = f"{RECOVERY}/kernels/{kernel.id}/clients/{client.session_id}"
    kernel.api.call("PUT", resume, {})
    answer = client.run("print('seen or not'); 42")
    missed = [message["msg_id"] for message in answer.messages[1:]]
    client.close()
    returned = kernel.connect(client.session_id)
    unanswered = [
        {"msg_id": i, "msg_type": "execute_request"}
        for i in (answer.messages[0]["parent_header"]["msg_id"], "lost")
    ]
    kernel.api.call(
        "PUT", resume, {"last_seen": answer.messages[0]["msg_id"], "unanswered": unanswered}
    )
    assert "was not run" in returned.wait("lost").error
    assert [message["msg_id"] for message in returned.messages[: len(missed)]] == missed
    assert len(returned.messages) == len(missed) + 4


def test_client_that_the_server_has_forgotten_is_not_told_that_nothing_ran(kernel, client):
    resume = {
        "last_seen": "long ago",
        "unanswered": [{"msg_id": "m", "msg_type": "execute_request"}],
    }
    client.run("1")
    kernel.api.call("PUT", f"{RECOVERY}/kernels/{kernel.id}/clients/{client.session_id}", resume)
    assert "may have run" in client.wait("m").error


@pytest.fixture
def far(serve, tunnel_to):
    """A kernel, a client that reaches it through the tunnel, the tunnel and the folder."""
    server = serve(config=QUICK_PINGS)
    tunnel = tunnel_to(server)
    kernel = server.api.start_kernel(path="a.ipynb")
    client = Kernel(Api(f"http://127.0.0.1:{tunnel.port}/", server.token), kernel.id).connect()
    client.run("mine = 7")
    return kernel, client, tunnel, server.root


def assert_same_kernel(kernel, client, pid):
    health = kernel.health()
    assert (health["verdict"], health["pid"], health["generation"]) == ("live", pid, 1)
    assert (client.run("mine").text, kernel.incidents()) == ("7", [])


@pytest.mark.parametrize("fault", ["cut", "half_open"])
def test_result_arrives_after_the_tunnel_is_lost(far, stack, fault):
    kernel, client, tunnel, folder = far
    pid, cell = kernel.health()["pid"], client.begin(TWO_PARTS)
    client.wait(client.send("kernel_info_request", {}, "control"))
    tunnel.cut() if fault == "cut" else stack.enter_context(tunnel.half_open())
    finish_unseen(kernel, folder)
    tunnel.open()
    client.reconnect()
    assert_same_kernel(kernel, client, pid)
    answer = client.so_far(cell)
    assert (answer.stream(), answer.text, len(answer.replies)) == ("begun\nafter\n", "42", 1)


def test_frozen_tunnel_is_never_a_death(far):
    kernel, client, tunnel, folder = far
    pid, cell = kernel.health()["pid"], client.begin(TWO_PARTS)
    client.wait(client.send("kernel_info_request", {}, "control"))
    with tunnel.frozen():
        finish_unseen(kernel, folder)
        assert verdicts_during(kernel, lasting(FREEZE + 1)) == {"live"}
    client.reconnect()
    assert_same_kernel(kernel, client, pid)
    assert (client.so_far(cell).text, len(client.so_far(cell).replies)) == ("42", 1)


def test_death_while_the_tunnel_is_down_is_told_afterwards(far):
    kernel, client, tunnel, _ = far
    cell = client.begin(FOREVER)
    tunnel.cut()
    pid = kill(kernel)
    incident = kernel.incident()
    tunnel.open()
    client.reconnect()
    assert incident["summary"] in client.wait(cell).error
    client.wait_for_status("restarting")
    assert client.run("1").stream("stderr") == incident["notice"] + "\n"
    assert (incident["pid"], kernel.health()["generation"]) == (pid, 2)


@pytest.mark.parametrize("attached", [False, True], ids=["nobody attached", "stopped reading"])
def test_unread_output_is_bounded_and_keeps_its_ends(serve, attached):
    hasty = shortened("client that stops reading")
    server = serve("--ZMQChannelsWebsocketConnection.limit_rate=False", config=hasty)
    kernel = server.api.start_kernel(path="a.ipynb")
    client = kernel.connect()
    flood = "\nfor i in range(480): print('x' * 2**20, flush=True)\nprint('the end'); 1 / 0"
    cell = client.begin(TWO_PARTS + flood)
    before = rss(server)
    if not attached:
        client.close()
    finish_unseen(kernel, server.root)
    # Far above the bound and far below the output, so that only a missing bound can fail it.
    assert rss(server) - before < 200 * MiB
    if not attached:
        client.reconnect()
    answer = client.wait(cell)
    assert answer.stream().startswith("begun\nafter\nxxx")
    assert answer.stream().endswith("xxx\nthe end\n")
    why = "had stopped reading" if attached else "was disconnected"
    assert f"MiB of output is missing: this client {why}" in answer.stream("stderr")
    assert ("ZeroDivisionError" in answer.error, client.run("1 + 1").text) == (True, "2")
