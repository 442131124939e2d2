"""Kernels that live and get nowhere: what is said of them, and the way out."""

import sys

import pytest
from scenes import (
    DEADLOCK,
    FOREVER,
    IPYKERNEL,
    add_language,
    alive,
    check,
    partial_snapshot,
    saved,
    told,
    trouble,
)

from tests.support.client import eventually
from tests.support.server import add_kernelspec
from tests.support.timeouts import QUICK_PARTIALS, seconds, shortened

pytestmark = pytest.mark.usefixtures("linux")


def force_stop(kernel):
    return kernel.route("POST", "restart", {"restore": "latest"})["variables"]


@pytest.mark.parametrize(
    ("code", "line", "activity"),
    [(DEADLOCK, 4, "waiting for a lock"), ("x = 2\nsum(range(10**13))", 2, "computing")],
    ids=["deadlock", "computing"],
)
def test_ignored_interrupt_is_told_and_a_forced_stop_keeps_variables(client, code, line, activity):
    kernel = client.kernel
    pid = saved(client, "x = 1")["pid"]
    cell = client.submit(code)
    eventually(lambda: activity in kernel.stack()["activity"], "the hang")
    eventually(lambda: [f["line"] for f in kernel.stack()["frames"]] == [line], "its line")
    kernel.action("interrupt")
    found = trouble(kernel, "ignores_interrupt")
    assert f"line {line} of the cell: `{code.splitlines()[-1]}`" in found["summary"]
    assert activity in found["summary"]
    assert "as of cell [1]" in found["advice"]
    assert f"kernels/{kernel.id}/restart" in told(client, cell, found).stream("stderr")
    assert (kernel.health()["verdict"], alive(pid), kernel.incidents()) == ("live", True, [])
    assert force_stop(kernel)["restored"] == ["x"]
    assert len(client.wait(cell).replies) == 1
    check(client, "x == 1")
    assert (kernel.health()["trouble"], alive(pid), kernel.incidents()) == (None, False, [])


def test_forced_stop_offers_the_cells_progress(kernel, client):
    saved(client, f"{QUICK_PARTIALS}\ndone = []")
    client.begin(
        "import time\nwhile True:\n    try: done.append(1); time.sleep(0.02)\n    except: pass"
    )
    partial_snapshot(kernel)
    kernel.action("interrupt")
    assert "`except:`, which catches" in trouble(kernel, "ignores_interrupt")["advice"]
    force_stop(kernel)
    check(client, "done == []")
    assert kernel.health()["offer"]["partial"]["cell"] == 2
    kernel.restore()
    check(client, "done")


@pytest.fixture
def impatient(serve):
    return serve(config=shortened("start that never ends"))


def test_start_that_only_sleeps_opens_its_websocket_and_is_told(impatient):
    add_kernelspec(impatient.home, "sleepy", ["sh", "-c", "echo loading modules; sleep 999"])
    kernel = impatient.api.start_kernel("sleepy")
    client = kernel.connect(at_once=True)
    assert kernel.health()["trouble"] is None
    cell, found = client.submit("1"), trouble(kernel, "slow_start")
    assert f"{seconds('start that never ends'):.0f} s after its launch" in found["summary"]
    assert "It is sleeping. It last wrote: loading modules" in found["summary"]
    told(client, cell, found)
    assert (kernel.health()["phase"], kernel.incidents()) == ("starting", [])


def test_start_that_waits_for_a_lock_on_the_history_names_it_and_may_still_end(impatient, tmp_path):
    import fcntl

    history = tmp_path / "history.sqlite"
    locker = f"import fcntl, os, sys; fcntl.lockf(open({str(history)!r}, 'w'), fcntl.LOCK_EX)\n"
    launcher = [sys.executable, "-c", locker + "os.execv(sys.argv[1], sys.argv[1:])", *IPYKERNEL]
    add_kernelspec(impatient.home, "locked", launcher)
    with history.open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        kernel = impatient.api.start_kernel("locked")
        found = trouble(kernel, "slow_start")
    assert f"waiting for a lock on a file (`{history}`)" in found["summary"]
    assert "hist_file" in found["advice"]
    assert kernel.connect().run("1 + 1").text == "2"
    assert (kernel.health()["trouble"], kernel.health()["generation"]) == (None, 1)


def test_start_up_file_that_hangs_is_named_with_its_line(impatient, tmp_path):
    (tmp_path / "start.py").write_text(f"x = 1\n{FOREVER}")
    add_kernelspec(
        impatient.home, "started", IPYKERNEL, env={"PYTHONSTARTUP": str(tmp_path / "start.py")}
    )
    kernel = impatient.api.start_kernel("started")
    eventually(lambda: FOREVER in str(kernel.stack()["frames"]), "the start-up file")
    kernel.until(lambda h: h["trouble"] and f"2 of {tmp_path}/start.py" in h["trouble"]["summary"])


@pytest.fixture
def noisy(serve):
    """A kernel that will log uncaught errors of its own, which are no fault of the server's."""
    server = serve(faulty=True)
    yield server.api.start_kernel(path="noisy.ipynb")
    assert "jupyter_kernel_recovery failed while" not in server.log


