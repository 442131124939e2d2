"""Reads what a page has shown. Needs Playwright."""

from playwright.sync_api import expect


def shown(tab, index):
    """The text of each output."""
    texts = (o.get("text") or o.get("ename") or o["data"]["text/plain"] for o in tab.outputs(index))
    return ["".join(text) for text in texts]


def more_lines_come(tab, index=0):
    script = "i => jupyterapp.shell.currentWidget.model.cells.get(i).outputs.get(0)?.toJSON().text"
    before = len(tab.page.evaluate(script, index) or "")
    tab.page.wait_for_function(f"i => (({script})(i)?.length ?? 0) > {before} + 20", arg=index)


def assert_each_line_came_once(tab, index=0):
    expect(tab.output(index)).to_contain_text("lines:")
    *lines, last = "".join(shown(tab, index)).splitlines()
    assert lines == list(map(str, range(int(last.removeprefix("lines: ")))))


def expect_status(tab, status):
    context = "jupyterapp.shell.currentWidget.sessionContext"
    tab.page.wait_for_function(f"status => {context}.kernelDisplayStatus === status", arg=status)
