"""A page that opens takes up the cells that run, wait, or finished while none was open."""

import json

import pytest
from playwright.sync_api import expect
from scenes import FOREVER, kill

from tests.support.client import eventually
from tests.support.pacing import Pace
from tests.support.shown import (
    assert_each_line_came_once,
    expect_status,
    more_lines_come,
    shown,
)

ALL_KINDS = """from IPython.display import HTML, clear_output
print('gone'); clear_output(wait=True)
handle = display('first', display_id=True)
display(HTML('<b id="rich">bold</b>'))
print('10%', end='', flush=True)
{}
for n in range(11, 51): print(f'\\r{{n}}%', end='', flush=True)
handle.update('second')
print('\\r', end='', flush=True)
{}
print('99'); handle.update('third')
6 * 7"""


@pytest.fixture
def pace(lab):
    return Pace(lab.root)


def kept(tab):
    return tab.kernel.route("GET", "cells")["cells"]


def until_over(tab):
    eventually(lambda: all(cell["status"] for cell in kept(tab)), "the cells")


def close(tab):
    """Its tab in Lab. Nothing is saved."""
    tab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")


def reopen(tab):
    tab.command("docmanager:open", path=tab.path)
    return tab.connected()


def answer(tab, index, text):
    box = tab.cell(index).locator(
        ".jp-OutputArea-stdin-item:not(.jp-OutputArea-stdin-hiding) input"
    )
    box.fill(text)
    box.press("Enter")


@pytest.mark.parametrize("route", [None, "notebooks"], ids=["lab", "notebook 7"])
def test_reload_with_one_cell_running_and_one_queued(lab, own_lab, open_tab, route):
    server = own_lab(app="notebook") if route else lab
    pace = Pace(server.root)
    tab = open_tab(server, pace.numbered(until=1), "n > 0", route=route, offline=True)
    tab.command("notebook:run-all-cells")
    more_lines_come(tab)
    tab.save()
    tab.reload()
    expect(tab.prompt(0)).to_have_text("[*]:")
    expect(tab.prompt(1)).to_have_text("[*]:")
    expect_status(tab, "busy")
    more_lines_come(tab)
    pace.go(1)
    expect(tab.prompt(1)).to_have_text("[2]:")
    assert_each_line_came_once(tab)
    expect_status(tab, "idle")
    expect(tab.banner).to_have_count(0)

    tab.save()
    eventually(lambda: kept(tab) == [], "the server to drop what is saved")
    first, second = json.loads((server.root / tab.path).read_text())["cells"]
    assert "".join(first["outputs"][0]["text"]) == shown(tab, 0)[0]
    assert (second["execution_count"], second["outputs"][0]["data"]) == (
        2,
        {"text/plain": ["True"]},
    )


def test_every_kind_of_output_is_as_if_the_page_had_stayed(open_notebook, pace):
    tab = open_notebook(ALL_KINDS.format(pace.wait(1), pace.wait(2)), "len?", "1 / 0", "3")
    tab.command("notebook:run-all-cells")
    expect(tab.output(0)).to_contain_text("10%")
    tab.save()
    close(tab)
    pace.go(1)
    eventually(lambda: "second" in str(kept(tab)[0]["outputs"]), "the update")
    reopen(tab)
    expect(tab.output(0)).to_contain_text("50%")
    expect(tab.output(0).locator("b#rich")).to_be_visible()
    pace.go(2)
    expect(tab.prompt(3)).to_have_text("[ ]:")
    html = "<IPython.core.display.HTML object>"
    watched = [tab.outputs(index) for index in range(4)]
    assert shown(tab, 0) == ["'third'", html, "99%\n", "42"]
    assert "Return the number of items" in shown(tab, 1)[0]
    assert shown(tab, 2) == ["ZeroDivisionError"]

    close(tab)
    reopen(tab)
    expect(tab.prompt(2)).to_have_text("[3]:")
    assert [tab.outputs(index) for index in range(4)] == watched


def test_saved_cell_is_still_updated_by_a_later_one_and_an_unsaved_by_its_thread(
    open_notebook, pace
):
    late = f"import asyncio, os\nasync def late():\n    while not os.path.exists({pace.file(1)!r}):"
    late += " await asyncio.sleep(0.01)\n    print('late')\ntask = asyncio.create_task(late())"
    tab = open_notebook("h = display('old', display_id=True)", "h.update('new')", late)
    tab.run(0)
    expect(tab.prompt(0)).to_have_text("[1]:")
    eventually(lambda: tab.save() or kept(tab) == [], "the save")
    tab.run(2)
    expect(tab.prompt(2)).to_have_text("[2]:")
    close(tab)
    expect(reopen(tab).prompt(2)).to_have_text("[2]:")
    pace.go(1)
    expect(tab.output(2)).to_contain_text("late")
    tab.run(1)
    eventually(lambda: shown(tab, 0) == ["'new'"], "the update")


