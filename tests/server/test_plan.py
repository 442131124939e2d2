"""The plan over REST, run as a program would run it, with the values that it leaves."""

import json

import pytest
from scenes import (
    FOREVER,
    IPYKERNEL,
    SLOW,
    carry_on,
    check,
    kill_and_recover,
    plan,
    saved,
    send_row,
)

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from tests.support.server import add_kernelspec


def after_a_kill(client, *cells):
    for index, code in enumerate(cells):
        client.run(code, f"c{index}")
    client.kernel.save()
    return kill_and_recover(client.kernel)


def concerns(row):
    return {warning["kind"] for warning in row["warnings"]}


def is_whole(kernel):
    outstanding = kernel.health()["outstanding"]
    return not any({**outstanding, **outstanding.pop("marks"), "marks": None}.values())


@pytest.mark.parametrize(
    ("cells", "claim"),
    [
        (("rows = [1]; g = (x for x in rows)", "rows.append(2)"), "list(g) == rows == [1, 2]"),
        (("n = 3", "g = (x for x in range(n))", "n = 9"), "(list(g), n) == ([0, 1, 2], 9)"),
        (("g = (x for x in range(5))", "a = next(g)", "a += 7"), "(next(g), a) == (1, 7)"),
        (("n = 2", "g = (x for x in range(n))", "del n"), "len(list(g)) == 2 and 'n' not in dir()"),
        (("%%time\ng = (x for x in 'a'); k = [0]", "k[0] = 1"), "(next(g), k) == ('a', [1])"),
        (("g = (x for x in 'a'); k = 0; 1 / 0", "k = 1"), "(next(g), k) == ('a', 1)"),
        (
            ("seen = []\ndef steps():\n    for n in range(9): seen.append(n); yield n", "g = steps()",
             "next(g)", "next(g)"),
            "(list(seen), next(g)) == ([0, 1], 2)",
        ),
        (
            ("import itertools; ids = itertools.count()", "g = (next(ids) for _ in 'abc')", "next(g)"),
            "(next(ids), next(g)) == (1, 2)",
        ),
        (("low = 5", "g = (n for n in range(9) if n > low)", "next(g)", "low = 0"), "next(g) == 7"),
        (
            ("import numpy; g = (n for n in range(9))", "v = numpy.fromiter(g, int, 2)", "3 in g",
             "%timeit -n1 -r1 next(g)"),
            "next(g) == 5",
        ),
        (
            ("import io; text = io.StringIO()", "g = (c for c in 'abc')", "print(next(g), file=text)"),
            "(text.getvalue(), next(g)) == ('a\\n', 'b')",
        ),
        (
            ("import logging; log = logging.getLogger('a')",
             "log.addHandler(logging.StreamHandler()); g = (c for c in 'a')"),
            "(len(log.handlers), next(g)) == (1, 'a')",
        ),
        (
            ("import os, random; random.seed(1); os.chdir('..'); g = (x for x in 'a')",
             "random.random(); here, state = os.getcwd(), random.getstate()"),
            "(here, state, next(g)) == (os.getcwd(), random.getstate(), 'a')",
        ),
    ],
)  # fmt: skip
def test_lost_variable_is_as_it_was_and_no_other_changes(client, cells, claim):
    after_a_kill(client, *cells)
    assert not is_whole(client.kernel)
    carry_on(client)
    assert (is_whole(client.kernel), plan(client.kernel)["rows"]) == (True, [])
    check(client, claim)


def test_cell_that_failed_for_want_of_a_lost_variable_has_no_part_in_it(client):
    after_a_kill(client, "g = (x for x in 'abc')\ndef take(): return next(g)")
    for code in ("first = next(g); print(first)", "first = take(); print(first)"):
        assert "NameError" in client.run(code, "user").error
    for _ in range(2):
        assert [row["cell_id"] for row in carry_on(client)] == ["c0"]
        client.kernel.save()
        kill_and_recover(client.kernel)


