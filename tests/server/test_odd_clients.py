"""A client that bends the protocol, or has sockets of its own, costs only itself."""

import json

import pytest
from scenes import add_language, grow_past

from tests.support.timeouts import shortened

ABORT = "import os; os.abort()"


def send(client, msg_type="execute_request", code="1", **header):
    """A `msg_id` of None is left out."""
    header = {
        "msg_id": "1",
        "msg_type": msg_type,
        "session": client.session_id,
        "version": "5.3",
        **header,
    }
    header = {name: value for name, value in header.items() if value is not None}
    fields = {"parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    client.socket.send(json.dumps({"header": header, "channel": "shell", **fields}))


def replies(client, msg_id, count):
    answer = client.wait(msg_id, lambda answer: len(answer.replies) == count)
    return [reply.get("ename", reply["status"]) for reply in answer.replies]


@pytest.mark.parametrize("msg_id", ["1", 1])
def test_reused_id_never_gets_a_false_ok(client, msg_id):
    send(client, code="x = 1", msg_id=msg_id)
    assert replies(client, msg_id, 1) == ["ok"]
    for code in ("print(x + 1)", ABORT, "x = 3"):
        send(client, code=code, msg_id=msg_id)
    assert replies(client, msg_id, 4) == ["ok", "ok", "KernelDied", "aborted"]
    assert "alias" not in json.dumps([m["parent_header"] for m in client.messages])


def test_id_that_another_client_used_gets_no_false_ok(kernel, client):
    other = kernel.connect()
    send(client)
    assert replies(client, "1", 1) == ["ok"]
    send(other, code=ABORT)
    assert replies(other, "1", 1) == ["KernelDied"]


def test_requests_that_get_no_reply_hold_up_neither_the_guard_nor_recycling(serve):
    kernel = serve(settings={"memory_limit": "300M", "recycle_above": "200M"}).api.start_kernel()
    odd, client = kernel.connect(), kernel.connect()
    send(odd, msg_id=None)
    send(odd, "dance_request", msg_id="unknown")
    send(odd, msg_id="unreadable", version=5)
    odd.wait(odd.send("kernel_info_request", {}))
    assert client.run("big = []\n" + grow_past(300)).error.startswith("MemoryError")
    send(odd, msg_id="last", version=5)
    assert "recycle_above" in kernel.until(generation=2, phase="running")["notice"]
    assert kernel.incidents() == []


def test_cell_that_the_kernel_drops_does_not_block_one_that_is_sent_a_cell_at_a_time(serve):
    server = serve(config=shortened("reply that never comes"))
    kernel = server.api.start_kernel(add_language(server.home, "bash"))
    odd, client = kernel.connect(), kernel.connect()
    send(odd, version=5)
    assert client.run("echo fine").stream().strip() == "fine"
