"""Two tabs, two notebooks, consoles, renames, Notebook 7, and no server extension."""

import os
import signal

from playwright.sync_api import expect
from scenes import IPYKERNEL, kill

from tests.support.faults import stopped
from tests.support.lab import write_notebook
from tests.support.server import add_kernelspec

CONTEXT = "jupyterapp.shell.currentWidget.sessionContext"


def test_dismissed_in_one_tab_is_dismissed_in_both_and_for_good(lab, open_tab):
    first = open_tab(lab, "1")
    second = open_tab(lab, path=first.path)
    kill(first.kernel)
    first.shows("all-lost")
    second.shows("all-lost")
    first.click("Dismiss")
    expect(second.banner).to_have_count(0)
    second.page.reload()
    expect(second.connected().status).to_contain_text("Live")
    expect(second.banner).to_have_count(0)


def test_tab_that_hears_no_events_learns_of_a_restore_made_elsewhere(lab, open_tab):
    tab = open_tab(lab, "x = 41", "exit()")
    tab.page.evaluate("jupyterapp.serviceManager.events.dispose()")
    tab.run(0)
    tab.kernel.until(lambda health: health["snapshot"])
    tab.run(1)
    tab.shows("offer")
    tab.kernel.restore()
    expect(tab.shows("recovered")).to_contain_text("1 variable is back")


def test_warning_is_dismissed_in_both_tabs_until_it_comes_again(lab, open_tab):
    first = open_tab(lab, "1")
    second = open_tab(lab, path=first.path, beside=first)
    for _ in range(2):
        with stopped(first.kernel.health()["pid"]):
            first.shows("not-responding")
            second.shows("not-responding")
            first.click("Dismiss")
            expect(second.banner).to_have_count(0)
        for tab in (first, second):
            expect(tab.status).to_contain_text("Live")


def test_each_notebook_and_console_on_a_kernel_has_the_banner(lab, open_tab):
    tab = open_tab(lab, "1")
    write_notebook(lab.root / "twin.ipynb", ["2"])
    kernel = {"id": tab.kernel.id}
    tab.command(
        "docmanager:open", path="twin.ipynb", kernel=kernel, options={"mode": "split-right"}
    )
    expect(tab.page.locator(".jp-NotebookPanel:visible")).to_have_count(2)
    tab.command("console:create", kernelPreference=kernel, insertMode="split-bottom")
    tab.page.wait_for_function("jupyterapp.shell.currentWidget.console !== undefined")
    # A connection is not in use until its first request has been answered.
    tab.connected().page.evaluate(
        """Promise.all([...jupyterapp.shell.widgets('main')].filter(w => w.sessionContext).map(
          ({sessionContext: c}) => c.ready.then(() => c.session.kernel.info)))"""
    )
    kill(tab.kernel)
    expect(tab.page.locator("[data-state=all-lost]:visible")).to_have_count(3)
    expect(tab.dialog).to_have_count(0)


def test_banner_follows_a_rename_and_leaves_with_a_change_of_kernel(lab, open_notebook):
    add_kernelspec(lab.home, "other", IPYKERNEL)
    tab = open_notebook("1")
    tab.page.evaluate("jupyterapp.shell.currentWidget.context.rename('renamed.ipynb')")
    tab.path = "renamed.ipynb"
    kill(tab.kernel)
    tab.shows("all-lost")
    assert tab.kernel.incident()["paths"] == ["renamed.ipynb"]
    tab.page.evaluate(f"{CONTEXT}.changeKernel({{name: 'other'}}).then(() => null)")
    expect(tab.banner).to_have_count(0)
    kill(tab.connected().kernel)
    tab.shows("all-lost")


def test_death_out_of_view_notifies_once_and_is_in_the_history(lab, open_tab, inspect):
    tab = open_tab(lab, "1")
    tab.command("launcher:create", activate=True)
    tab.page.wait_for_function(
        "[...jupyterapp.shell.widgets('main')].some(w => w.context && !w.isVisible)"
    )
    kill(tab.kernel)
    toast = tab.page.locator(".Toastify__toast", has_text=tab.path)
    tab.kernel.incident()
    expect(toast).to_have_count(1)
    toast.get_by_role("button", name="Open").click()
    tab.shows("all-lost")
    tab.command("kernel-recovery:history")
    entry = tab.page.locator(".jp-KernelRecovery-history button", has_text=tab.path)
    expect(entry).to_contain_text("Killed (confirmed)")
    inspect(tab, "history")
    entry.locator("..").get_by_role("button", name="Details").click()
    expect(tab.dialog).to_contain_text("The process was ended by SIGKILL")
    tab.answer("Close")
    tab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    expect(tab.banner).to_have_count(0)
    entry.click()
    tab.shows("all-lost")


