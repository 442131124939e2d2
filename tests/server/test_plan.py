"""The plan over REST, run as a program would run it, with the values that it leaves."""

import json

import pytest
from scenes import FOREVER, IPYKERNEL, SLOW, carry_on, check, kill_and_recover, plan, saved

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