def test_what_a_widget_had_no_page_to_capture_is_said_to_be_missing(open_notebook, pace):
    code = f"""import ipywidgets
display(out := ipywidgets.Output())
with out:
    print('seen', flush=True)
    {pace.wait(1)}
    print('unseen', flush=True)
    {pace.wait(2)}
    print('seen again', flush=True)
print('outside')"""
    tab = open_notebook(code)
    tab.run(0)
    expect(tab.output(0).locator(".widget-output")).to_contain_text("seen")
    close(tab)
    eventually(lambda: not tab.api.call("GET", f"api/kernels/{tab.kernel.id}")["connections"], "it")
    pace.go(1)
    eventually(lambda: "is missing" in str(kept(tab)), "the note")
    expect(reopen(tab).output(0)).to_contain_text("is missing")
    pace.go(2)
    expect(tab.output(0).locator(".widget-output")).to_have_text("seen")
    note = "[Output that went to a widget while no page was open is missing.]"
    assert shown(tab, 0) == ["Output()", note, "seen again\noutside\n"]


def test_reload_from_disk_and_a_move_keep_the_running_cells(open_notebook, pace):
    tab = open_notebook(pace.numbered(until=1), "n > 0")
    tab.command("notebook:run-all-cells")
    more_lines_come(tab)
    tab.page.evaluate("jupyterapp.shell.currentWidget.context.revert()")
    expect(tab.prompt(1)).to_have_text("[*]:")
    more_lines_come(tab)
    tab.page.evaluate("jupyterapp.shell.currentWidget.content.moveCell(0, 1)")
    more_lines_come(tab, 1)
    pace.go(1)
    expect(tab.prompt(0)).to_have_text("[2]:")
    expect(tab.prompt(1)).to_have_text("[1]:")
    assert_each_line_came_once(tab, 1)


def test_output_that_the_file_got_later_is_not_replaced(lab, open_notebook):
    tab = open_notebook("'run here'")
    tab.run(0)
    expect(tab.prompt(0)).to_have_text("[1]:")
    eventually(lambda: kept(tab)[0]["state"] == "finished", "the cell")
    close(tab)
    file = json.loads((lab.root / tab.path).read_text())
    later = {"output_type": "stream", "name": "stdout", "text": "run elsewhere"}
    file["cells"][0].update(execution_count=1, outputs=[later])
    (lab.root / tab.path).write_text(json.dumps(file))
    expect(reopen(tab).shows("strays")).to_contain_text("The file was changed after a cell")
    tab.click("Add the code and its output")
    expect(tab.prompt(1)).to_have_text("[1]:")
    assert [shown(tab, 0), shown(tab, 1)] == [["run elsewhere"], ["'run here'"]]


def test_two_browsers_share_the_output_the_prompts_and_stop(lab, open_notebook, open_tab, pace):
    first = open_notebook(
        pace.numbered(until=1), "a = input('a?')\nb = input('b?')\ninput('c?')", "a, b"
    )
    first.run(0)
    # A click could not catch it, since the output above keeps pushing it down.
    first.command("notebook:move-cursor-down")
    first.command("notebook:run-cell")
    more_lines_come(first)
    second = open_tab(lab, path=first.path)
    more_lines_come(second)
    pace.go(1)
    for tab in (first, second):
        assert_each_line_came_once(tab)
    for tab, other, name, text in ((second, first, "a?", "1"), (first, second, "b?", "2")):
        expect(tab.output(1).locator(".jp-Stdin").last).to_contain_text(name)
        answer(tab, 1, text)
        expect(other.output(1)).to_contain_text(f"{name} {text}")
    expect(first.output(1).locator(".jp-Stdin")).to_have_text(["c?"])
    second.command("notebook:interrupt-kernel")
    for tab in (first, second):
        expect(tab.prompt(1)).to_have_text("[2]:")
        expect(tab.output(1).locator("input")).to_have_count(0)
        assert shown(tab, 1) == ["a? 1\nb? 2\n", "KeyboardInterrupt"]
    first.run(2)
    expect(first.output(2)).to_contain_text("('1', '2')")


