"""Notebooks that live on the server: shared between pages, and run by the server itself."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support.client import eventually
from tests.support.installs import install_beside

pytestmark = pytest.mark.timeout(300)
#: nbmodel fails the requests that wait behind any error. The other's WebSocket has no client of ours.
EXPECTED = re.compile(r"500 .?Internal Server Error|404 .*/clients/")


def test_with_jupyter_collaboration(own_lab, open_tab, tmp_path):
    server = own_lab(env=install_beside(tmp_path / "beside", "jupyter-collaboration"))
    assert "jupyter_server_ydoc | extension was successfully loaded" in server.log
    tab = open_tab(server, "import time; time.sleep(1); x = 41", "import os; os.abort()", "x + 1")
    tab.command("notebook:run-all-cells")
    tab.shows("recovered")
    expect(tab.output(1)).to_contain_text("KernelDied")
    tab.plan()
    tab.answer("Run ticked cells")
    expect(tab.output(2)).to_contain_text("42")


@pytest.mark.parametrize(
    "packages",
    [("jupyter-server-nbmodel", "jupyter-collaboration"), ("jupyter-server-documents",)],
    ids=["nbmodel", "documents"],
)
def test_with_execution_on_the_server(own_lab, open_tab, tmp_path, packages):
    server = own_lab(env=install_beside(tmp_path / "beside", *packages), faulty=True)
    features = server.api.call("GET", f"{RECOVERY}/status")["features"]
    assert {each["name"] for each in features if not each["works"]} <= {"guard"}
    tab = open_tab(server, "x, g = 41, (i for i in [1])", "import os; os.abort()", "x + next(g)")
    tab.run(0)
    expect(tab.prompt(0)).to_have_text("[1]:")
    tab.kernel.save()
    tab.run(1)
    tab.shows("recovered")
    expect(tab.output(1)).to_contain_text("KernelDied")
    # A page's own requests have no underscore in their ids.
    cell = tab.kernel.incident()["cells"]["running"]
    assert (cell["cell_id"], "_" in cell["msg_id"]) == ("c1", True)
    eventually(lambda: tab.marks() == ["stale", "died", None], "the marks")
    tab.plan()
    tab.answer("Run ticked cells")
    eventually(lambda: tab.marks() == [None, "died", None], "the remake")
    tab.run(2)
    expect(tab.output(2)).to_contain_text("42")

    def saved():
        """None while the file is being written."""
        with contextlib.suppress(ValueError):
            cells = json.loads((server.root / tab.path).read_text())["cells"]
            shown = [out.get("ename") or out.get("data") for c in cells for out in c["outputs"]]
            return shown if {"text/plain": ["42"]} in shown else None

    assert eventually(saved, "the notebook to be saved").count("KernelDied") == 1
    assert "jupyter_kernel_recovery failed while" not in server.log
    tab.errors[:] = [error for error in tab.errors if not EXPECTED.search(error)]
