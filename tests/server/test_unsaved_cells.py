"""`GET cells`, and what the relay does for a page that comes back."""

import uuid

import pytest
from scenes import FOREVER, kill

from jupyter_kernel_recovery.cli.client import HttpError
from tests.support.client import eventually
from tests.support.pacing import Pace


def cells(kernel, query=""):
    return {cell["cell_id"]: cell for cell in kernel.route("GET", f"cells{query}")["cells"]}


def page(kernel, stack, session_id=None, notebook="n", **report):
    client = kernel.connect(session_id)
    stack.callback(client.close)
    kernel.route("PUT", f"clients/{client.session_id}", {"notebook": notebook, **report})
    return client


def follow(client, msg_id):
    client.send("kernel_recovery_follow", {}, header={"msg_id": msg_id})
    return client.wait(msg_id, lambda answer: answer.of("clear_output") or answer.complete)


def reply_to(client, prompt, value):
    client.send("input_reply", {"value": value}, "stdin", parent_header=prompt["header"])


def prompt_of(client, cell, number=1):
    messages = client.wait(cell, lambda a: len(a.of("input_request")) == number).messages
    return [message for message in messages if message["channel"] == "stdin"][-1]


def test_cells_are_listed_until_they_are_saved(kernel, client):
    client.run("'no cell id'")
    done = client.run("print('a\\rb'); 1 / 0", "done").messages[0]["parent_header"]["msg_id"]
    running = client.begin(FOREVER, "running")
    client.submit("1", "queued")
    found = eventually(lambda: len(listed := cells(kernel)) == 3 and listed, "the last cell")
    assert [(c["state"], c["status"], c["execution_count"]) for c in found.values()] == [
        ("finished", "error", 2),
        ("running", None, 3),
        ("queued", None, None),
    ]
    text, error = found["done"]["outputs"]
    assert (text["text"], error["ename"]) == ("b\n", "ZeroDivisionError")
    assert cells(kernel, "?outputs=0")["done"]["outputs"] == []
    with pytest.raises(HttpError, match="outputs must be"):
        cells(kernel, "?outputs=2")

    kernel.route("PATCH", "cells", {"saved": [done, running, "unknown"]})
    assert list(cells(kernel)) == ["running", "queued"]
    client.close()
    kill(kernel)
    kernel.incident()
    died, queued = cells(kernel).values()
    assert (died["outputs"][-1]["ename"], queued["status"]) == ("KernelDied", "aborted")


def test_output_widget_keeps_what_it_captures_and_clears(kernel, client):
    code = "from IPython.display import clear_output\nimport ipywidgets\nout = ipywidgets.Output()"
    client.run(f"{code}\ndisplay(out)\nwith out: clear_output(); print('in')\nprint('out')", "c")
    view, text = cells(kernel)["c"]["outputs"]
    assert (view["data"]["text/plain"], text["text"]) == ("Output()", "out\n")


def test_widget_that_captures_is_not_given_the_replay(kernel, client, stack):
    code = "import ipywidgets, time\nout = ipywidgets.Output()\nprint('own', flush=True)"
    cell = client.submit(f"{code}\nwith out: print('in', flush=True); time.sleep(1000)", "c")
    client.wait(cell, lambda answer: len(answer.of("stream")) == 2)
    follow(later := page(kernel, stack), cell)
    replay = later.wait(cell, lambda answer: len(answer.of("comm_msg")) == 2).messages
    told = [m["content"].get("text") or m["content"].get("data", {}).get("state") for m in replay]
    assert told == [{"msg_id": ""}, None, "own\n", {"msg_id": cell}]


def test_only_a_page_gets_the_info_of_a_busy_kernel(kernel, client, stack):
    client.begin(FOREVER)
    of_program, new = client.send("kernel_info_request", {}), kernel.connect()
    stack.callback(new.close)
    before_report = new.send("kernel_info_request", {})
    kernel.route("PUT", f"clients/{new.session_id}", {"notebook": "n"})
    for asked in (before_report, new.send("kernel_info_request", {})):
        assert new.wait(asked).of("kernel_info_reply")[0]["implementation"] == "ipython"
    client.wait(client.send("kernel_info_request", {}, "control"))
    assert not any(m["parent_header"].get("msg_id") == of_program for m in client.messages)


