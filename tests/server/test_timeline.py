"""The timeline's routes, and the saving of work, with real kernels and real files."""

import os

import nbformat
import pytest
from scenes import FOREVER, IPYKERNEL, check, kill_and_recover, loaded_by, lost, saved

from jupyter_kernel_recovery.cli.client import HttpError
from tests.support.client import eventually
from tests.support.faults import stopped
from tests.support.server import add_kernelspec


def timeline(kernel):
    return kernel.route("GET", "snapshots")["snapshots"]


def restart(kernel, which):
    return kernel.route("POST", "restart", {"restore": which})["variables"]


def write_notebook(path, *ids, source="x = 1"):
    cells = [nbformat.v4.new_code_cell(source, id=cell_id) for cell_id in ids]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


def offer_for(server, path):
    kernel = server.api.start_kernel(path=path)
    timeline(kernel)
    return kernel.health()["offer"]


def test_save_now_list_and_go_back(kernel, client):
    client.run("import threading; x = 1; lock = threading.Lock()")
    first = kernel.save()
    assert (first["as_of"], first["variables"], first["partial"]) == (1, 2, None)
    assert first["unprotected"] == [{"name": "lock", "reason": "a lock", "cell": 1}]
    client.run("x = 2")
    second = kernel.save()
    assert (timeline(kernel), kernel.health()["snapshot"]) == ([second, first], second)

    assert restart(kernel, first["id"])["as_of"] == 1
    answer = client.run("x")
    assert (answer.text, "back as of cell [1]" in answer.stream("stderr")) == ("1", True)
    assert restart(kernel, second["id"])["restored"] == ["threading", "x"]
    assert (client.run("x").text, kernel.incidents()) == ("2", [])


def test_stock_restart_can_be_undone_to_the_last_cell(kernel, client):
    client.run("x = 41")
    kernel.action("restart")
    assert kernel.until(phase="running")["offer"] is None
    assert restart(kernel, "latest")["restored"] == ["x"]
    client.run("x += 1")
    assert restart(kernel, "latest")["later_cells"] == []
    assert client.run("x").text == "42"
    assert restart(kernel, None)["as_of"] is None
    assert client.run("'x' in dir()").text == "False"


@pytest.mark.parametrize("hang", ["native code", "stopped"])
def test_kernel_that_hangs_is_replaced_with_its_variables(kernel, client, folder, stack, hang):
    pid = saved(client, "x = 1")["pid"]
    cell = client.submit("x = 2; open('begun', 'w'); sum(range(10**13))")
    eventually((folder / "begun").exists, "the cell")
    with pytest.raises(HttpError, match="409"):
        kernel.save()
    if hang == "stopped":
        stack.enter_context(stopped(pid))
    assert restart(kernel, "latest")["restored"] == ["x"]
    client.wait_for_status("restarting")
    assert client.so_far(cell).error.startswith("KernelStopped"), "the answer comes first"
    assert (client.run("x").text, kernel.incidents()) == ("1", [])


def test_restart_that_cuts_a_cell_short_leaves_an_offer(kernel, client):
    saved(client, "x = 1")
    client.begin("x = 2\n" + FOREVER)
    kernel.action("restart")
    assert kernel.restore()["restored"] == ["x"]
    assert client.run("x").text == "1"


def test_bad_restart_is_refused_and_ends_nothing(kernel, client):
    client.run("x = 1")
    for body, words in [
        ({}, "400.*restore is missing"),
        ({"restore": 3}, "400.*wrong type"),
        ({"restore": "%s ../x"}, "404.*No snapshot"),
    ]:
        with pytest.raises(HttpError, match=words):
            kernel.route("POST", "restart", body)
    assert client.run("x").text == "1"


def test_offer_outlasts_a_poorer_session_and_a_change_to_a_broken_kernel(serve):
    with serve() as first:
        saved(first.api.start_kernel(path="a.ipynb").connect(), "x = 1")
    with serve() as second:
        saved(second.api.start_kernel(path="a.ipynb").connect(), "1 + 1")
    server = serve()
    add_kernelspec(server.home, "broken", [IPYKERNEL[0], "-c", "exit(1)"])
    assert offer_for(server, "a.ipynb")["variables"] == 1
    (session,) = server.api.call("GET", "api/sessions")
    for name in ("broken", "python3"):
        session = server.api.call(
            "PATCH", f"api/sessions/{session['id']}", {"kernel": {"name": name}}
        )
    kernel = server.api.start_kernel(path="a.ipynb")
    assert (kernel.id, kernel.restore()["restored"]) == (session["kernel"]["id"], ["x"])


