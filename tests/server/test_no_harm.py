"""With no fault, a client sees what stock shows it."""

import json
import re

import pytest
from jupyter_server.services.kernels.connection.base import (
    deserialize_msg_from_ws_v1,
    serialize_binary_message,
    serialize_msg_to_ws_v1,
)
from scenes import FOREVER, kill_and_recover, saved

from tests.support.client import eventually
from tests.support.timeouts import QUICK_PARTIALS

pytestmark = pytest.mark.whole_kernels

COMM = """from comm import create_comm
c = create_comm("echo", comm_id="c1", buffers=[b"\\x00\\xff"]); c.on_msg(lambda m: c.send(m["content"]["data"], buffers=m["buffers"]))"""
VARYING = re.compile(r'ipykernel_\d+|"(engine_uuid|subshell_id)": "[^"]+"|Tip: [^"]*')


def debug(client, command, **arguments):
    content = {
        "type": "request",
        "seq": len(client.messages),
        "command": command,
        "arguments": arguments,
    }
    return client.wait(client.send("debug_request", content, "control"))


def stop_at_a_breakpoint(client, code="seen = 6 * 7\nseen += 1"):
    """Returns the value that the debugger sees on the last line."""
    debug(
        client,
        "initialize",
        clientID="test",
        adapterID="python",
        pathFormat="path",
        linesStartAt1=True,
        columnsStartAt1=True,
    )
    debug(client, "attach")
    last = len(code.splitlines())
    path = debug(client, "dumpCell", code=code).replies[0]["body"]["sourcePath"]
    debug(client, "setBreakpoints", source={"path": path}, breakpoints=[{"line": last}])
    debug(client, "configurationDone")
    cell = client.submit(code)
    while (event := client.receive()["content"]).get("event") != "stopped":
        pass
    thread = event["body"]["threadId"]
    frame = debug(client, "stackTrace", threadId=thread).replies[0]["body"]["stackFrames"][0]["id"]
    value = debug(client, "evaluate", expression="seen", frameId=frame).replies[0]["body"]["result"]
    debug(client, "continue", threadId=thread)
    return value, client.wait(cell).status


def converse(server):
    kernel = server.api.start_kernel()
    client, watcher = kernel.connect(), kernel.connect()
    watcher.wait(watcher.send("kernel_info_request", {}))
    # In a new home, Jedi would first spend seconds on reading the builtins.
    client.run("get_ipython().Completer.use_jedi = False", silent=True)
    answers = [
        client.run("print('é\\u2028'); display({'text/html': '<b>'}, raw=True); 1.5"),
        client.run("1 / 0"),
        client.wait(client.send("complete_request", {"code": "isinst", "cursor_pos": 6})),
        client.wait(client.send("kernel_info_request", {})),
        client.run("sorted(dir())", store_history=False),
        client.run(COMM),
    ]
    echo = client.send("comm_msg", {"comm_id": "c1", "data": {"n": 1}})
    answers.append(client.wait(echo, lambda answer: len(answer.of("status")) == 2))
    asking = client.submit("input('name?')")
    client.wait(asking, lambda answer: answer.of("input_request"))
    client.send("input_reply", {"value": "Ada"}, "stdin")
    answers.append(client.wait(asking))

    sleeping = client.begin(FOREVER)
    subshell = client.wait(
        client.send("create_subshell_request", {}, "control"), lambda a: len(a.of("status")) == 2
    )
    if "kernel subshells" in answers[3].replies[0].get("supported_features", ()):
        subshell_id = client.wait(subshell.messages[0]["parent_header"]["msg_id"]).replies[0][
            "subshell_id"
        ]
        answers.append(
            client.wait(
                client.send(
                    "execute_request", {"code": "2 + 2"}, header={"subshell_id": subshell_id}
                )
            )
        )
    kernel.action("interrupt")
    interrupted = client.wait(sleeping)
    answers.append(watcher.wait(asking, lambda answer: len(answer.of("status")) == 2))

    def by_channel(answer):
        shown = [
            (m["channel"], m["msg_type"], sorted(m), sorted(m["header"]), m["content"])
            for m in answer.messages
        ]
        return VARYING.sub("", json.dumps(sorted(shown, key=lambda m: m[0]), sort_keys=True))

    model = server.api.call("GET", f"api/kernels/{kernel.id}")
    return [
        *map(by_channel, answers),
        interrupted.error,
        sorted(model),
        model["connections"],
        stop_at_a_breakpoint(client),
    ]


def test_conversation_is_the_same_with_the_extension_on_and_off(serve, server):
    ours = converse(server)
    assert ours == converse(serve(stock=True))
    assert ours[-1] == ("42", "ok")


