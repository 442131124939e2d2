"""Progress inside a cell's loop, in real kernels."""

import pytest
from scenes import check, kill_and_recover, lost, partial_snapshot, saved

from tests.support.timeouts import QUICK_PARTIALS

#: A snapshot from anywhere but between two rounds would find the lists unequal.
ROUND = "begun.append(i); time.sleep(0.02); done.append(i)"
LOOPS = {
    "for": f"for i in range(10**9): {ROUND}",
    "while": f"i = -1\nwhile i < 10**9:\n    i += 1; {ROUND}",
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


def test_locals_of_running_functions_come_back_under_their_names(client):
    client.run("token, train_step, __no_snapshot__ = 'hunter2', 'mine', ['token', 'pin']")
    client.submit("""def train(key, out):
    history, pin, log = [], 1234, open("log", "w")
    for step in range(10**9): history.append(step); time.sleep(0.02); out.append(step)
def main(rate=0.5): train(token, done)
main()""")
    partial_snapshot(client.kernel)
    kill_and_recover(client.kernel)
    check(client, "'train_history' not in dir()")
    variables = client.kernel.restore()
    assert ("`train_history`" in variables["note"], "train_log" in lost(variables)) == (True, True)
    check(
        client,
        "train_out is done and train_history == done == list(range(train_step_ + 1))",
        "(train_step, main_rate) == ('mine', 0.5) and not {'train_key', 'train_pin'} & set(dir())",
    )


def test_loop_that_seldom_comes_round_gives_way_to_the_one_within(client):
    client.submit(f"for epoch in range(47, 99):\n    for i in range(10**9): {ROUND}")
    assert partial_snapshot(client.kernel)["partial"]["progress"].startswith("epoch = 47, i = ")


def test_restoring_it_keeps_what_the_user_has_bound_since_and_drops_what_the_cell_deleted(client):
    client.submit(f"del doomed; rate = 1\n{LOOPS['for']}")
    partial_snapshot(client.kernel)
    kill_and_recover(client.kernel)
    client.run("rate, new = 2, len(done)")
    assert [entry["name"] for entry in client.kernel.restore()["lost"]] == ["rate"]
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
