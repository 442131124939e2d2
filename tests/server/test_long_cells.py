"""Progress inside a cell's loop, in real kernels."""

import pytest
from methods import both_methods
from scenes import check, kill_and_recover, lost, partial_snapshot, saved

from tests.support.timeouts import QUICK_PARTIALS

#: A snapshot from anywhere but between two rounds would find the lists unequal.
ROUND = "begun.append(i); time.sleep(0.02); done.append(i)"
LOOPS = {
    "for": f"for i in range(10**9): {ROUND}",
    "while": f"i = -1\nwhile i < 10**9:\n    i += 1; {ROUND}",
    "testing": "def take(): begun.append(len(done)); return len(done)\nwhile (i := take()) >= 0:\n    time.sleep(0.02); done.append(i)",
    "timed": f"%%time\nfor i in range(10**9): {ROUND}",
    "function": f"def train():\n    for i in range(10**9): {ROUND}\ntrain()",
    "awaiting": "for i in range(10**9):\n    begun.append(i); await asyncio.sleep(0.02); done.append(i)",
    "generator": f"def batches():\n    while True: yield len(done)\nfor i in batches(): {ROUND}",
    "nested": "for i in range(10**9):\n    begun.append(i)\n    for j in range(9): time.sleep(0.002)\n    done.append(i)",
    "handler": "for i in range(10**9):\n    try: begun.append(i); time.sleep(0.02); 1 / 0\n    except Exception: done.append(i); continue",
}


@pytest.fixture
def client(client):
    client.run(QUICK_PARTIALS, store_history=False)
    saved(client, "import asyncio, sys, time\nbegun, done, doomed = [], [], 1")
    return client


@pytest.mark.parametrize("loop", LOOPS)
def test_state_before_the_cell_is_restored_and_that_between_two_rounds_is_offered(client, loop):
    client.submit(LOOPS[loop])
    partial_snapshot(client.kernel)
    incident = kill_and_recover(client.kernel)
    offer = incident["partial"]
    assert (offer["cell"], offer["seconds_before"] >= 0) == (2, True)
    assert f"cell [2] had reached `{offer['progress']}`" in incident["notice"]
    check(client, "begun == done == []")
    variables = client.kernel.restore()
    assert ("`train_i`" in (variables["note"] or "")) == (loop == "function")
    check(client, "begun == done == list(range(len(done)))")
    assert client.run("print('i =', done[-1])").stream().strip() == offer["progress"]


@both_methods
def test_locals_of_running_functions_come_back_under_their_names(client):
    client.run("train_step = 'mine'")
    client.submit("""def train(out):
    history, log = [], open("log", "w")
    for step in range(10**9): history.append(step); time.sleep(0.02); out.append(step)
def main(rate=0.5): train(done)
main()""")
    partial_snapshot(client.kernel)
    kill_and_recover(client.kernel)
    check(client, "'train_history' not in dir()")
    variables = client.kernel.restore()
    assert ("`train_history`" in variables["note"], "train_log" in lost(variables)) == (True, True)
    check(
        client,
        "train_out is done and train_history == done == list(range(train_step_ + 1))",
        "(train_step, main_rate) == ('mine', 0.5)",
    )
    assert "A file that the cell was writing" in variables["note"]


def test_no_local_is_saved_while_there_is_a_secret(client):
    client.run("token, __no_snapshot__ = 'hunter2', ['token']")
    client.submit(f"def train():\n    header = 'Bearer ' + token\n    {LOOPS['for']}\ntrain()")
    partial_snapshot(client.kernel)
    kill_and_recover(client.kernel)
    assert "Local variables are not saved" in client.kernel.restore()["note"]
    check(client, "done and 'train_header' not in dir()")


def test_loop_that_seldom_comes_round_gives_way_to_the_one_within(client):
    client.submit(f"for epoch in range(47, 99):\n    for i in range(10**9): {ROUND}")
    assert partial_snapshot(client.kernel)["partial"]["progress"].startswith("epoch = 47, i = ")
    kill_and_recover(client.kernel)
    assert "in the middle of a round" in client.kernel.restore()["note"]


def test_brief_loop_in_a_step_of_something_else_is_not_cut(client):
    client.run("""import os
def step(_):
    for i in range(4): time.sleep(0.005)
list(map(step, range(100))); os.abort()""")
    assert client.kernel.incident()["partial"] is None


def test_second_run_that_dies_too_offers_its_own_progress(client):
    for cell in (2, 3):
        client.submit(f"run = {cell}\n{LOOPS['for']}")
        partial_snapshot(client.kernel, lambda partial, cell=cell: partial["cell"] == cell)
        assert kill_and_recover(client.kernel)["partial"]["cell"] == cell
    client.kernel.restore()
    check(client, "run == 3 and done and begun == done")


def test_time_out_that_falls_while_the_loop_is_looked_at_reaches_the_cell(client):
    answer = client.run("""import signal
def ring(_, frame):
    if frame.f_code.co_name == "_stop":
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise RuntimeError("too slow")
signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(2000): time.sleep(0.01)""")
    assert answer.error == "RuntimeError: too slow"


def test_restoring_it_keeps_what_the_user_has_bound_since_and_drops_what_the_cell_deleted(client):
    client.submit(f"del doomed; rate = 1\n{LOOPS['for']}")
    partial_snapshot(client.kernel)
    kill_and_recover(client.kernel)
    client.run("rate, new = 2, len(done)")
    variables = client.kernel.restore()
    assert (list(lost(variables)), "changed in place" in variables["note"]) == (["rate"], True)
    check(client, "done and (rate, new) == (2, 0) and 'doomed' not in dir()")
    assert kill_and_recover(client.kernel)["variables"]["later_cells"] == []
    check(client, "done and (rate, new) == (2, 0)")


def test_forced_stop_offers_it(client):
    client.submit(LOOPS["for"])
    partial_snapshot(client.kernel)
    assert client.kernel.route("POST", "restart", {"restore": "latest"})["variables"]["as_of"] == 1
    assert "cell [2] had reached `i = " in client.run("assert not done").stream("stderr")
    client.kernel.restore()
    check(client, "done and begun == done")


@both_methods
def test_cell_sees_nothing_of_it_and_can_be_interrupted(client):
    cell = client.submit(LOOPS["function"])
    first = partial_snapshot(client.kernel)["partial"]
    partial_snapshot(client.kernel, lambda partial: partial != first)
    client.kernel.action("interrupt")
    answer = client.wait(cell)
    assert (answer.error, answer.stream("stderr")) == ("KeyboardInterrupt: ", "")
    check(client, "sys.gettrace() is None", "done == list(range(len(done)))")
    assert kill_and_recover(client.kernel)["partial"] is None


@pytest.mark.parametrize(
    "cell", ["time.sleep(2)", "[time.sleep(0.01) for _ in range(200)]", "sum(time.sleep(0.01) or 1 for _ in range(200))"]
)  # fmt: skip
def test_cell_with_no_loop_statement_gets_none(client, cell):
    client.run(f"{cell}; import os; os.abort()")
    incident = client.kernel.incident()
    assert (incident["partial"], incident["variables"]["as_of"]) == (None, 1)


def test_tracer_of_the_users_own_is_left_in_place_and_misses_no_call(client):
    client.run("""calls = []
def note(frame, event, _): calls.append(frame.f_code.co_name)
def step(): time.sleep(0.01)
def train():
    for _ in range(200): step()
sys.settrace(note); train(); kept = sys.gettrace(); sys.settrace(None)""")
    check(client, "kept is note and calls.count('step') == 200")