def test_debugger_works_after_a_death_too(kernel, client):
    assert stop_at_a_breakpoint(client) == ("42", "ok")
    saved(client, "x = 1")
    assert {"seen", "x"} <= set(kill_and_recover(kernel)["variables"]["restored"])
    assert stop_at_a_breakpoint(client) == ("42", "ok")


def test_debugger_stops_late_in_a_loop_that_is_due_partial_snapshots(client):
    client.run(QUICK_PARTIALS)
    code = """import time
for seen in range(43):
    time.sleep(0.04)
    if seen == 42:
        time.sleep(0)"""
    assert stop_at_a_breakpoint(client, code) == ("42", "ok")


def test_snapshot_passes_a_breakpoint_in_silence(kernel, client):
    stop_at_a_breakpoint(client)
    code = "class Box:\n    def __getstate__(self):\n        return {'n': 1}\nbox = Box()"
    path = debug(client, "dumpCell", code=code).replies[0]["body"]["sourcePath"]
    debug(client, "setBreakpoints", source={"path": path}, breakpoints=[{"line": 3}])
    saved(client, code)
    client.run("pass")
    assert [m["content"] for m in client.messages if m["msg_type"] == "stream"] == []
    assert kill_and_recover(kernel)["variables"]["lost"] == []
    assert client.run("box.n").text == "1"


def test_both_wire_formats_carry_buffers(kernel, client):
    client.run(COMM)
    message = {
        "header": {"msg_id": "m", "msg_type": "comm_msg", "session": "s", "version": "5.3"},
        "parent_header": {},
        "metadata": {},
        "content": {"comm_id": "c1", "data": {}},
    }
    client.socket.send_binary(
        serialize_binary_message({**message, "channel": "shell", "buffers": [b"\xffold"]})
    )
    while not isinstance(data := client.socket.recv(), bytes):
        pass
    assert data.endswith(b"\xffold")

    message["header"]["msg_id"] = "n"
    path = f"api/kernels/{kernel.id}/channels?session_id=binary"
    binary = kernel.api.socket(path, subprotocols=["v1.kernel.websocket.jupyter.org"])
    binary.send_binary(
        serialize_msg_to_ws_v1(
            [*(json.dumps(p).encode() for p in message.values()), b"\xffnew"], "shell"
        )
    )
    while len(parts := deserialize_msg_from_ws_v1(binary.recv())[1]) == 4:
        pass
    assert parts[4:] == [b"\xffnew"]


def test_stocks_rate_limit_and_filters_apply(serve):
    flags = ("allowed_message_types=execute_request", "allow_tracebacks=False")
    client = (
        serve(*(f"--MappingKernelManager.{flag}" for flag in flags)).api.start_kernel().connect()
    )
    ignored = client.send("kernel_info_request", {})
    assert client.run("1 / 0").error == "ExecutionError: Execution error"
    assert client.so_far(ignored).messages == []
    flood = client.run("print('x' * 10**7)")
    assert (flood.stream(), "IOPub data rate exceeded" in flood.stream("stderr")) == ("", True)


def test_reading_client_gets_a_burst_of_large_outputs_whole(client):
    answer = client.run("for i in range(36): display({'text/plain': 'x' * 2**21}, raw=True)")
    assert (len(answer.of("display_data")), answer.stream("stderr")) == (36, "")


def test_reading_client_gets_messages_of_any_size(client):
    code = """for _ in range(3): display({"text/html": "x" * 40_000_000}, raw=True)
for _ in range(2): c.send({}, buffers=[bytes(40_000_000)])"""
    answer = client.run(f"{COMM}\n{code}")
    sizes = [len(output["data"]["text/html"]) for output in answer.of("display_data")]
    assert (sizes, len(answer.of("comm_msg")), answer.stream("stderr")) == ([40_000_000] * 3, 2, "")


def test_users_own_startup_file_runs_as_on_stock(serve, tmp_path):
    (tmp_path / "mine.py").write_text("import sys; seen = __file__, sys.argv[0], sys.path[0]")
    env, cell = {"PYTHONSTARTUP": str(tmp_path / "mine.py")}, "seen, sys.path, '__file__' in dir()"
    ours, theirs = (
        serve(env=env, stock=stock).api.start_kernel().connect() for stock in (False, True)
    )
    assert ours.run(cell).text == theirs.run(cell).text
    assert ours.run("seen[0]").text == repr(env["PYTHONSTARTUP"])


def test_each_distinct_fault_in_a_kernel_is_logged_once(serve):
    server = serve(faulty=True)
    client = server.api.start_kernel().connect()
    for fault in ("1 / 0", "{}[0]"):
        client.run(
            f"import sys; sys.modules['_jupyter_kernel_recovery.namespace'].Namespace.note_cell = lambda *_: {fault}"
        )
        assert client.run("2").text == "2"
    eventually(lambda: "KeyError" in server.log, "the second fault")
    assert (server.log.count("failed while"), server.log.count("ZeroDivisionError")) == (2, 1)
