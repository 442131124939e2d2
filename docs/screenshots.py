"""Makes the pictures in docs/images, from a real crash and a real hang."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.client import eventually
from tests.support.lab import LAB_CONFIG, Tab, open_browser, prepare_home, write_notebook
from tests.support.server import Server

IMAGES = Path(__file__).with_name("images")
CELLS = [
    "import ctypes, time\nimport numpy as np\n\nreadings = np.ones(30_000_000); time.sleep(3)",
    "batches = (part.sum() for part in np.split(readings, 10)); time.sleep(3)",
    "def load():\n    return ctypes.c_int.from_address(0).value\n\nload()",
    "next(batches)",
]
STUCK = "def solve(n): return sum(range(n))\nsolve(10**13)"

with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
    prepare_home(Path(folder))
    with Server(
        Path(folder), "--KernelRecovery.memory_limit=1G", app="jupyterlab", config=LAB_CONFIG
    ) as server:
        write_notebook(server.root / "sales.ipynb", CELLS)
        tab = Tab(
            browser.new_page(viewport={"width": 1200, "height": 800}), server.api, "sales.ipynb"
        ).open()
        tab.command("application:toggle-left-area")
        tab.command("notebook:run-all-cells")
        tab.shows("recovered")
        expect(tab.status).to_contain_text("Live")
        tab.page.screenshot(path=IMAGES / "recovered.png")
        tab.click("Details")
        tab.dialog.locator(".jp-Dialog-content").screenshot(path=IMAGES / "details.png")
        tab.answer("Close")
        tab.plan()
        tab.dialog.locator(".jp-Dialog-content").screenshot(path=IMAGES / "plan.png")
        tab.answer("Run ticked cells")
        expect(tab.status).to_contain_text("Saved [5]")
        tab.status.click()
        panel = tab.page.locator(".jp-KernelRecovery-protection section")
        expect(panel).to_contain_text("readings")
        panel.screenshot(path=IMAGES / "protection.png")
        tab.page.keyboard.press("Escape")
        tab.edit(3, STUCK)
        tab.run(3)
        eventually(lambda: "solve" in str(tab.kernel.stack()["frames"]), "the hang")
        tab.command("kernelmenu:interrupt")
        expect(tab.banner.locator("pre")).to_be_visible()
        tab.shows("trouble").screenshot(path=IMAGES / "trouble.png")