def test_variable_that_lacks_its_widget_is_replaced_and_its_row_says_so(client):
    cell = "import ipywidgets\nclass App: pass\napp = App(); app.box = ipywidgets.Text(); k = [0]\napp.box"
    after_a_kill(client, cell, "k[0] = 1")
    (row,) = carry_on(client)
    assert (row["changes"], "changes" in concerns(row)) == (["app"], True)
    check(client, "app.box.comm and k == [1] and isinstance(app, App)")
    assert client.kernel.health()["outstanding"]["changed"] == []


@pytest.mark.parametrize("opener", ["open('out', 'w')", "open('out', mode)", "open('out', 'a')"])
def test_default_plan_leaves_a_file_as_it_was(client, folder, opener):
    after_a_kill(client, "mode = 'w'", f"f = {opener}", "f.write('precious'); f.flush()")
    (row,) = carry_on(client)
    assert (row["ticked"], "writes_outside" in concerns(row)) == ("'a'" in opener, True)
    assert (folder / "out").read_text() == "precious"


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (("import pandas; df = pandas.DataFrame([1, 2])", "g = df.sample(2).iterrows()"), "random"),
        (("import os; g = (c for c in os.listdir())", "os.chdir('..')"), "working folder"),
        (("import socket; s = socket.create_server(('127.0.0.1', 0)); port = s.getsockname()[1]",), "`port`"),
        (("import socket; a, b = socket.socketpair()", "a.sendall(b'x')"), "Later cells used `a`"),
        (
            ("import threading; done = []\ndef work(): done.append(1)",
             "t = threading.Thread(target=work); t.start(); t.join()"),
            "unshielded",
        ),
    ],
)  # fmt: skip
def test_what_may_come_out_differently_is_said(client, cells, words):
    after_a_kill(client, *cells)
    warnings = [w["text"] for row in plan(client.kernel)["rows"] for w in row["warnings"]]
    assert any(words in text for text in warnings), warnings


def test_with_no_snapshot_the_cells_make_the_arrays_figures_and_files_again(server, folder):
    metadata = {"kernel_recovery": {"snapshots": False}}
    add_kernelspec(server.home, "private", IPYKERNEL, metadata=metadata)
    client = server.api.start_kernel("private", f"{folder.name}/a.ipynb").connect()
    page = {
        "c0": "import numpy, matplotlib.figure\na = numpy.zeros(2); f = open('out', 'w')",
        "c1": "ax = matplotlib.figure.Figure().add_subplot()",
        "c2": "numpy.add.at(a, [0], 1)",
        "c3": "ax.plot(a);",
        "c4": "f.write('once'); f.flush()",
    }
    for cell_id, code in page.items():
        client.run(code, cell_id)
    kill_and_recover(client.kernel)
    carry_on(client, **page)
    check(client, "(list(a), len(ax.lines), open('out').read()) == ([1, 0], 1, 'once')")


def test_no_row_runs_twice_though_two_clients_have_the_plan(client, folder):
    saved(client, "import os, time; done = []", "c0")
    slow = (
        "print('begun', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)\ndone += [1]"
    )
    client.wait(client.submit(slow, "c1"), lambda answer: answer.stream())
    kill_and_recover(client.kernel)
    (row,) = plan(client.kernel)["rows"]
    first = send_row(client, row)
    client.wait(first, lambda answer: answer.stream())
    assert plan(client.kernel)["rows"] == []
    during = client.wait(send_row(client, row))
    (folder / "go").touch()
    assert client.wait(first).status == "ok"
    for repeat in (during, client.wait(send_row(client, row))):
        assert (repeat.status, "was not run" in repeat.stream("stderr")) == ("aborted", True)
    check(client, "done == [1]")


def test_cell_that_was_added_among_the_waiting_ones_holds_up_those_that_need_it(client):
    saved(client, "total = [1]", "c0")
    client.begin(FOREVER, "c1")
    client.submit("total[0] *= 10", "c2")
    client.wait(client.send("kernel_info_request", {}, "control"))
    kill_and_recover(client.kernel)
    page = {
        "draft": "total = 0",
        "c1": "pass",
        "new": "total[0] += 1",
        "c2": "total[0] *= 10",
        "end": "1",
    }
    carry_on(client, **page)
    rows = plan(client.kernel, **page)["rows"]
    shown = [(row["cell_id"], row["ticked"], row["waits"]) for row in rows]
    assert shown == [("new", False, False), ("c2", False, True)]
    assert [client.wait(send_row(client, row)).status for row in rows] == ["ok", "ok"]
    check(client, "total == [20]")


