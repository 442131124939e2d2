"""Each state of the banner, from a real fault."""

import os
import re

from playwright.sync_api import expect
from scenes import FOREVER, IPYKERNEL, kill, loaded_by, partial_snapshot

from tests.support.faults import stopped
from tests.support.server import add_kernelspec
from tests.support.timeouts import QUICK_PARTIALS

RUNNING = f"print('begun', flush=True); {FOREVER}"


def save(tab, index):
    tab.run(index)
    expect(tab.prompt(index)).to_have_text(re.compile(r"\[\d+\]"))
    count = int(tab.prompt(index).inner_text().strip("[]:"))
    tab.kernel.until(lambda h: h["snapshot"] and h["snapshot"]["as_of"] == count)


def test_kill_is_shown_and_the_next_cell_runs(lab, open_tab, inspect):
    tab = open_tab(lab, "x = 41", "1 + 1", "x + 1")
    save(tab, 0)
    expect(tab.status).to_contain_text(re.compile(r"Live · \d+ MiB / .* · Saved \[1\] just now"))
    kill(tab.kernel)
    expect(tab.shows("recovered")).to_contain_text("killed from outside (SIGKILL)")
    expect(tab.banner).to_contain_text("1 variable is back as of cell [1]")
    assert tab.page.evaluate("document.activeElement.closest('.jp-Cell') !== null")
    tab.run(1)
    expect(tab.output(1).locator(".jp-OutputArea-executeResult pre")).to_have_text("2")
    tab.run(2)
    expect(tab.output(2)).to_contain_text("42")
    expect(tab.dialog).to_have_count(0)
    inspect(tab, "recovered")


def test_stopped_kernel_is_disconnected_until_the_button_restarts_it(own_lab, open_tab, inspect):
    tab = open_tab(own_lab(settings={"auto_restart": False}), "x = 41", RUNNING, "1 + 1", "x")
    save(tab, 0)
    tab.run(1)
    expect(tab.output(1)).to_contain_text("begun")
    kill(tab.kernel)
    expect(tab.shows("stopped")).to_contain_text("Kernel disconnected")
    expect(tab.prompt(1)).to_have_text("[2]:")
    status_bar = tab.page.locator("#jp-main-statusbar")
    expect(status_bar).to_contain_text("| Disconnected")
    inspect(tab, "stopped")
    tab.page.reload()
    tab.connected().shows("stopped")
    tab.click("Restart kernel")
    expect(status_bar).to_contain_text("| Idle")
    tab.shows("recovered")
    tab.run(2)
    expect(tab.output(2).locator(".jp-OutputArea-executeResult pre")).to_have_text("2")
    tab.run(3)
    expect(tab.output(3)).to_contain_text("41")


def test_cells_are_marked_and_run_only_by_a_click_and_never_the_killer(lab, open_tab, inspect):
    add_kernelspec(
        lab.home, "private", IPYKERNEL, metadata={"kernel_recovery": {"snapshots": False}}
    )
    tab = open_tab(lab, "x = 41", RUNNING, "x + 1", kernel="private")
    tab.command("notebook:run-all-cells")
    expect(tab.output(1)).to_contain_text("begun")
    kill(tab.kernel)
    expect(tab.shows("all-lost")).to_contain_text("Every global is lost")
    expect(tab.output(1)).to_contain_text("KernelDied")
    assert tab.marks() == ["stale", "died", "not-run"]
    expect(tab.page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    inspect(tab, "all-lost")

    tab.command("kernel-recovery:run-not-run")
    tab.dialog.get_by_role("checkbox").nth(1).uncheck()
    tab.answer("Run ticked cells")
    expect(tab.output(2)).to_contain_text("42")
    tab.click("Go to the cell")
    expect(tab.cell(1)).to_have_class(re.compile("jp-mod-active"))
    assert tab.marks() == [None, "died", None]
    expect(tab.output(1)).to_contain_text("KernelDied")

    tab.page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => null)")
    assert "recovery" not in (lab.root / tab.path).read_text().replace(
        "jupyter_kernel_recovery", ""
    )
    tab.page.reload()
    tab.connected().shows("recovered")
    expect(tab.cell(1)).to_have_attribute("data-kernel-recovery", "died")
    assert tab.marks() == [None, "died", None]


