"""What holds whether or not the gateway has this extension."""

import contextlib
import json

import pytest
from jupyter_server.services.kernels.connection.base import (
    deserialize_binary_message,
    serialize_binary_message,
)
from scenes import check

from tests.support.client import eventually
from tests.support.faults import stopped

both = pytest.mark.parametrize("kind", ["ours", "Kernel Gateway"])
ECHO = """import comm
def echo(opened, message): opened.send({}, buffers=message["buffers"])
comm.get_comm_manager().register_target("echo", echo)"""


def waits_for(file):
    return f"import os, time\nwhile not os.path.exists({str(file)!r}): time.sleep(0.01)\nn += 1"


def shown(client):
    """What cells of each kind give, without what differs from run to run."""
    asking = client.submit("input('who')")
    client.wait(asking, lambda answer: answer.of("input_request"))
    client.send("input_reply", {"value": "me"}, "stdin")
    cells = [
        asking,
        *map(client.submit, ("print(1); 2", "import time; time.sleep(0.2); 1 / 0", "3")),
    ]
    return [
        (answer.status, answer.text, answer.stream(), answer.error, answer.of("status"))
        for answer in map(client.wait, cells)
    ]


@both
def test_with_no_fault_clients_see_what_the_gateway_shows(pair, client):
    with contextlib.closing(pair.far.api.start_kernel().connect()) as direct:
        assert shown(client) == shown(direct)
    client.run(ECHO)
    header = {"msg_id": "m", "msg_type": "comm_open", "session": "s", "version": "5.3"}
    content = {"comm_id": "c", "target_name": "echo", "data": {}}
    fields = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
    client.socket.send_binary(
        serialize_binary_message({**fields, "channel": "shell", "buffers": [b"\xff\0"]})
    )
    while not isinstance(frame := client.socket.recv(), bytes):
        assert json.loads(frame)
    assert deserialize_binary_message(frame)["buffers"] == [b"\xff\0"]
    # More than tornado's client takes by default.
    assert len(client.run("'x' * 11 * 2**20").text) > 11 * 2**20


@both
def test_cut_is_unverifiable_and_costs_no_answer(pair, kernel, client, tmp_path):
    client.run("n = 0")
    running = client.begin(
        f"{waits_for(tmp_path / 'go')}\nopen({str(tmp_path / 'done')!r}, 'w'); n"
    )
    pair.proxy.refuses = True
    pair.proxy.close_sockets()
    assert "gateway" in kernel.until(verdict="unverifiable")["detail"]
    held = client.submit("n += 1; n")
    # Stock keeps output for a socket only once it has seen it close.
    eventually(lambda: not pair.far.api.call("GET", "api/kernels")[0]["connections"], "the close")
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists, "the cell's end")
    pair.proxy.refuses = False
    assert (client.wait(running).text, client.wait(held).text) == ("1", "2")

    pair.proxy.go_silent()
    lost = client.submit("n += 1")
    pair.proxy.close_sockets()
    answer = client.wait(lost)
    assert answer.status == "ok" or answer.error.startswith("ConnectionLost")
    check(client, f"n == {2 + (answer.status == 'ok')}")
    assert [len(client.so_far(cell).replies) for cell in (running, held, lost)] == [1, 1, 1]
    ids = [message["header"]["msg_id"] for message in client.messages]
    assert len(ids) == len(set(ids))
    assert (kernel.until(verdict="live")["generation"], kernel.incidents()) == (1, [])


def test_frozen_gateway_is_unverifiable_and_a_silent_socket_is_replaced(pairs, tmp_path):
    """Both kinds at once, and both faults, since each has to outlast the time-out."""
    both = [pairs("ours"), pairs("Kernel Gateway")]
    kernels = [pair.near.api.start_kernel() for pair in both]
    clients = [kernel.connect() for kernel in kernels]
    cells = [client.run("n = 0") and client.begin(waits_for(tmp_path / "go")) for client in clients]
    opened = [pair.proxy.opened for pair in both]
    with stopped(*(pair.far.process.pid for pair in both)):
        for pair in both:
            pair.proxy.go_silent()
        for kernel in kernels:
            kernel.until(verdict="unverifiable")
    eventually(
        lambda: all(p.proxy.opened > n for p, n in zip(both, opened, strict=True)), "sockets"
    )
    (tmp_path / "go").touch()
    for kernel, client, cell in zip(kernels, clients, cells, strict=True):
        client.wait(cell)
        check(client, "n == 1")
        assert len(client.so_far(cell).replies) == 1
        assert (kernel.until(verdict="live")["generation"], kernel.incidents()) == (1, [])
        kernel.shutdown()


@both
def test_servers_own_client_is_answered(server, kernel):
    cells = ["1", "import os; os.abort()", "2"]
    assert server.api.call("POST", f"own/{kernel.id}", {"cells": cells}) == [
        "ok",
        "KernelDied",
        "ok",
    ]
