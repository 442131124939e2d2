"""What a kernel is doing, and that asking leaves it be."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scenes import check

from tests.support.client import eventually

pytestmark = pytest.mark.usefixtures("linux")

IMPORTS = "import asyncio, fcntl, os, queue, socket, subprocess, sys, threading, time"
#: Each ends on the line that waits, and an interrupt ends it.
WAITS = {
    "while True: pass": "is computing",
    "queue.Queue().get()": "is waiting for a lock",
    "time.sleep(999)": "is sleeping",
    "s = socket.create_server(('127.0.0.1', 0))\ns.accept()": "is waiting for a socket (`127.0.0.1:",
    "c = socket.create_connection(s.getsockname(), 999)\nc.recv(1)": "is waiting for a socket (`127",
    "subprocess.run(['sleep', '999'])": "is waiting for a child process",
    "subprocess.check_output(['sh', '-c', 'while :; do :; done'])": (
        "is waiting for a child process, through a pipe, while a child process is computing"
    ),
    "os.mkfifo('fifo')\nopen('fifo')": "is waiting for a pipe (`fifo`)",
    "fcntl.flock(a := open('a', 'w'), 2)\nfcntl.flock(open('a'), 2)": "is waiting for a lock on a file",
    "!read answer": "a child process is waiting for input from a terminal",
    "await asyncio.sleep(999)": "is waiting in an event loop",
}


def test_stack_has_the_cells_line_and_what_it_waits_for(kernel, client):
    client.run(IMPORTS)
    assert kernel.stack() == {
        "frames": [],
        "activity": "The kernel is idle, and waits for a request.",
    }
    for code, activity in WAITS.items():
        cell = client.submit(code)

        def look(code=code, activity=activity):
            print(stack := kernel.stack())
            place = [(frame["line"], frame["in_cell"]) for frame in stack["frames"][:1]]
            return activity in stack["activity"] and place == [(len(code.splitlines()), True)]

        eventually(look, code)
        kernel.action("interrupt")
        client.wait(cell)


def test_prompt_is_named(kernel, client):
    cell = client.send("execute_request", {"code": "input()", "allow_stdin": True})
    client.wait(cell, lambda answer: answer.of("input_request"))
    assert kernel.stack()["activity"] == "The kernel is waiting for you to answer its prompt."


def test_calls_under_the_line_are_given_while_native_code_holds_the_gil(kernel, client, folder):
    (folder / "tëst_日.py").write_text(
        "import re\ndef größe(n):\n\n    re.match('(a+)+b', 'a' * n)"
    )
    client.run("from tëst_日 import größe\ndef outer():\n    return list(map(größe, [99]))")
    client.submit("x = 1\nouter()")
    expected = [
        ("<module>", 2, "outer()", True),
        ("outer", 3, "return list(map(größe, [99]))", True),
        ("größe", 4, "re.match('(a+)+b', 'a' * n)", False),
    ]
    frames = eventually(
        lambda: "größe" in str(found := kernel.stack()["frames"]) and found, "the match"
    )
    assert [(f["function"], f["line"], f["source"], f["in_cell"]) for f in frames[:3]] == expected
    assert frames[2]["file"] == str(folder / "tëst_日.py")
    kernel.action("interrupt")


def test_asking_cuts_no_system_call_short_and_harms_no_stack_that_moves(kernel, client):
    code = """import ctypes, time
def deep(n): return deep(n - 1) if n else ctypes.PyDLL(None).usleep(260_000)
results = [deep(n % 50) for n in range(12)]"""
    cell = client.submit(code)
    with ThreadPoolExecutor(3) as askers:
        answer = askers.submit(client.wait, cell)
        while not answer.done():
            stacks = list(askers.map(lambda _: kernel.stack(), range(2)))
            assert all(f["line"] in (1, 2, 3) for s in stacks for f in s["frames"] if f["in_cell"])
    check(client, "results == [0] * 12")
    assert kernel.health()["generation"] == 1


def test_secrets_in_a_line_stay_out(server, kernel, client):
    client.submit(f"import time; time.sleep(999); {server.token!r}")
    eventually(lambda: "sleeping" in kernel.stack()["activity"], "the cell")
    (frame,) = kernel.stack()["frames"]
    assert frame["source"] == "import time; time.sleep(999); '[redacted]'"