def test_handed_over_cells_show_their_output(open_notebook):
    tab = open_notebook(RUNNING, "print('second')", "print('third')", tags=["raises-exception"])
    tab.command("notebook:run-all-cells")
    expect(tab.output(0)).to_contain_text("begun")
    kill(tab.kernel)
    expect(tab.output(1)).to_contain_text(re.compile("was restarted.*second", re.DOTALL))
    expect(tab.output(2)).to_have_text("third")
    expect(tab.prompt(2)).to_have_text("[2]:")


def test_cells_run_again_after_a_death_in_input(open_notebook):
    tab = open_notebook("input('name')", "1 + 1")
    tab.run(0)
    expect(tab.page.locator(".jp-Stdin-input")).to_be_visible()
    kill(tab.kernel)
    tab.shows("all-lost")
    expect(tab.page.locator(".jp-Stdin-input")).to_have_count(0)
    tab.run(1)
    expect(tab.output(1).locator(".jp-OutputArea-executeResult pre")).to_have_text("2")


def test_restarting_then_restoring_which_can_be_skipped(lab, open_notebook, inspect, tmp_path):
    gate = tmp_path / "gate"
    script = f'while [ ! -e {gate} ]; do sleep 0.02; done; rm {gate}; exec "$@"'
    add_kernelspec(lab.home, "gated", ["sh", "-c", script, "sh", *IPYKERNEL])
    gate.touch()
    slow = loaded_by("time.sleep(99)") + "slow = bad_value()"
    tab = open_notebook(slow, "print('waited')", kernel="gated")
    save(tab, 0)
    kill(tab.kernel)
    tab.shows("restarting")
    tab.run(1)
    inspect(tab, "restarting")
    gate.touch()
    expect(tab.shows("restoring").get_by_role("progressbar")).to_be_visible()
    expect(tab.status).to_contain_text(re.compile(r"Restoring \d+%"))
    inspect(tab, "restoring")
    tab.click("Skip")
    expect(tab.shows("recovered")).to_contain_text("Lost: slow.")
    expect(tab.output(1)).to_contain_text(re.compile("the restore was skipped.*waited", re.DOTALL))


def test_failed_start_shows_the_real_error(lab, open_notebook, inspect):
    add_kernelspec(lab.home, "gone", ["/no/such/python", *IPYKERNEL[1:]])
    tab = open_notebook("1 + 1", kernel="gone")
    expect(tab.shows("failed-to-start")).to_contain_text("/no/such/python")
    inspect(tab, "failed-to-start")
    tab.run(0)
    expect(tab.output(0)).to_contain_text("failed to start")
    expect(tab.dialog).to_have_count(0)


def test_stopped_process_is_not_responding_and_a_forced_restart_warns(open_notebook, inspect):
    tab = open_notebook("import os; os.getpid()")
    pid = tab.kernel.until(phase="running")["pid"]
    with stopped(pid):
        expect(tab.shows("not-responding")).to_contain_text("stopped by a signal")
        tab.run(0)
        inspect(tab, "not-responding")
    expect(tab.output(0)).to_contain_text(str(pid))
    expect(tab.banner).to_have_count(0)
    tab.kernel.until(lambda health: health["snapshot"])
    with stopped(pid):
        tab.click("Restart kernel")
        expect(tab.dialog).to_contain_text("may still be running")
        tab.dialog.get_by_role("button", name="Restart").click()
        tab.kernel.until(generation=2, phase="running")
    expect(tab.shows("offer")).to_contain_text("as of cell [1]")