def test_prompt_is_asked_again_and_a_death_nobody_saw_is_at_its_cell(open_notebook):
    tab = open_notebook(f"print(input('name?'), flush=True)\n{FOREVER}", "1")
    tab.command("notebook:run-all-cells")
    expect(tab.output(0)).to_contain_text("name?")
    close(tab)
    answer(reopen(tab), 0, "Ada")
    eventually(lambda: shown(tab, 0) == ["name? Ada\n", "Ada\n"], "the answer")
    close(tab)
    kill(tab.kernel)
    tab.kernel.incident()
    reopen(tab)
    expect(tab.output(0)).to_contain_text("KernelDied")
    expect(tab.prompt(0)).to_have_text("[1]:")
    assert shown(tab, 0) == ["name? Ada\n", "Ada\n", "KernelDied"]
    eventually(lambda: tab.marks() == ["died", "not-run"], "the marks")
    expect_status(tab, "idle")


def test_output_never_goes_under_other_code(open_notebook, pace, inspect):
    tab = open_notebook("'in the file'", "'deleted'")
    tab.run(1)
    expect(tab.prompt(1)).to_have_text("[1]:")
    tab.edit(0, f"print('<i>edited</i>')\n{pace.wait(1)}\n'done'")
    tab.run(0)
    expect(tab.output(0)).to_contain_text("edited")
    with_console = {"kernelPreference": {"id": tab.kernel.id}, "activate": False}
    tab.page.evaluate(
        """async options => {
          const panel = await jupyterapp.commands.execute('console:create', options);
          await panel.sessionContext.ready;
          void panel.console.inject('"of a console"').catch(() => undefined);
        }""",
        with_console,
    )
    tab.command("docmanager:open", path=tab.path)
    close(tab.connected())
    file = tab.api.call("GET", f"api/contents/{tab.path}")
    del file["content"]["cells"][1]
    tab.api.call("PUT", f"api/contents/{tab.path}", file)

    expect(reopen(tab).shows("strays")).to_contain_text("2 cells that were run")
    expect(tab.banner).to_contain_text("print('<i>edited</i>') has not finished")
    assert (tab.marks(), tab.outputs(0)) == (["edited"], [])
    expect(tab.prompt(0)).to_have_text("[ ]:")
    inspect(tab, "strays")
    tab.click("Add the code and its output")
    expect(tab.prompt(1)).to_have_text("[*]:")
    pace.go(1)
    expect(tab.prompt(1)).to_have_text("[2]:")
    assert [shown(tab, i) for i in range(3)] == [[], ["<i>edited</i>\n", "'done'"], ["'deleted'"]]
    assert tab.marks() == [None] * 3
    expect(tab.banner).to_have_count(0)


def test_notebook_without_cell_ids_is_matched_by_its_code(lab, open_notebook):
    tab = open_notebook("x = 1", "x", "x = 2", "x")
    close(tab)
    old = json.loads((lab.root / tab.path).read_text())
    old["cells"] = [{k: v for k, v in cell.items() if k != "id"} for cell in old["cells"]]
    (lab.root / tab.path).write_text(json.dumps({**old, "nbformat_minor": 4}))
    reopen(tab).command("notebook:run-all-cells")
    expect(tab.prompt(3)).to_have_text("[4]:")
    close(tab)
    expect(reopen(tab).prompt(3)).to_have_text("[4]:")
    assert [shown(tab, index) for index in range(4)] == [[], ["1"], [], ["2"]]


def test_what_the_server_could_not_keep_comes_from_the_file(open_notebook, pace):
    show = "for n in range({}): display({{'a/b': 'x' * 2**20, 'text/plain': str(n)}}, raw=True)"
    tab = open_notebook("\n".join([show.format("7"), pace.wait(1), show.format("7, 24")]))
    tab.run(0)
    expect(tab.output(0)).to_contain_text("6")
    with tab.page.expect_response(lambda response: response.request.method == "PATCH"):
        tab.save()
    close(tab)
    pace.go(1)
    until_over(tab)
    expect(reopen(tab).prompt(0)).to_have_text("[1]:")
    note = "[5 lines or displays of output are missing: the server could not keep them.]"
    assert shown(tab, 0) == [*map(str, range(7)), note, *map(str, range(12, 24))]


def test_cell_that_a_restart_cut_short_does_not_come_back_once_it_is_cleared(open_notebook):
    tab = open_notebook(f"print('begun', flush=True)\n{FOREVER}", "1")
    expect_status(tab, "idle")
    tab.command("notebook:run-all-cells")
    expect(tab.output(0)).to_contain_text("begun")
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    until_over(tab)
    tab.command("notebook:clear-all-cell-outputs")
    tab.save()
    eventually(lambda: kept(tab) == [], "the server to drop them")


def test_it_stands_down_for_server_side_execution(own_lab, open_tab):
    server = own_lab(
        config="c.ServerApp.tornado_settings = {'page_config_data': {'serverSideExecution': True}}"
    )
    tab = open_tab(server, "1")
    expect_status(tab, "idle")
    tab.run(0)
    expect(tab.prompt(0)).to_have_text("[1]:")
    assert kept(tab) == []
