"""Cells that go on when a test lets them, and a reading of what they have shown."""

import uuid

from playwright.sync_api import expect


class Pace:
    def __init__(self, folder):
        self._folder, self._name = folder, uuid.uuid4().hex

    def wait(self, step):
        """A line of code that waits for that step."""
        file = f"{self._name}-{step}"
        return f"while not __import__('os').path.exists({file!r}): __import__('time').sleep(0.01)"

    def numbered(self, until):
        """Code that prints numbered lines up to that step, and then how many they were."""
        return (
            f"import os, time\nn = 0\nwhile not os.path.exists('{self._name}-{until}'):\n"
            "    print(n, flush=True); n += 1; time.sleep(0.02)\nprint('lines:', n)"
        )

    def go(self, step):
        (self._folder / f"{self._name}-{step}").touch()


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
