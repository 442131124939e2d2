"""Every request gets exactly one true answer."""

import random
import signal

import pytest
from scenes import FOREVER, IPYKERNEL, kill, kill_and_recover, saved

from tests.support.client import eventually
from tests.support.server import add_kernelspec
from tests.support.timeouts import shortened


def append(name):
    return f"with open('ran', 'a') as f: f.write('{name}\\n')"


def ran(folder):
    return (folder / "ran").read_text().split() if (folder / "ran").exists() else []


def arrived(client):
    """Everything sent so far has reached the server: it keeps a connection's order."""
    client.wait(client.send("kernel_info_request", {}, "control"))


@pytest.fixture
def gated(server, folder):
    """A kernel whose replacements wait to start until `gate.touch()`."""
    gate = folder / "gate"
    script = 'while [ ! -e gate ]; do sleep 0.02; done; rm gate; exec "$@"'
    add_kernelspec(server.home, "gated", ["sh", "-c", script, "sh", *IPYKERNEL])
    gate.touch()
    return server.api.start_kernel("gated", f"{folder.name}/a.ipynb"), gate


def test_every_kind_of_request_is_answered_on_its_own_connection(kernel, client):
    other = kernel.connect()
    client.begin(FOREVER)
    asked = [
        other.send("complete_request", {"code": "pri", "cursor_pos": 3}),
        other.send("inspect_request", {"code": "print", "cursor_pos": 3}),
        other.send("kernel_info_request", {}),
    ]
    arrived(other)
    kill_and_recover(kernel)
    assert [other.wait(request).status for request in asked] == ["error", "error", "ok"]
    notices = [
        connection.run("1").stream("stderr") for connection in (client, other, kernel.connect())
    ]
    assert ["restarted" in notice for notice in notices] == [True, True, False]
    assert [len(other.so_far(request).replies) for request in asked] == [1, 1, 1]
    assert not any(client.so_far(request).replies for request in asked)


def test_without_stop_on_error_queued_cells_run_once_in_order(kernel, client, folder):
    client.begin(FOREVER, stop_on_error=False)
    queued = [client.submit(append(name), stop_on_error=False) for name in "BC"]
    arrived(client)
    incident = kill_and_recover(kernel)
    assert [client.wait(cell).status for cell in queued] == ["ok", "ok"]
    assert ran(folder) == ["B", "C"]
    assert [cell["msg_id"] for cell in incident["cells"]["handed_over"]] == queued
    assert [bool(client.so_far(cell).stream("stderr")) for cell in queued] == [True, False]


def test_running_cell_is_never_replayed(client, folder):
    killer = client.submit(append("A") + "\nimport os; os._exit(1)", stop_on_error=False)
    after = client.submit("print(1)", stop_on_error=False)
    assert client.wait(after).stream() == "1\n"
    assert ran(folder) == ["A"]
    assert "was stopped and was not run again" in client.wait(killer).error


def test_rest_are_aborted_if_the_replacement_dies_before_finishing_a_cell(serve):
    client = serve(settings={"restart_limit": 5}).api.start_kernel().connect()
    client.begin(FOREVER, stop_on_error=False)
    cells = [
        client.submit(code, stop_on_error=False) for code in ("import os; os._exit(1)", "1", "2")
    ]
    arrived(client)
    kill(client.kernel)
    assert [client.wait(cell).status for cell in cells] == ["error", "aborted", "aborted"]
    first = client.kernel.incident(1)["cells"]
    assert [len(first[fate]) for fate in ("handed_over", "not_run")] == [1, 2]


def test_cells_are_not_handed_over_when_a_finished_cell_was_rolled_back(kernel, client):
    saved(client, "x = 1")
    # As when one OOM kill after another takes the fork and then the kernel.
    end = "import os, psutil; [fork.kill() for fork in psutil.Process().children()]; os._exit(1)"
    codes = ("x = 2; import psutil", end, "print(x)")
    cells = [client.submit(code, stop_on_error=False) for code in codes]
    assert [client.wait(cell).status for cell in cells] == ["ok", "error", "aborted"]
    incident = kernel.incident()
    assert (incident["variables"]["later_cells"], incident["cells"]["handed_over"]) == ([2], [])
    assert "[2]" in incident["notice"]


