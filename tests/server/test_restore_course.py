"""The course of a restore: put off, skipped, cut short, or ruined by a variable."""

import os

import psutil
import pytest
from methods import both_methods
from scenes import ON_WINDOWS, check, kill, kill_and_recover, loaded_by, lost, saved, survive

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from tests.support.client import eventually
from tests.support.faults import stopped
from tests.support.timeouts import shortened

#: On Windows no interrupt ends a sleep, so one long one would cost a new kernel and other words.
FOR_EVER = "[time.sleep(0.05) for _ in range(20_000)]" if ON_WINDOWS else "time.sleep(999)"


@both_methods
@pytest.mark.parametrize(
    ("loader", "words"),
    [
        ("os.abort()", "crashed the kernel"),
        ("int('x')", "ValueError"),
        (FOR_EVER, "loading it hangs"),
    ],
)
def test_variable_that_ruins_a_restore_is_left_out_at_no_cost(serve, loader, words):
    client = serve(config=shortened("restore without progress")).api.start_kernel().connect()
    variables = survive(
        client, loaded_by(loader) + "before = 1; bad = bad_value(); holder = [bad]; after = 2"
    )
    assert list(lost(variables)) == ["bad", "holder"]
    assert words in lost(variables)["bad"]
    assert "killed from outside" in client.run("1").stream("stderr")
    check(client, "(before, after) == (1, 2) and 'bad' not in dir()")


def test_variable_that_ruins_its_trial_is_named_before_any_death(client):
    code = """import os, time
class Crashes:
    def __reduce__(self): return os.abort, ()
class Hangs:
    def __reduce__(self): return time.sleep, (999,)
crashes, hangs, fine = Crashes(), Hangs(), 1"""
    unprotected = saved(client, code)["snapshot"]["unprotected"]
    assert {entry["name"]: entry["reason"] for entry in unprotected} == {
        "crashes": "a trial of loading and closing it ends the process",
        "hangs": "a trial of loading and closing it hangs",
    }
    assert "fine" in kill_and_recover(client.kernel)["variables"]["restored"]


@both_methods
def test_slow_restore_can_be_skipped(kernel, client):
    saved(client, loaded_by(FOR_EVER) + "x = 1; slow = bad_value(); y = 2")
    kill(kernel)
    kernel.until(lambda health: health["restore"], phase="restoring")
    kernel.api.call("DELETE", f"{RECOVERY}/kernels/{kernel.id}/restore")
    assert lost(kernel.incident()["variables"]) == dict.fromkeys(
        ["slow", "y"], "the restore was skipped"
    )
    check(client, "x == 1")
    assert kernel.health()["offer"]["as_of"] == 1, "what was skipped is still to be had"


#: The thread that it waits for exists only while the server is not taking reports.
WHEN_FULL = """import threading, time
def watch():
    while "kernel-recovery-reports" not in [t.name for t in threading.enumerate()]: time.sleep(0.01)
    open("full", "w").close()
threading.Thread(target=watch).start()"""


def test_reports_of_a_restore_outlast_a_stopped_server(serve):
    server = serve()
    client = server.api.start_kernel(path="a.ipynb").connect()
    saved(
        client,
        f"""class Step:
    def __reduce__(self): return exec, ("open('go').read(); " + {WHEN_FULL!r}, {{}})
first = Step()
"""
        """globals().update({f"a_rather_long_name_{n:0200}": [n] for n in range(3000)})
""",
    )
    os.mkfifo(go := server.root / "go")
    kill(client.kernel)
    # This returns once the kernel is loading `first`.
    with open(go, "w") as gate, stopped(server.process.pid):
        gate.close()
        eventually((server.root / "full").exists, "the channel to fill")
    assert len(client.kernel.incident()["variables"]["restored"]) == 3002


def test_writer_that_hangs_inside_the_fork_does_not_hold_up_recovery(serve):
    client = serve(config=shortened("writer that stands still")).api.start_kernel().connect()
    saved(client, "x = 1")
    # A child drops what other threads keep in threading.local, before any code of ours runs.
    client.run("""import os, threading, time
class Hangs:
    def __del__(self): time.sleep(600)
def hold(): mine.value = Hangs(); held.set(); time.sleep(600)
mine, held = threading.local(), threading.Event()
threading.Thread(target=hold, daemon=True).start(); held.wait()""")
    eventually(psutil.Process(client.kernel.health()["pid"]).children, "the writer")
    variables = kill_and_recover(client.kernel)["variables"]
    assert (variables["as_of"], variables["restored"]) == (1, ["x"])


def test_stock_restart_starts_clean(kernel, client):
    saved(client, "x = 1")
    kernel.action("restart")
    assert client.run("'x' in dir()").text == "False"
    assert kernel.health()["offer"] is None
    with pytest.raises(HttpError, match=r"409.*No snapshot is on offer"):
        kernel.restore()


def test_stopped_kernels_snapshot_stays_on_offer_and_keeps_newer_names(serve):
    kernel = serve(settings={"auto_restart": False}).api.start_kernel()
    client = kernel.connect()
    survive(client, "x = 1; y = 2")
    kernel.action("restart")
    assert client.run("x = 10; 'y' in dir()").text == "False"
    variables = kernel.restore()
    assert (variables["restored"], list(lost(variables))) == (["y"], ["x"])
    assert (client.run("x, y").text, kernel.health()["offer"]) == ("(10, 2)", None)


def test_large_kernel_killed_while_idle_is_restored_at_the_next_cell(serve):
    kernel = serve(settings={"memory_limit": "600M"}).api.start_kernel()
    client = kernel.connect()
    saved(client, "import numpy; big = numpy.ones(2**25)")
    kernel.until(lambda health: health["memory"]["used_bytes"] > 2**28)
    assert kill_and_recover(kernel)["variables"]["as_of"] is None
    assert kernel.until(lambda health: health["memory"])["memory"]["used_bytes"] < 2**27
    answer = client.run("int(big.sum())")
    assert (answer.text, "1 variable is back" in answer.stream("stderr")) == (str(2**25), True)
    assert kernel.incident()["variables"]["restored"] == ["numpy", "big"]


def test_restore_that_would_not_fit_leaves_out_the_largest(serve):
    kernel = serve(settings={"memory_limit": "400M", "memory_guard": "warn"}).api.start_kernel()
    client = kernel.connect()
    saved(
        client, "import numpy; small = numpy.ones(2**20); big = numpy.ones(2**26); view = big[:9]"
    )
    client.run("import os; os.abort()")
    reasons = lost(kernel.incident()["variables"])
    assert (list(reasons), "would not fit" in reasons["big"]) == (["big", "view"], True)
    check(client, "small.sum() == 2**20")


@both_methods
def test_kill_during_a_restore_is_an_ordinary_death(kernel, client):
    saved(client, loaded_by("time.sleep(1)") + "slow = bad_value()")
    kill(kernel)
    psutil.Process(kernel.until(phase="restoring")["pid"]).kill()
    assert kernel.incident(2)["recovery"]["state"] == "stopped"
    check(client, "list(slow.values()) == [1]")
