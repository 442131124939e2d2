"""A stuck kernel in a real browser: what is shown, and the way out."""

from playwright.sync_api import expect
from scenes import DEADLOCK

from tests.support.client import eventually


def test_one_click_leads_from_a_deadlock_to_a_kernel_with_the_variables(open_notebook, inspect):
    hang = "def hang():\n    " + DEADLOCK.replace("\n", "\n    ")
    tab = open_notebook(f"x = 41\n{hang}", "x = 0\nhang()", "x + 1")
    tab.run(0)
    tab.kernel.until(lambda health: health["snapshot"])
    tab.run(1)
    eventually(lambda: "lock" in tab.kernel.stack()["activity"], "the deadlock")

    tab.command("kernel-recovery:stack")
    expect(tab.dialog).to_contain_text("The kernel is waiting for a lock.")
    expect(tab.dialog).to_contain_text("Cell, line 2, in <module>: hang()")
    inspect(tab, "what is it doing")
    tab.dialog.get_by_role("button", name="Close").click()

    tab.command("kernelmenu:interrupt")
    expect(tab.shows("trouble")).to_contain_text("still running 5 s after it was interrupted")
    expect(tab.banner.locator("pre")).to_contain_text("Cell, line 6, in hang: libc.pthread_mutex")
    expect(tab.status).to_contain_text("May be stuck")
    expect(tab.cell(1)).not_to_contain_text("still running")
    inspect(tab, "trouble")

    tab.command("kernelmenu:restart")
    expect(tab.dialog).to_contain_text("as of cell [1] are saved, and will be on offer")
    tab.dialog.get_by_role("button", name="Cancel").click()

    tab.click("Force stop and keep variables")
    expect(tab.banner).to_contain_text("back as of cell [1]")
    expect(tab.dialog).to_have_count(0)
    tab.run(2)
    expect(tab.output(2)).to_contain_text("42")