def test_cells_can_be_left_out_for_good(client):
    saved(client, "x = 1")
    client.run("import os; os.abort()")
    client.kernel.incident()
    assert not is_whole(client.kernel)
    client.kernel.route("DELETE", "plan")
    assert (is_whole(client.kernel), plan(client.kernel)["rows"]) == (True, [])


def test_undoing_a_restart_brings_back_what_was_missing_too(client):
    kernel = client.kernel
    saved(client, "g = (x for x in 'a'); n = 1", "c0")
    client.run("import os; os.abort()", "c1")
    kernel.incident()
    kernel.route("POST", "restart", {"restore": "latest"})
    kernel.save()
    before = kernel.health()["outstanding"]
    kernel.action("restart")
    kernel.route("POST", "restart", {"restore": kernel.route("GET", "snapshots")["before_restart"]})
    assert kernel.health()["outstanding"] == before
    assert before["marks"] == {"died": ["c1"], "not_run": [], "stale": ["c0"]}
    carry_on(client)
    check(client, "(next(g), n) == ('a', 1)")


def test_going_back_in_the_timeline_can_be_undone(client):
    kernel, first = client.kernel, saved(client, "x = 1")["snapshot"]["id"]
    saved(client, "x = 2")
    kernel.route("POST", "restart", {"restore": first})
    kernel.route("POST", "restart", {"restore": kernel.route("GET", "snapshots")["before_restart"]})
    check(client, "x == 2")


def test_clients_that_come_back_after_a_restore_draw_no_random_number(client):
    after_a_kill(client, "import random; random.seed(1); state = random.getstate()")
    client.wait(client.send("kernel_info_request", {}))
    check(client, "state == random.getstate()")


def test_what_was_remade_can_be_remade_after_the_next_death(client):
    after_a_kill(client, "n = 3", "g = (x for x in range(n))", "n = 9")
    carry_on(client)
    client.kernel.save()
    kill_and_recover(client.kernel)
    assert [row["cell_id"] for row in carry_on(client)] == ["c0", "c1"]
    check(client, "(list(g), n) == ([0, 1, 2], 9)")


def test_cells_that_no_snapshot_holds_run_once_more_and_the_rest_do_not(client, folder):
    saved(client, f"{SLOW}\nlog = ['saved']", "c0")
    (folder / "wait").touch()
    for index, code in enumerate(("log.append('later')", "print(log)", "log.append('later')")):
        client.run(code, f"c{index + 1}")
    client.run("import psutil; [c.kill() for c in psutil.Process().children()]; os.abort()", "c4")
    (folder / "wait").unlink()
    client.kernel.incident()
    rows = carry_on(client)
    assert [(row["cell_id"], row["kind"], row["ticked"]) for row in rows] == [
        ("c1", "rolled_back", True),
        ("c3", "rolled_back", True),
        ("c4", "died", False),
    ]
    check(client, "log == ['saved', 'later', 'later']")


def test_cell_that_was_killed_from_outside_is_ticked_and_the_queue_goes_in_page_order(client):
    client.begin(FOREVER, "slow")
    queued = [client.submit(f"order.append({name!r})", name) for name in ("b", "a", "gone")]
    client.wait(client.send("kernel_info_request", {}, "control"))
    kill_and_recover(client.kernel)
    assert {client.wait(each).status for each in queued} == {"aborted"}
    assert [row["ticked"] for row in plan(client.kernel)["rows"]] == [True] * 4
    carry_on(client, slow="order = []", a="order.append('A')", b="order.append('b')")
    check(client, "order == ['A', 'b']")