def test_each_prompt_takes_one_answer_and_a_password_is_not_kept(kernel, stack):
    first, second = page(kernel, stack), page(kernel, stack)
    cell = first.submit("import getpass\nlen(getpass.getpass('secret?')), input('plain?')", "c")
    prompt = prompt_of(first, cell)
    assert cells(kernel)["c"]["input"] == {"prompt": "secret?", "password": True}
    follow(second, cell)
    reply_to(second, prompt_of(second, cell), "hunter2")
    next_prompt = prompt_of(first, cell, 2)
    reply_to(first, prompt, "late")
    reply_to(first, next_prompt, "seen")
    assert [client.wait(cell).text for client in (first, second)] == ["(7, 'seen')"] * 2
    assert cells(kernel)["c"]["outputs"][0]["text"] == "secret? ········\nplain? seen\n"
    assert "hunter2" not in str((cells(kernel), first.messages))


def test_page_that_the_server_has_forgotten_gets_its_cell_all_the_same(kernel, stack, folder):
    away, pace = page(kernel, stack), Pace(folder)
    cell = away.begin(f"{pace.wait(1)}\n42", "c")
    away.close()
    pace.go(1)
    eventually(lambda: cells(kernel)["c"]["state"] == "finished", "the cell")
    for _ in range(9):
        page(kernel, stack).close()

    def is_forgotten():
        try:
            kernel.route("GET", f"clients/{away.session_id}")
        except HttpError as error:
            return error.status == 404

    eventually(is_forgotten, "the server to forget it")
    unanswered = [{"msg_id": cell, "msg_type": "execute_request"}]
    answer = page(kernel, stack, away.session_id, last_seen="x", unanswered=unanswered).wait(cell)
    assert (answer.stream(), answer.text, len(answer.replies)) == ("begun\n", "42", 1)


def test_page_is_told_the_status_and_its_own_messages_never_reach_the_kernel(kernel, client, stack):
    page(kernel, stack).wait_for_status("idle")
    client.begin(FOREVER)
    busy = page(kernel, stack, notebook="")
    seen = busy.wait_for_status("busy")
    busy.wait(busy.send("kernel_info_request", {}, "control"))
    busy.wait_for_status("busy", seen)
    ping = busy.send("kernel_recovery_ping", {}, "control")
    while busy.receive()["msg_type"] != "kernel_recovery_pong":
        pass
    assert follow(busy, uuid.uuid4().hex).status == "aborted"
    busy.submit("'of a console'", "c")
    busy.wait(busy.send("kernel_info_request", {}, "control"))
    assert (busy.so_far(ping).messages, cells(kernel)) == ([], {})
    kernel.action("interrupt")


def test_only_a_large_message_excuses_a_silence(kernel, client):
    def is_crossing():
        return kernel.route("GET", f"clients/{client.session_id}")["crossing"]

    assert not is_crossing()
    client.socket.sock.sendall(b"\x81\xff" + (10**6).to_bytes(8, "big") + bytes(4))
    eventually(lambda: client.socket.sock.sendall(b" " * 2000) or is_crossing(), "the upload")


def test_cells_that_share_a_msg_id_get_none_of_each_others_output(kernel, client, folder):
    pace = Pace(folder)
    for cell_id in "ab":
        content = {"code": f"{pace.wait(1)}\n{cell_id!r}"}
        client.send(
            "execute_request", content, header={"msg_id": "m"}, metadata={"cellId": cell_id}
        )
    client.wait(client.send("kernel_info_request", {}, "control"))
    pace.go(1)
    client.wait("m", lambda answer: len(answer.of("execute_result")) == 2)
    assert cells(kernel) == {}


def test_output_arrives_although_keeping_it_fails(serve):
    broken = """from jupyter_kernel_recovery.core.outputs import Outputs
Outputs.write = lambda *arguments: 1 / 0"""
    server = serve("--MappingKernelManager.allow_tracebacks=False", config=broken, faulty=True)
    kernel = server.api.start_kernel()
    assert kernel.connect().run("print('arrives'); {}['private']", "c").stream() == "arrives\n"
    note, error = cells(kernel)["c"]["outputs"]
    assert "of output is missing" in note["data"]["text/plain"]
    assert (error["ename"], "private" in str(error)) == ("ExecutionError", False)
    assert server.log.count("failed while keeping a cell's output") == 1
