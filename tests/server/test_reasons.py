"""Deaths whose reason is in their last words, their limits, or who sent the signal."""

import os
import signal
import sys

import pytest
from scenes import FOREVER, IPYKERNEL, add_language, check, die, native, need, plan, saved

from tests.support.client import eventually
from tests.support.server import add_kernelspec

CUDNN = b"Could not load library libcudnn_ops.so.9. Error: no such file\n"


@pytest.mark.parametrize("descriptor", [1, 2])
def test_library_that_cannot_load_is_quoted_from_either_stream(client, descriptor):
    noise = f"os.write({3 - descriptor}, b'using 2 devices\\n')"
    incident = die(client, f"import os; os.write({descriptor}, {CUDNN}); {noise}; os.abort()")
    assert incident["summary"].endswith(CUDNN.decode().strip())
    assert "installation is at fault, not your code: `libcudnn_ops.so.9`" in incident["advice"]


def test_symbol_that_the_loader_cannot_find_is_a_fault_of_the_installation(client, folder):
    native(folder, "void absent(void); void f() { absent(); }")
    code = """import ctypes, os
libc = ctypes.CDLL(None); libc.dlopen.restype = ctypes.c_void_p
ctypes.CDLL("lazy", handle=libc.dlopen(b"./native.so", os.RTLD_LAZY)).f()"""
    incident = die(client, code)
    assert (incident["cause"], incident["exit_code"]) == ("quit", 127)
    assert "undefined symbol: absent" in incident["summary"]
    assert "installation" in incident["advice"]
    assert "exit()" not in incident["advice"]


def test_what_python_logged_before_an_abort_is_quoted(client):
    code = "import logging, os, time; logging.fatal('no licence'); time.sleep(0.5); os.abort()"
    assert "no licence" in die(client, code)["summary"]


@pytest.mark.parametrize(
    ("limit", "ending", "words", "advice"),
    [
        (
            "RLIMIT_AS, (8 * 2**30, -1)",
            "os.write(2, b'OpenBLAS error: Memory allocation still failed after 10 retries, giving up.\\n'); ctypes.PyDLL(None).exit(1)",
            "8.0 GiB of address space (ulimit -v)",
            "OPENBLAS_NUM_THREADS",
        ),
        (
            "RLIMIT_NOFILE, (200, 200)",
            "files = []\nwith contextlib.suppress(OSError):\n    while True: files.append(open(os.devnull))\n"
            "libc.pipe(bytes(8)); libc.perror(b'pipe'); os.abort()",
            "200 open files (ulimit -n)",
            "Close files",
        ),
    ],
    ids=["address space", "files"],
)
def test_limit_in_force_is_named_with_its_value(linux, client, limit, ending, words, advice):
    imports = "import contextlib, ctypes, os, resource; libc = ctypes.PyDLL(None)"
    incident = die(client, f"{imports}\nresource.setrlimit(resource.{limit})\n{ending}")
    assert incident["cause"] == "resource_limit"
    assert words in incident["summary"]
    assert advice in incident["advice"]


def test_runaway_recursion_through_c_is_named(client):
    code = """import functools, sys
sys.setrecursionlimit(10**8)
@functools.lru_cache(None)
def ways(n): return ways(n + 1)
ways(0)"""
    incident = die(client, code)
    assert "runaway recursion in ways()" in incident["summary"]
    assert len(incident["traceback"].splitlines()) < 10


def test_stopped_event_loop_is_named_and_the_variables_come_back(kernel, client):
    saved(client, "x = 5")
    client.submit("import asyncio; asyncio.get_running_loop().stop()")
    assert "event loop was stopped" in kernel.incident()["summary"]
    check(client, "x == 5")


def test_interrupt_that_ends_the_kernel_is_the_users_own(kernel, client):
    cell = client.submit(f"import signal; signal.signal(2, signal.SIG_DFL); print(1); {FOREVER}")
    client.wait(cell, lambda answer: answer.stream())
    kernel.action("interrupt")
    assert "Your interrupt ended the kernel" in client.wait(cell).error
    assert "outside" not in kernel.incident()["summary"]


