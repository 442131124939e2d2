"""Before any death: the panel, the memory warning, restarts, a failed start and a cull."""

import re

from playwright.sync_api import expect
from scenes import IPYKERNEL, kill

from tests.support.server import add_kernelspec


def run(tab, index):
    tab.run(index)
    expect(tab.prompt(index)).to_have_text(re.compile(r"\[\d+\]"))


def from_kernel_menu(tab, label):
    tab.page.locator(".lm-MenuBar-item", has_text="Kernel").click()
    tab.page.get_by_role("menuitem", name=label).click()


def test_panel_shows_what_is_at_stake_saves_and_restores(lab, open_tab, inspect):
    first = "big = bytes(30 * 2**20); g = (x for x in 'ab'); n = 1"
    tab = open_tab(lab, first, "bigger = bytes(40 * 2**20); n = 2")
    run(tab, 0)
    tab.status.get_by_role("button").click()
    panel = tab.page.locator(".jp-KernelRecovery-protection")
    largest = panel.locator("[data-list=largest] li")
    expect(largest.first).to_have_text("big 30 MiB")
    expect(panel.locator("[data-list=unprotected] li")).to_contain_text(
        [re.compile("^g .*generator")]
    )
    # Not after the next cell: two are kept, and that cell's own might be the second.
    panel.get_by_role("button", name="Save now").click()
    expect(panel.get_by_role("status")).to_have_text("Saved.")
    run(tab, 1)
    expect(largest.first).to_have_text("bigger 40 MiB")
    timeline = panel.locator("[data-list=timeline] li")
    expect(timeline).to_contain_text(["After cell [2]", "After cell [1]"])
    inspect(tab, "protection")
    timeline.last.get_by_role("button").click()
    expect(tab.dialog).to_contain_text("as of cell [1]")
    tab.answer("Restart")
    expect(tab.shows("recovered")).to_contain_text("as of cell [1]")
    assert (tab.value("n, len(big)"), tab.value("bigger")) == (f"(1, {30 * 2**20})", "NameError")
    expect(largest.first).to_have_text("big 30 MiB")


def test_restart_keeps_the_variables_and_the_stock_one_can_be_undone(open_notebook, inspect):
    tab = open_notebook("x = [41]", "g = (n for n in x)")
    run(tab, 0)
    from_kernel_menu(tab, "Restart Kernel and Keep Variables")
    expect(tab.shows("recovered")).to_have_attribute("data-tone", "success")
    assert (tab.kernel.health()["generation"], tab.value("x")) == (2, "[41]")
    run(tab, 1)
    from_kernel_menu(tab, "Restart Kernel and Keep Variables")
    expect(tab.dialog).to_contain_text("will have to be made again: g.")
    inspect(tab, "keep-variables")
    tab.answer("Cancel")

    tab.command("kernelmenu:restart")
    tab.answer("Confirm Kernel Restart")
    tab.kernel.until(generation=3, phase="running")
    expect(tab.banner).to_have_count(0)
    assert (tab.value("x"), tab.marks()) == ("NameError", [None, None])
    from_kernel_menu(tab, "Undo Restart")
    expect(tab.shows("recovered")).to_contain_text("Lost: g.")
    inspect(tab, "undone")
    tab.plan()
    tab.answer("Run ticked cells")
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert (tab.value("x, next(g)"), tab.kernel.incidents()) == ("([41], 41)", [])


def test_memory_warning_follows_the_variables_and_shows_over_a_recovery(own_lab, open_tab, inspect):
    cells = ("a = b'x' * 60 * 2**20", "b = b'x' * 330 * 2**20", "del a; c = b'x' * 50 * 2**20")
    shown = "class Holder:\n    def __init__(self, data): self.data = data\nHolder(b)"
    tab = open_tab(own_lab(settings={"memory_limit": "510M"}), *cells, shown, "del b")
    run(tab, 0)
    tab.kernel.save()
    kill(tab.kernel)
    tab.shows("recovered")
    run(tab, 1)
    expect(tab.shows("low-memory")).to_contain_text("b (330 MiB), a (60 MiB).")
    expect(tab.banner).to_contain_text("killed from outside")
    inspect(tab, "low-memory after a death")
    run(tab, 2)
    expect(tab.banner).to_contain_text("b (330 MiB), c (50 MiB).")
    run(tab, 3)
    run(tab, 4)
    expect(tab.banner).to_contain_text("Out (330 MiB), c (50 MiB). Out holds the results")
    assert tab.value("len(_.data), 'b' in dir()") == f"({330 * 2**20}, False)"


def test_failed_start_takes_a_mended_kernelspec_or_another_kernel(lab, open_notebook):
    add_kernelspec(lab.home, "mended", ["/no/such/python", *IPYKERNEL[1:]])
    tab = open_notebook("x = 1 + 1", kernel="mended")
    tab.shows("failed-to-start")
    tab.click("Choose another kernel")
    expect(tab.dialog).to_contain_text("Select Kernel")
    tab.answer("Cancel")
    add_kernelspec(lab.home, "mended", IPYKERNEL)
    tab.click("Restart kernel")
    tab.kernel.until(phase="running")
    expect(tab.banner).to_have_count(0)
    run(tab, 0)
    expect(tab.output(0)).to_have_text("")
    assert tab.value("x") == "2"


def test_cull_is_explained_and_the_variables_offered(own_lab, open_tab, inspect):
    config = """
from jupyter_kernel_recovery.server.managers import RecoveringMappingKernelManager as M
async def when_told(self, kernel_id, cull=M.cull_kernel_if_idle, os=__import__("os")):
    if os.path.exists(told := os.path.join(self.root_dir, "cull")):
        await cull(self, kernel_id)
        kernel_id in self or os.remove(told)
M.cull_kernel_if_idle = when_told
c.MappingKernelManager.cull_idle_timeout = c.MappingKernelManager.cull_interval = 1
c.MappingKernelManager.cull_connected = True
"""
    tab = open_tab(server := own_lab(config=config), "x = 41", offline=True)
    run(tab, 0)
    expect(tab.status).to_contain_text("Saved [1]")
    (server.root / "cull").touch()
    expect(tab.shows("culled")).to_contain_text(re.compile(r"it was idle.*as of cell \[1\]"))
    inspect(tab, "culled")
    tab.click("Restore")
    expect(tab.shows("recovered")).to_have_attribute("data-tone", "success")
    assert tab.value("x") == "41"