@pytest.mark.parametrize(
    ("code", "broken"),
    [
        ("with open('run.log', 'w') as sys.stdout: print(1)", "`sys.stdout` is a closed file"),
        ("sys.stderr = type('Mute', (), {'write': len})()", "`sys.stderr` cannot be flushed"),
        ("del sys.stdout", "`sys.stdout` was deleted"),
    ],
)
def test_cell_that_breaks_a_stream_gets_a_reply_and_a_repair_that_works(noisy, code, broken):
    kernel, client = noisy, noisy.connect()
    answers = [client.run(f"import sys; x = 1\n{code}")]
    answers += [client.run("x")] if "del" not in code else []
    found = trouble(kernel, "not_answering")
    for answer in answers:
        assert (answer.status, len(answer.replies)) == ("error", 1)
        assert broken in answer.error
        assert found["advice"] in answer.error
    assert kernel.api.call("GET", f"api/kernels/{kernel.id}")["execution_state"] == "idle"
    assert client.run(found["advice"].split("`")[1]).status == "ok"
    shown = client.run("print(x); print(x, file=sys.stderr)")
    assert (shown.stream(), shown.stream("stderr")) == ("1\n", "1\n")
    assert kernel.health()["trouble"] is None


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (
            "asyncio.get_running_loop().call_later(0.3, hang)",
            "It is at line 3 of a cell, in hang()",
        ),
        (
            "threading.Timer(0.3, hang).start()",
            "One of its threads is at line 3 of a cell, in hang",
        ),
    ],
    ids=["callback", "thread"],
)
def test_kernel_that_is_held_up_between_cells_is_told_and_can_be_forced(client, start, words):
    kernel = client.kernel
    saved(
        client, "import asyncio, ctypes, threading\ndef hang():\n    ctypes.PyDLL(None).sleep(999)"
    )
    client.run(f"x = 1; {start};")
    eventually(lambda: kernel.stack()["frames"], "the hang")
    cell, found = client.submit("x"), trouble(kernel, "not_answering")
    assert words in found["summary"]
    told(client, cell, found)
    assert "hang" in force_stop(kernel)["restored"]
    assert len(client.wait(cell).replies) == 1


def test_cell_whose_reply_is_lost_gets_ours(serve):
    client = serve(config=shortened("reply after a cell's end")).api.start_kernel().connect()
    answer = client.run(
        "import time; get_ipython().kernel.session.send = lambda *_, **__: time.sleep(999)"
    )
    assert "This cell has ended. The kernel is not answering" in answer.error
    assert "time.sleep(999)" in answer.error


def test_restart_of_an_idle_kernel_in_trouble_leaves_its_variables_on_offer(noisy):
    kernel, client = noisy, noisy.connect()
    saved(client, "import sys; x = 1")
    client.run("with open('run.log', 'w') as sys.stdout: pass")
    trouble(kernel, "not_answering")
    kernel.action("restart")
    kernel.until(lambda health: health["offer"] and health["phase"] == "running")
    assert "x" in kernel.restore()["restored"]


def test_cell_that_answers_an_interrupt_with_a_prompt_is_in_no_trouble(kernel, client):
    cell = client.submit(f"try: print(1, flush=True); {FOREVER}\nexcept BaseException: input()")
    client.wait(cell, lambda answer: answer.stream())
    kernel.action("interrupt")
    client.wait(cell, lambda answer: answer.of("input_request"))
    with pytest.raises(TimeoutError):
        eventually(lambda: kernel.health()["trouble"], "trouble", 7)


def test_another_language_gets_its_trouble_and_its_activity(server):
    kernel = server.api.start_kernel(add_language(server.home, "R"))
    client = kernel.connect()
    cell = client.submit("suspendInterrupts({cat('begun'); flush.console(); repeat {}})")
    client.wait(cell, lambda answer: answer.stream())
    eventually(
        lambda: kernel.stack() == {"frames": [], "activity": "The kernel is computing."}, "R"
    )
    kernel.action("interrupt")
    found = trouble(kernel, "ignores_interrupt")
    assert found["summary"].endswith("It is computing.")
    assert found["advice"].endswith("restart the kernel.")


def test_faults_of_ours_in_watching_cost_neither_the_interrupt_nor_the_way_out(serve):
    sabotage = """from jupyter_kernel_recovery.supervision import troubles, workers
troubles.look_at = workers.Workers.note_zombies = None"""
    server = serve(config=sabotage, faulty=True)
    client = server.api.start_kernel().connect()
    saved(client, "x = 1")
    cell = client.begin(FOREVER)
    assert client.kernel.stack()["frames"] == []
    client.kernel.action("interrupt")
    assert "KeyboardInterrupt" in client.wait(cell).error
    client.submit(DEADLOCK)
    force_stop(client.kernel)
    check(client, "x == 1")
    assert server.log.count("failed while looking at a kernel") == 1
    assert server.log.count("failed while looking for trouble") == 1