@pytest.mark.parametrize(
    "call", ["os.kill(os.getpid(), 9)", "os.killpg(os.getpgrp(), 9)", "signal.raise_signal(15)"]
)
def test_signal_that_the_kernel_sends_itself_is_its_own(kernel, client, call):
    saved(client, f"import os, signal\ndef restart():\n    {call}")
    incident = die(client, "restart()")
    assert (incident["cause"], incident["certainty"]) == ("killed", "confirmed")
    assert "killed by its own code at line 3 of a cell, in restart()" in incident["summary"]
    assert not any(row["ticked"] for row in plan(kernel)["rows"])


def test_noting_signals_leaves_the_functions_as_they_were(kernel, client):
    saved(client, "import os, pickle\nfrom os import kill\nclass Holder: send = kill")
    claims = (
        "pickle.loads(pickle.dumps(kill)) is os.kill",
        "Holder().send(os.getpid(), 0) is None",
    )
    check(client, *claims, "repr(kill) == '<built-in function kill>'")
    assert "signal_notes" not in client.run("kill('a', 9)").error
    assert "own code" not in die(client, "!kill -9 $PPID")["summary"]
    assert "outside" not in kernel.incident()["summary"]
    check(client, *claims)


def test_failed_start_quotes_its_stdout_too(server):
    add_kernelspec(server.home, "wordy", ["sh", "-c", "echo 'No licence server found'; exit 3"])
    assert "No licence server found" in server.api.start_kernel("wordy").incident()["summary"]


def test_python_with_a_wrong_home(server, tmp_path):
    add_kernelspec(server.home, "homeless", IPYKERNEL, env={"PYTHONHOME": str(tmp_path)})
    assert "PYTHONHOME" in server.api.start_kernel("homeless").incident()["advice"]


def test_r_without_irkernel(server, tmp_path):
    hidden = ".Library.site <- character(); assign('.lib.loc', .Library, environment(.libPaths)); "
    argv = [need("R"), "--slave", "-e", hidden + "IRkernel::main()", "--args", "{connection_file}"]
    add_kernelspec(server.home, "bare-r", argv, language="R")
    incident = server.api.start_kernel("bare-r").incident()
    assert "Error in loadNamespace(x) : there is no package called" in incident["summary"]
    assert 'install.packages("IRkernel")' in incident["advice"]


def test_segfault_in_r_gives_its_first_frames(server, folder):
    native(folder, "void draw() { *(volatile int *)0 = 1; }")
    client = server.api.start_kernel(add_language(server.home, "R")).connect()
    code = f'dyn.load("{folder}/native.so"); sketch <- function() .C("draw"); sketch()'
    summary = die(client, code)["summary"]
    assert "caught segfault" in summary
    assert '1: .C("draw") 2: sketch()' in summary


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
@pytest.mark.parametrize("order", ["server first", "kernel first", "server alone", "server late"])
def test_server_that_is_told_to_stop_says_so(serve, order):
    server = serve()
    kernel = server.api.start_kernel(path="a.ipynb")
    client = kernel.connect()
    pid, cell = saved(client, "x = 1")["pid"], client.begin(FOREVER)
    if order in ("kernel first", "server late"):
        os.kill(pid, signal.SIGTERM)
    if order == "server late":
        assert "from outside" in kernel.incident()["summary"]
    server.process.terminate()
    if order == "server first":
        os.kill(pid, signal.SIGTERM)
    answer = client.wait(cell, lambda answer: answer.replies)
    if order in ("server first", "server alone"):
        assert "The server was told to stop" in answer.error + answer.stream("stderr")
    server.process.wait()
    api = serve().api
    filed = api.call("GET", "kernel-recovery/v1/incidents")["incidents"]
    said = " ".join(
        [incident["summary"] for incident in filed] or [answer.error + answer.stream("stderr")]
    )
    assert "The server was told to stop" in said
    assert "outside" not in said
    later = api.start_kernel(path="a.ipynb")
    eventually(lambda: later.health()["offer"], "the snapshot")
