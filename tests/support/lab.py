"""Drives JupyterLab and Notebook in a real browser. Needs Playwright."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from .client import Api, Kernel, eventually
from .faults import Unavailable

#: For a server that a browser is to use: nothing that would reach for the network.
LAB_CONFIG = """
for app in (c.LabApp, c.JupyterNotebookApp):
    app.expose_app_in_browser = True
c.LabApp.news_url = None
c.LabApp.check_for_updates_class = "jupyterlab.NeverCheckForUpdate"
c.LabApp.extension_manager = "readonly"
c.LanguageServerManager.autodetect = False
"""
#: The first is what Playwright itself uses without a screen. It draws no windows of its own.
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_SETTINGS = {"@jupyterlab/apputils-extension/notification": {"fetchNews": "false"}}


@contextlib.contextmanager
def open_browser() -> Iterator[Browser]:
    """The Chromium on PATH if there is one, else Playwright's own."""
    with sync_playwright() as playwright:
        found = next(filter(None, map(shutil.which, _BROWSERS)), None)
        if not found and not os.path.exists(playwright.chromium.executable_path):
            raise Unavailable("there is no Chromium")
        expect.set_options(timeout=30_000)
        with playwright.chromium.launch(executable_path=found, args=_QUIET) as browser:
            yield browser


def prepare_home(home: Path) -> None:
    for plugin, settings in _SETTINGS.items():
        file = home / "config" / "lab" / "user-settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    # No page shows a Plotly figure, and each would load its 4 MB of script.
    file = home / "config" / "labconfig" / "page_config.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"disabledExtensions": {"jupyterlab-plotly": True}}))


def write_notebook(
    file: Path, sources: Sequence[str], kernel: str = "python3", tags: Sequence[str] = ()
) -> None:
    """The cells' ids are c0, c1 and so on."""
    blank: dict[str, Any] = {"cell_type": "code", "execution_count": None, "outputs": []}
    metadata = {"tags": list(tags)} if tags else {}
    cells = [
        {**blank, "id": f"c{i}", "metadata": metadata, "source": s} for i, s in enumerate(sources)
    ]
    about = {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}}
    file.write_text(
        json.dumps({"cells": cells, "metadata": about, "nbformat": 4, "nbformat_minor": 5})
    )


class Tab:
    def __init__(self, page: Page, api: Api, path: str) -> None:
        """`api` reaches the server directly, whichever way the page does."""
        self.page, self.api, self.path = page, api, path
        self.errors: list[str] = []
        page.on("pageerror", lambda error: self.errors.append(f"{error} {error.stack}"))
        page.on(
            "console",
            lambda m: (
                self.errors.append(f"{m.text} {m.location['url']}") if m.type == "error" else None
            ),
        )
        self.banner = page.locator(".jp-KernelRecovery-banner:visible")
        self.status = page.locator(".jp-KernelRecovery-status")
        self.dialog = page.locator(".jp-Dialog")

    def open(self, url: str | None = None, route: str = "lab/tree") -> "Tab":
        self.page.goto(f"{url or self.api.url}{route}/{quote(self.path)}?token={self.api.token}")
        return self.connected()

    def connected(self) -> "Tab":
        self.page.wait_for_function(
            """() => {
              const context = window.jupyterapp?.shell.currentWidget?.sessionContext;
              return context?.isReady && context.session?.kernel?.connectionStatus === 'connected'
                && !document.querySelector('#jupyterlab-splash');
            }"""
        )
        return self

    def reload(self) -> "Tab":
        """Playwright says yes when Lab asks whether to leave unsaved changes."""
        self.page.reload()
        return self.connected()

    def save(self) -> None:
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def outputs(self, index: int) -> list[dict[str, Any]]:
        """As they would be saved."""
        script = "i => jupyterapp.shell.currentWidget.model.cells.get(i).toJSON().outputs"
        return list(self.page.evaluate(script, index))

    @property
    def kernel(self) -> Kernel:
        def find() -> Kernel | None:
            sessions = self.api.call("GET", "api/sessions")
            return next(
                (Kernel(self.api, s["kernel"]["id"]) for s in sessions if s["path"] == self.path),
                None,
            )

        return eventually(find, "the notebook's kernel")

    def command(self, name: str, /, **arguments: object) -> None:
        """Does not wait for the command to finish."""
        self.page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def cell(self, index: int) -> Locator:
        return self.page.locator(".jp-NotebookPanel:visible .jp-CodeCell").nth(index)

    def output(self, index: int) -> Locator:
        return self.cell(index).locator(".jp-OutputArea").first

    def prompt(self, index: int) -> Locator:
        return self.cell(index).locator(".jp-InputPrompt")

    def run(self, index: int) -> None:
        self.cell(index).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")

    def click(self, name: str) -> None:
        self.banner.get_by_role("button", name=name).click()

    def edit(self, index: int, source: str) -> None:
        self.cell(index).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)

    def plan(self) -> Locator:
        """Opens it, and returns its rows."""
        self.click("Continue…")
        expect(self.dialog.locator(".jp-KernelRecovery-plan")).to_be_visible()
        return self.dialog.locator(".jp-KernelRecovery-row")

    def answer(self, button: str) -> None:
        self.dialog.get_by_role("button", name=button).click()
        expect(self.dialog).to_have_count(0)

    def use_theme(self, name: str) -> None:
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def value(self, expression: str) -> str:
        """As the kernel has it, asked for by another client that leaves no trace."""
        with contextlib.closing(self.kernel.connect()) as client:
            answer = client.run("", silent=True, user_expressions={"it": expression})
        found = answer.replies[0]["user_expressions"]["it"]
        return str(found["data"]["text/plain"] if "data" in found else found["ename"])

    def marks(self) -> list[str | None]:
        cells = self.page.locator(".jp-NotebookPanel:visible .jp-CodeCell")
        return list(cells.evaluate_all("cells => cells.map(c => c.dataset.kernelRecovery ?? null)"))

    def shows(self, state: str) -> Locator:
        expect(self.banner).to_have_attribute("data-state", state)
        return self.banner