def test_refused_snapshot_is_kept_and_its_fix_is_named(server, kernel, client):
    line = saved(client, "x = 'x' * 1000")["snapshot"]["id"].partition("-")[0]
    (file,) = server.home.glob(f"cache/*/{line}/*.snapshot")
    file.chmod(0o660)
    assert f"chmod go-w {file}" in kill_and_recover(kernel)["notice"]
    for number in range(3):
        client.run(f"y = {number}")
        kernel.save()
    file.chmod(0o600)
    assert kernel.restore()["restored"] == ["x"]
    check(client, "(len(x), y) == (1000, 2)")


def test_three_objects_whose_loading_aborts_cost_only_themselves(kernel, client):
    saved(
        client, loaded_by("os.abort()") + "a, b, c = bad_value(), bad_value(), bad_value(); x = 1"
    )
    assert list(lost(kill_and_recover(kernel)["variables"])) == ["a", "b", "c"]
    check(client, "x == 1")
    assert kernel.health()["offer"]["as_of"] == 1


def test_what_a_poorer_snapshot_lacks_is_offered(kernel, client):
    for cell in ("data = list(range(999))", "data = (x for x in data)", "n = 1", "n = 2"):
        client.run(cell)
        kernel.save()
    assert "holds `data`, and is on offer" in kill_and_recover(kernel)["notice"]
    assert kernel.restore()["restored"] == ["data"]
    check(client, "(data, n) == (list(range(999)), 2)")


def test_older_snapshot_is_not_kept_for_a_secret(kernel, client):
    for cell in ("password = 'hunter2'", "__no_snapshot__ = ['password']", "n = 1"):
        client.run(cell)
        kernel.save()
    assert [snapshot["as_of"] for snapshot in timeline(kernel)] == [3, 2]


def test_offer_follows_a_notebook_that_is_renamed_or_moved_and_not_its_old_name(serve):
    with serve() as first:
        for name in ("closed", "moved"):
            write_notebook(first.root / f"{name}.ipynb", f"{name}-1", f"{name}-2")
            saved(first.api.start_kernel(path=f"{name}.ipynb").connect(), f"{name} = 1")
        # With its tab closed, nothing tells the session.
        first.api.call("PATCH", "api/contents/closed.ipynb", {"path": "renamed.ipynb"})
    root = first.root
    (root / "sub").mkdir()
    os.rename(root / "moved.ipynb", root / "sub" / "there.ipynb")
    write_notebook(root / "closed.ipynb", "new", source="")
    write_notebook(root / "moved.ipynb")
    write_notebook(root / "copy.ipynb", "closed-1", "closed-2")
    server = serve()
    assert [offer_for(server, f"{n}.ipynb") for n in ("closed", "moved", "copy")] == [None] * 3
    for path, variable in (("renamed.ipynb", "closed"), ("sub/there.ipynb", "moved")):
        assert server.api.start_kernel(path=path).restore()["restored"] == [variable]


def test_deleting_a_notebook_that_has_a_moved_ones_name_costs_that_one_nothing(serve):
    with serve() as first:
        write_notebook(first.root / "Untitled.ipynb", "mine")
        saved(first.api.start_kernel(path="Untitled.ipynb").connect(), "x = 1")
    os.rename(first.root / "Untitled.ipynb", first.root / "analysis.ipynb")
    server = serve()
    path = server.api.call("POST", "api/contents", {"type": "notebook"})["path"]
    server.api.call("DELETE", f"api/contents/{path}")
    assert server.api.start_kernel(path="analysis.ipynb").restore()["restored"] == ["x"]


def test_last_cell_before_a_restart_does_not_wait_behind_a_slow_writer(kernel, client):
    slow = """import os, time
class Slow:
    def __reduce__(self):
        while "answer" not in globals(): pass
        return int, ()
slow = Slow(); time.sleep(1)"""
    client.run(slow)
    client.run("answer = 42")
    kernel.action("restart")
    assert (restart(kernel, "latest")["as_of"], client.run("answer").text) == (2, "42")


def test_nothing_is_evicted_for_data_that_has_grown_past_the_quota(serve):
    server = serve(settings={"snapshot_quota": "50M"})
    other, mine = (server.api.start_kernel(path=f"{n}.ipynb").connect() for n in ("other", "mine"))
    saved(other, "import os; theirs = os.urandom(16 * 2**20)")
    other.run("os._exit(0)")
    other.kernel.until(lambda health: health["offer"], phase="running")
    saved(mine, "import os, numpy; v = numpy.random.rand(24 * 2**17)")
    mine.run("v = numpy.concatenate([v, numpy.random.rand(30 * 2**17)])")
    assert [entry["name"] for entry in mine.kernel.save()["unprotected"]] == ["v"]
    assert "holds `v`, and is on offer" in kill_and_recover(mine.kernel)["notice"]
    assert "theirs" in other.kernel.restore()["restored"]
