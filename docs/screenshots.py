"""Makes the pictures in docs/images, from a real crash."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.lab import LAB_CONFIG, Tab, open_browser, prepare_home, write_notebook
from tests.support.server import Server

IMAGES = Path(__file__).with_name("images")
CELLS = [
    "import ctypes, time\nimport numpy as np\n\nreadings = np.ones(30_000_000); time.sleep(3)",
    'log = open("sales.log", "w"); time.sleep(3)',
    "def load():\n    return ctypes.c_int.from_address(0).value\n\nload()",
    "readings.mean()",
]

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
