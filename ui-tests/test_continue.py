"""Continue…: what it shows, and the values that it leaves in the kernel."""

import re

import pytest
from playwright.sync_api import expect
from scenes import FOREVER, kill

MAKES_BOTH = "import socket\nconn = socket.socket()\nrows = [1, 2, 3]"


def run_all(tab, last):
    """Until a snapshot has the cell with that count."""
    tab.command("notebook:run-all-cells")
    tab.kernel.until(lambda health: health["snapshot"] and health["snapshot"]["as_of"] == last)


def after_a_kill(open_notebook, *cells):
    run_all(tab := open_notebook(*cells), len(cells))
    kill(tab.kernel)
    tab.shows("recovered")
    return tab


def ticks(rows):
    return [box.is_checked() for box in rows.get_by_role("checkbox").all()]


def finish(tab):
    tab.answer("Run ticked cells")
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert set(tab.marks()) == {None}


def test_remake_leaves_what_was_restored_and_a_double_click_opens_it_once(open_notebook, inspect):
    tab = after_a_kill(open_notebook, MAKES_BOTH, "rows.append(4); same = rows")
    expect(tab.banner).to_contain_text("Lost: conn.")
    expect(tab.banner).to_have_attribute("data-tone", "warning")
    assert tab.marks() == ["stale", None]
    inspect(tab, "lost")
    tab.banner.get_by_role("button", name="Continue…").dblclick(delay=120)
    expect(tab.dialog.locator("pre")).to_have_text([MAKES_BOTH])
    assert tab.value("conn") == "NameError"
    finish(tab)
    assert tab.value("rows, same is rows, conn.fileno() > 0") == "([1, 2, 3, 4], True, True)"
    expect(tab.banner).to_contain_text("Nothing is missing now")
    expect(tab.dialog).to_have_count(0)
    inspect(tab, "mended")


def test_cell_that_inserts_or_trains_warns_and_can_be_left_out(open_notebook, inspect, tmp_path):
    tab = after_a_kill(
        open_notebook,
        f"import socket, sqlite3\ndb = sqlite3.connect({str(tmp_path / 'db')!r})\n"
        "db.execute('create table t (x)')\n"
        "class Model:\n    steps = 0\n    def fit(self): self.steps += 1\nmodel = Model()",
        "conn = socket.socket()\ndb.execute('insert into t values (1)'); db.commit()",
        "model.fit()\nbatches = (x for x in range(9))",
        "ports = (conn.getsockname() for _ in range(3))",
    )
    rows = tab.plan()
    expect(rows).to_have_count(3)
    expect(rows).to_contain_text(["write outside the kernel", "train a model", "ports"])
    rows.get_by_role("checkbox").first.uncheck()
    expect(rows.nth(2)).to_contain_text("It needs row 1, which is not ticked.")
    expect(tab.dialog).not_to_contain_text("`")
    inspect(tab, "plan")
    rows.get_by_role("checkbox").last.uncheck()
    tab.answer("Run ticked cells")
    expect(tab.shows("recovered")).to_contain_text("2 cells are still to run")
    found = tab.value("db.execute('select count(*) from t').fetchone(), model.steps, next(batches)")
    assert (found, tab.marks()) == ("((1,), 1, 0)", [None, "stale", None, "stale"])


def test_cells_run_as_they_ran_though_edited_moved_or_deleted(open_notebook):
    cells = ("g = (x * 2 for x in range(9))", "first = next(g)", "h = (x + 1 for x in g)")
    tab = after_a_kill(open_notebook, *cells)
    tab.edit(0, "draft = 1; g = None")
    tab.page.evaluate(
        """() => {
          const cells = jupyterapp.shell.currentWidget.model.sharedModel;
          cells.deleteCell(1);
          cells.moveCell(1, 0);
        }"""
    )
    rows = tab.plan()
    expect(rows.locator("pre")).to_have_text(list(cells))
    expect(rows).to_contain_text(["has changed since", "no longer in the notebook", "makes h"])
    finish(tab)
    assert (tab.value("first, next(h)"), tab.value("draft")) == ("(0, 3)", "NameError")