def test_console_goes_by_its_title_and_can_continue(lab, open_tab):
    tab = open_tab(lab, "1")
    tab.command("console:create", name="Scratch", kernelPreference={"name": "python3"})
    tab.page.wait_for_function("jupyterapp.shell.currentWidget.console !== undefined")
    tab.path = tab.connected().page.evaluate(f"{CONTEXT}.path")
    for code in ("g = (x for x in [7]); n = 1", "n += 1"):
        tab.page.evaluate("code => jupyterapp.shell.currentWidget.console.inject(code)", code)
    tab.kernel.save()
    kill(tab.kernel)
    tab.shows("recovered")
    tab.plan()
    tab.answer("Run ticked cells")
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert tab.value("next(g), n") == "(7, 2)"
    tab.command("kernel-recovery:history")
    expect(tab.page.locator(".jp-KernelRecovery-history li").first).to_contain_text("Scratch")


def test_quiet_tab_asks_once_in_five_seconds_and_a_hidden_one_not_at_all(lab, open_tab):
    tab = open_tab(lab, "1")
    expect(tab.status).to_contain_text("Live")
    count = """async hidden => {
      Object.defineProperty(document, 'hidden', {value: hidden, configurable: true});
      Object.defineProperty(document, 'visibilityState', {value: hidden ? 'hidden' : 'visible', configurable: true});
      if (hidden) document.dispatchEvent(new Event('visibilitychange'));
      const ours = () => performance.getEntriesByType('resource').filter(
        // A request that is already on its way is listed when it ends.
        r => r.name.includes('kernel-recovery/v1') && r.startTime >= since);
      const since = performance.now();
      performance.clearResourceTimings();
      await new Promise(done => setTimeout(done, hidden ? 6000 : 10000));
      return ours().length;
    }"""
    assert 1 <= tab.page.evaluate(count, False) <= 2
    assert tab.page.evaluate(count, True) == 0


def test_notebook_7(own_lab, open_tab, inspect):
    tab = open_tab(own_lab(app="notebook"), "1 + 1", "g = (x for x in [7])", route="notebooks")
    tab.run(1)
    tab.kernel.until(lambda health: health["snapshot"])
    kill(tab.kernel)
    tab.shows("recovered")
    expect(tab.cell(1)).to_have_attribute("data-kernel-recovery", "stale")
    words, height = tab.cell(1).evaluate(
        "cell => (({content, height}) => [content, parseInt(height)])(getComputedStyle(cell, '::before'))"
    )
    assert ("no longer in the kernel" in words, 8 < height < 30) == (True, True)
    tab.run(0)
    expect(tab.output(0).locator(".jp-OutputArea-executeResult pre")).to_have_text("2")
    expect(tab.dialog).to_have_count(0)
    inspect(tab, "notebook-7", every_look=False)
    tab.command("kernel-recovery:protection")
    panel = tab.page.locator(".jp-KernelRecovery-protection")
    panel.get_by_role("button", name="Continue…").click()
    tab.answer("Run ticked cells")
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert tab.value("next(g)") == "7"


def test_widgets_work_before_a_death_and_after(open_notebook):
    code = "import ipywidgets as w; b = w.Button(description='press'); b.on_click(lambda b: setattr(b, 'description', 'pressed')); b"
    tab = open_notebook(code, code)
    for index in range(2):
        tab.run(index)
        tab.output(index).get_by_role("button", name="press").click()
        expect(tab.output(index)).to_contain_text("pressed")
        kill(tab.kernel)
        tab.kernel.incident(index + 1)


def test_without_the_server_extension_lab_is_stock(own_lab, open_tab):
    server = own_lab(stock=True)
    tab = open_tab(server, "1")
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    os.kill(int(tab.kernel.connect().run("import os; os.getpid()").text), signal.SIGKILL)
    expect(tab.dialog).to_contain_text("appears to have died")
    expect(tab.page.locator(".jp-KernelRecovery")).to_have_count(0)
    assert not [url for url in requests if "kernel-recovery/v1" in url]
