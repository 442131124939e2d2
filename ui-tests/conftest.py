"""A real browser, and real JupyterLab servers for it."""

import os
import re
from pathlib import Path

import pytest
from scenes import OWN_PORTS, check_log

from tests.support.faults import Unavailable
from tests.support.lab import LAB_CONFIG, Tab, open_browser, prepare_home, write_notebook
from tests.support.server import Server

ROOT = Path(__file__).parents[1]
AXE = ROOT / "labextension" / "node_modules" / "axe-core" / "axe.min.js"
SIZE = {"width": 1100, "height": 720}
OURS = ", ".join(
    f".jp-KernelRecovery{part}"
    for part in ("", "-status", "-details", "-plan", "-question", "-panel")
)
#: What is reported without our extension too: Lab and its debugger when news of a restart crosses
#: a request of their own, ipywidgets when a kernel has two clients, Notebook's shortcuts, and
#: Notebook 7.2 on a notebook that has no checkpoint, or Lab 4.2 on one that is closed at once.
NOT_OURS = re.compile(
    "Canceled future for (debug|kernel_info)_request|Comm not found for comm id"
    "|reading '(schema|last_modified)'|computing the ReactiveToolbar"
)
#: What a browser and JupyterLab itself report while the network is away.
OFFLINE = re.compile(
    "net::ERR_|WebSocket connection|Failed to fetch|status of (404|424|503)|Kernel connection disconnected|Canceled future"
)


@pytest.fixture
def jp_asyncio_loop():
    """In place of pytest-jupyter's, which would close Playwright's event loop."""


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running in this thread."""
    try:
        with open_browser() as browser:
            yield browser
    except Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory, template):
    home = tmp_path_factory.mktemp("lab")
    prepare_home(home)
    options = {"config": OWN_PORTS + LAB_CONFIG, "base_url": "/some/prefix/"}
    with Server(home, app="jupyterlab", template=template, **options) as server:
        yield server
    check_log(server.log)


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    for kernel in shared_lab.api.call("GET", "api/kernels"):
        shared_lab.api.call("DELETE", f"api/kernels/{kernel['id']}")


@pytest.fixture
def own_lab(serve, tmp_path):
    prepare_home(tmp_path)
    return lambda *flags, app="jupyterlab", config="", **options: serve(
        *flags, app=app, config=LAB_CONFIG + config, **options
    )


@pytest.fixture
def open_tab(browser, request, tmp_path):
    """Opens a notebook with the given cells. The test fails on any error in the console."""
    tabs = []

    def open_tab(
        server,
        *cells,
        path=None,
        url=None,
        route=None,
        offline=False,
        beside=None,
        script="",
        **options,
    ):
        path = path or f"{tmp_path.name}.ipynb"
        if cells:
            write_notebook(server.root / path, cells, **options)
        page = (beside.page.context if beside else browser.new_context(viewport=SIZE)).new_page()
        page.add_init_script(script)
        tabs.append((Tab(page, server.api, path), offline))
        return tabs[-1][0].open(url, route or f"lab/workspaces/w{len(tabs)}{tmp_path.name}/tree")

    yield open_tab
    errors = [e for tab, offline in tabs for e in tab.errors if not (offline and OFFLINE.search(e))]
    for tab, _ in tabs:
        tab.page.context.close()
    assert_none_are_ours(errors)


def assert_none_are_ours(errors):
    assert [error for error in errors if not NOT_OURS.search(error)] == [], "\n".join(errors)


@pytest.fixture(scope="module")
def shared_tab(browser, shared_lab):
    with browser.new_context(viewport=SIZE) as context:
        tab = Tab(context.new_page(), shared_lab.api, "")
        tab.page.goto(f"{tab.api.url}lab/workspaces/shared?token={tab.api.token}")
        tab.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget && !document.querySelector('#jupyterlab-splash')"
        )
        yield tab


@pytest.fixture
def open_notebook(lab, shared_tab, tmp_path):
    """As `open_tab`, in a page that tests share, since loading Lab is most of a test's cost.

    For a test that changes nothing in the page but its own notebook.
    """

    def open_notebook(*cells, **options):
        shared_tab.path = f"{tmp_path.name}.ipynb"
        write_notebook(lab.root / shared_tab.path, cells, **options)
        shared_tab.page.evaluate(
            """async path => {
              await jupyterapp.serviceManager.kernelspecs.refreshSpecs();
              await jupyterapp.commands.execute('docmanager:open', {path});
            }""",
            shared_tab.path,
        )
        return shared_tab.connected()

    yield open_notebook
    errors = shared_tab.errors[:]
    shared_tab.page.evaluate(
        """async () => {
          for (const widget of [...jupyterapp.shell.widgets('main')].filter(w => w.sessionContext)) {
            await widget.sessionContext.shutdown();
            widget.dispose();
          }
        }"""
    )
    shared_tab.errors.clear()
    assert_none_are_ours(errors)


@pytest.fixture
def inspect():
    """Checks our parts with axe-core, and leaves a screenshot in ui-tests/screenshots.

    With EVERY_LOOK set, it does so in the dark theme and at 400 px too.
    """

    def inspect(tab, name, every_look=os.environ.get("EVERY_LOOK")):  # noqa: B008
        look(tab, name)
        if every_look:
            tab.use_theme("Dark")
            look(tab, f"{name} dark")
            tab.page.evaluate("jupyterapp.shell.collapseLeft()")
            tab.page.set_viewport_size({**SIZE, "width": 400})
            look(tab, f"{name} dark narrow")
            tab.use_theme("Light")
            look(tab, f"{name} narrow")
            tab.page.set_viewport_size(SIZE)

    def look(tab, name):
        tab.page.screenshot(path=ROOT / "ui-tests" / "screenshots" / f"{name}.png")
        tab.page.evaluate(AXE.read_text())
        found = tab.page.evaluate(
            "selector => axe.run([...document.querySelectorAll(selector)])", OURS
        )
        assert [(v["id"], v["nodes"][0]["failureSummary"]) for v in found["violations"]] == []

    return inspect