def test_quit_offers_the_snapshot(open_notebook, inspect):
    tab = open_notebook("x = 41", "exit()", "x + 1")
    save(tab, 0)
    tab.run(1)
    expect(tab.shows("offer")).to_contain_text("as of cell [2]")
    assert tab.marks()[:2] == ["stale", "died"]
    inspect(tab, "offer")
    tab.click("Restore")
    tab.shows("recovered")
    tab.run(2)
    expect(tab.output(2)).to_contain_text("42")
    tab.run(1)
    tab.shows("offer")
    tab.click("Start clean")
    tab.shows("all-lost")


def test_low_memory_names_the_largest_variable(own_lab, open_tab, inspect):
    tab = open_tab(
        own_lab(settings={"memory_limit": "500M"}), "big = b'x' * 370 * 2**20", "del big"
    )
    tab.run(0)
    expect(tab.shows("low-memory")).to_contain_text("big (370 MiB)")
    expect(tab.status).to_contain_text("/ 500 MiB (low)")
    inspect(tab, "low-memory")
    tab.run(1)
    expect(tab.banner).to_have_count(0)
    expect(tab.output(1)).to_have_text("")


def test_details_keep_the_kernels_text_as_text_in_every_theme(lab, open_tab, inspect):
    evil = "<img src=x onerror=alert(1)> ```"
    crash = f"import ctypes, os; os.write(2, {evil!r}.encode()); ctypes.string_at(0)"
    setup = f"import subprocess; globals()[{evil!r}] = subprocess.Popen(['sleep', '999']); x = 1"
    tab = open_tab(lab, setup, crash, path=f"{evil.strip('` ')}.ipynb")
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    save(tab, 0)
    tab.run(1)
    tab.shows("recovered")
    for theme in ("Dark", "Dark High Contrast", "Light"):
        tab.use_theme(theme)
        inspect(tab, f"theme {theme}")
    tab.banner.get_by_role("button", name="Details").focus()
    tab.page.keyboard.press("Enter")
    for words in (
        "Crashed (confirmed)",
        "ctypes.string_at(0)",
        f"Lost: {evil}",
        "sleep (",
        tab.path,
        "dashed line",
    ):
        expect(tab.dialog).to_contain_text(words)
    expect(tab.dialog.locator("pre").last).to_contain_text(evil)
    inspect(tab, "details")
    expect(tab.page.locator("img[src=x]")).to_have_count(0)
    tab.dialog.get_by_role("button", name="Copy report").click()
    tab.page.wait_for_function(
        "navigator.clipboard.readText().then(text => text.includes('Kernel incident'))"
    )
    assert f"{evil}\n````\n" in tab.page.evaluate("navigator.clipboard.readText()").replace(
        os.linesep, "\n"
    )
    expect(tab.dialog.get_by_role("button", name="Copied")).to_be_visible()
    tab.answer("Close")

    tab.command("application:toggle-left-area")
    tab.page.set_viewport_size({"width": 400, "height": 720})
    tab.page.wait_for_function(
        """() => {
          const [banner, notebook] = ['.jp-KernelRecovery-banner', '.jp-Notebook']
            .map(name => document.querySelector(name).getBoundingClientRect());
          return banner.right <= 400 && banner.bottom <= notebook.top + 1;
        }"""
    )
    inspect(tab, "narrow")


def test_progress_of_a_long_loop_is_offered_and_one_click_restores_it(lab, open_tab):
    loop = "for epoch in range(10**9): done.append(epoch); time.sleep(0.01)"
    tab = open_tab(lab, f"{QUICK_PARTIALS}\nimport time; done = []", loop, "done[-1] == epoch")
    save(tab, 0)
    tab.run(1)
    partial_snapshot(tab.kernel)
    kill(tab.kernel)
    expect(tab.shows("recovered")).to_contain_text(
        re.compile(r"\[2\] had reached epoch = \d+, \d+ s")
    )
    tab.click("Restore its progress")
    expect(tab.banner).to_contain_text("back as of the middle of cell [2]")
    tab.run(2)
    expect(tab.output(2).locator(".jp-OutputArea-executeResult pre")).to_have_text("True")