@pytest.mark.parametrize("is_fixed", [True, False])
def test_run_all_goes_on_from_the_cell_that_died_only_once_it_is_fixed(
    open_notebook, inspect, is_fixed
):
    cells = ["total = 0", *(f"total += {n}" for n in range(1, 9)), "answer = total * 2"]
    tab = open_notebook(*cells[:6], "import os; os.abort()", *cells[7:])
    tab.command("notebook:run-all-cells")
    tab.shows("recovered")
    if is_fixed:
        tab.edit(6, cells[6])
    rows = tab.plan()
    expect(rows.nth(-4)).to_contain_text("The kernel died in this cell.")
    assert ticks(rows)[-4:] == [is_fixed, True, True, True]
    if is_fixed:
        finish(tab)
        assert tab.value("answer") == "72"
    else:
        tab.answer("Run ticked cells")
        expect(tab.shows("recovered")).to_contain_text("1 cell is still to run")
        expect(tab.banner).to_have_attribute("data-tone", "warning")
        tab.plan()
        expect(tab.dialog.get_by_role("button", name="Run ticked cells")).to_be_disabled()
        inspect(tab, "nothing ticked")
        tab.answer("Forget these cells")
        expect(tab.cell(6)).not_to_have_attribute("data-kernel-recovery", "died")
        assert tab.value("answer") == "60"


def test_keyboard_reaches_the_rows_and_a_reload_runs_no_cell_twice(lab, open_tab):
    slow = "print('begun', flush=True)\nwhile not os.path.exists(go): time.sleep(0.01)\ndone += [1]"
    start = "import os, time; done, go = [], f'go{os.getpid()}'"
    tab = open_tab(lab, start, "os.abort()", slow, "done += [2]")
    tab.command("notebook:run-all-cells")
    tab.shows("recovered")
    tab.edit(1, "pass")
    rows = tab.plan()
    expect(tab.dialog.get_by_role("button", name="Run ticked cells")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        tab.page.keyboard.press(key)
    assert ticks(rows) == [False, True, True]
    tab.answer("Run ticked cells")
    expect(tab.output(2)).to_contain_text("begun")
    tab.page.wait_for_function("document.activeElement.closest('.jp-Notebook')")
    tab.page.on("dialog", lambda question: question.accept())
    tab.page.reload()
    expect(tab.shows("recovered")).to_contain_text("3 cells are still to run")
    expect(tab.plan().locator("pre")).to_have_text(["os.abort()", "done += [2]"])
    expect(tab.dialog).to_contain_text("running or queued are left out")
    tab.answer("Run ticked cells")
    (lab.root / f"go{tab.kernel.incident()['pid']}").touch()
    expect(tab.shows("recovered")).to_contain_text("1 cell is still to run")
    assert tab.value("done") == "[1, 2]"


def test_it_stops_at_an_error_and_is_taken_up_in_another_browser(lab, open_tab, inspect):
    cells = ("done = []", f"print('begun', flush=True); {FOREVER}", "done.append(1)")
    tab = open_tab(lab, *cells, "done.append(missing)", "done.append(3)")
    other = open_tab(lab)
    run_all(tab, 1)
    expect(tab.output(1)).to_contain_text("begun")
    kill(tab.kernel)
    tab.shows("recovered")
    tab.edit(1, "done.append(int(input()))")
    tab.plan()
    tab.answer("Run ticked cells")
    expect(tab.shows("continuing")).to_contain_text("Running cell 1 of 4")
    inspect(tab, "continuing")
    tab.page.locator(".jp-Stdin-input").fill("0")
    tab.page.keyboard.press("Enter")
    expect(tab.output(3)).to_contain_text("NameError")
    for each in (tab, other):
        expect(each.shows("recovered")).to_contain_text("2 cells are still to run")
        assert each.marks() == [None, None, None, "not-run", "not-run"]
    assert tab.value("done") == "[0, 1]"
    other.edit(3, "done.append(2)")
    other.plan()
    finish(other)
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert (tab.value("done"), set(tab.marks())) == ("[0, 1, 2, 3]", {None})


def test_cell_of_a_dead_slider_is_marked_and_remade(open_notebook):
    define = "from ipywidgets import interact\nseen = []\ndef show(x=1): seen.append(x)"
    tab = after_a_kill(open_notebook, define, "interact(show);")
    assert tab.marks() == [None, "stale"]
    expect(tab.plan()).to_contain_text(["widgets are no longer connected"])
    finish(tab)
    tab.output(1).get_by_role("slider").press("ArrowRight")
    expect(tab.output(1).locator(".widget-readout")).to_have_text("2")
    assert tab.value("seen[-1]") == "2"


def test_a_repair_by_hand_turns_it_green_and_dismissal_returns_the_focus(open_notebook):
    tab = after_a_kill(open_notebook, "g = (x for x in range(3))", "y = 1")
    tab.run(0)
    expect(tab.banner).to_have_attribute("data-tone", "success")
    expect(tab.banner).not_to_contain_text(re.compile("Lost|Continue"))
    tab.banner.get_by_role("button", name="Dismiss").press("Enter")
    expect(tab.banner).to_have_count(0)
    tab.page.wait_for_function("document.activeElement.closest('.jp-Notebook')")
    assert tab.value("next(g), y") == "(0, 1)"