def test_death_in_input_gives_one_reply_and_a_late_answer_does_no_harm(kernel, client):
    asking = client.submit("input()")
    client.wait(asking, lambda answer: answer.of("input_request"))
    kill_and_recover(kernel)
    client.send("input_reply", {"value": "late"}, "stdin")
    again = client.submit("input()")
    client.wait(again, lambda answer: answer.of("input_request"))
    client.send("input_reply", {"value": "fresh"}, "stdin")
    assert client.wait(again).text == "'fresh'"
    assert [reply["ename"] for reply in client.so_far(asking).replies] == ["KernelDied"]


def test_cell_that_the_kernel_drops_still_gets_one_reply(serve):
    kernel = serve(config=shortened("reply that never comes")).api.start_kernel()
    client = kernel.connect()
    dropped = client.send("execute_request", {})
    assert client.wait(dropped).error.startswith("NoReply")
    kill_and_recover(kernel)
    client.run("1")
    assert len(client.so_far(dropped).replies) == 1


def test_cell_that_tripped_the_rate_limit_still_hears_why_it_died(client):
    flood = "import os, time\nfor _ in range(9): print('x' * 10**6, flush=True)\n"
    assert "KernelDied" in client.run(flood + "time.sleep(0.3); os._exit(1)").error


def test_marks_carry_over_and_never_call_the_killer_or_a_stranger_stale(serve):
    client = serve(settings={"snapshots": False}).api.start_kernel().connect()
    client.run("x = 1", "first")
    client.run("import os; os._exit(1)", "killer")
    client.run("y = 2", "second")
    marks = kill_and_recover(client.kernel)["marks"]
    assert marks == {"died": ["killer"], "not_run": [], "stale": ["first", "second"]}


def test_requests_wait_during_a_recovery_across_a_reconnect_up_to_256(gated):
    kernel, gate = gated
    client = kernel.connect()
    kill(kernel)
    client.wait_for_status("restarting")
    cells = [client.submit(f"{number}") for number in range(257)]
    assert "256 requests already wait" in client.wait(cells.pop()).error
    client.close()
    gate.touch()
    client.reconnect()
    assert [client.wait(cell).text for cell in cells] == [str(number) for number in range(256)]


def test_interrupt_during_a_recovery_aborts_what_waits(gated, folder):
    kernel, gate = gated
    client = kernel.connect()
    kill(kernel)
    client.wait_for_status("restarting")
    first = client.submit(append("A"))
    client.wait(client.send("interrupt_request", {}, "control"))
    assert client.wait(first).status == "aborted"
    cells = [client.submit(append("B")) for _ in range(257)]
    client.wait(cells.pop())
    kernel.action("interrupt")
    assert {client.wait(cell).status for cell in cells} == {"aborted"}
    gate.touch()
    assert (client.run("1").text, ran(folder)) == ("1", [])


def test_two_kills_with_no_cell_between_stop_it_and_a_cell_revives_it(kernel, client):
    saved(client, "x = 1")
    kill_and_recover(kernel)
    assert client.run("1", silent=True).status == "ok"
    assert client.run("1", store_history=False, silent=True).status == "ok"
    incident = kill_and_recover(kernel)
    assert incident["recovery"]["state"] == "stopped"
    assert "restart_limit" in incident["recovery"]["reason"]
    assert kernel.api.call("GET", f"api/kernels/{kernel.id}")["execution_state"] == "dead"
    answer = client.run("x")
    assert (answer.text, "1 variable is back" in answer.stream("stderr")) == ("1", True)


def test_cells_killed_at_random_moments_run_once_and_are_reported_truly(kernel, client, folder):
    chance, fates = random.Random(4), {}
    for round_ in range(8):
        client.run("1")
        names = [f"{round_}.{number}" for number in range(40)]
        stop = chance.random() < 0.5
        cells = {name: client.submit(append(name), stop_on_error=stop) for name in names}
        trigger = chance.choice(names[:30])
        eventually(lambda: trigger in ran(folder), "a cell to run")  # noqa: B023
        kill(kernel, chance.choice([signal.SIGKILL, signal.SIGSEGV]))
        fates.update({name: client.wait(cell) for name, cell in cells.items()})
        kernel.incident(round_ + 1)
    client.run("1")
    lines = ran(folder)
    assert len(lines) == len(set(lines))
    for name, answer in fates.items():
        assert len(answer.replies) == 1
        assert answer.status == "error" or (name in lines) == (answer.status == "ok")