def test_a_clean_restart_leaves_nothing_to_do_and_can_be_undone(client):
    kernel = client.kernel
    after_a_kill(client, "g = (x for x in 'a'); n = 1")
    assert kernel.route("GET", "snapshots")["before_restart"] is None
    client.run("n = 2")
    kernel.action("restart")
    assert (plan(kernel), is_whole(kernel)) == ({"rows": [], "notes": []}, True)
    for code, expected in (("n = 3", "2"), ("n += 10", "3")):
        client.run(code)
        kernel.route(
            "POST", "restart", {"restore": kernel.route("GET", "snapshots")["before_restart"]}
        )
        assert client.run("n").text == expected


@pytest.mark.parametrize("how", ["kernelspec", "opt-out"])
def test_code_that_snapshots_would_not_hold_goes_only_to_a_client_that_has_it(server, folder, how):
    add_kernelspec(
        server.home, "private", IPYKERNEL, metadata={"kernel_recovery": {"snapshots": False}}
    )
    name = "private" if how == "kernelspec" else "python3"
    client = (kernel := server.api.start_kernel(name, f"{folder.name}/a.ipynb")).connect()
    secret = "__no_snapshot__ = {'token'}; token = 'hunter2'; g = (c for c in token)"
    client.run(secret, "c0")
    if how == "opt-out":
        kernel.save()
    kill_and_recover(kernel)
    for shown in (plan(kernel), plan(kernel, c0="token = ''")):
        assert "hunter2" not in json.dumps([shown, kernel.health(), kernel.incidents()])
        assert [(row["ticked"], "no_code" in concerns(row)) for row in shown["rows"]] == [
            (False, True)
        ]
    carry_on(client, c0=secret)
    check(client, "next(g) == 'h'")
    on_disk = (
        path.read_bytes() for path in server.home.glob("*/kernel-recovery/**/*") if path.is_file()
    )
    assert not any(b"hunter2" in data for data in on_disk)


def test_nobody_is_told_to_redo_work_that_is_on_offer(client):
    saved(client, "x = 1", "c0")
    client.run("exit()", "c1")
    notice = client.kernel.incident()["notice"]
    assert ("is on offer" in notice, "again" in notice) == (True, False)
    assert "Restore it first" in plan(client.kernel)["notes"][0]
    client.kernel.restore()
    assert [row["cell_id"] for row in plan(client.kernel)["rows"]] == ["c1"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "cells"),
        ({"cells": [{"id": "a", "code": 1}]}, "wrong type"),
        ({"cells": [{"id": "a", "code": ""}] * 10_001}, "10000 cells at most"),
    ],
)
def test_bad_page_is_refused(kernel, body, words):
    with pytest.raises(HttpError, match=f"400.*{words}"):
        kernel.route("POST", "plan", body)


def test_largest_variables_are_listed_while_a_cell_runs(client):
    client.run("import os; small = [1]; big = same = bytes(5 * 2**20); bytes(2**21).hex()")
    client.begin(FOREVER)
    largest = client.kernel.route("GET", "variables")["largest"]
    assert [(v["name"], v["bytes"] // 2**20) for v in largest] == [
        ("big", 5),
        ("Out", 4),
        ("small", 0),
    ]
    assert client.kernel.api.call("GET", f"{RECOVERY}/culled") == {"culled": []}


def test_fault_in_reading_cells_costs_no_kernel_and_hides_no_loss(serve):
    broken = "jupyter_kernel_recovery.core.plan.follower.Follower.follow"
    sabotage = f"from unittest import mock; mock.patch('{broken}', side_effect=ValueError).start()"
    client = serve(config=sabotage, faulty=True).api.start_kernel(path="a.ipynb").connect()
    after_a_kill(client, "g = (x for x in 'a'); n = 1")
    assert client.run("print(n)", "c1").stream() == "1\n"
    assert [lost["name"] for lost in client.kernel.health()["outstanding"]["lost"]] == ["g"]
    client.run("exit()", "c2")
    client.kernel.incident(2)
    assert client.run("print('whole')").stream() == "whole\n"
    assert client.kernel.health()["outstanding"]["marks"]["stale"] == ["c0", "c1"]
