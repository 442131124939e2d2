"""JupyterLab behind a proxy that delays its kernel's WebSocket, closes it, and goes silent."""

import contextlib

import pytest
from playwright.sync_api import expect
from scenes import kill

from tests.support.client import eventually
from tests.support.pacing import Pace
from tests.support.proxy import Proxy
from tests.support.shown import (
    assert_each_line_came_once,
    expect_status,
    more_lines_come,
    shown,
)

#: Makes the page's seconds short, by which it counts a silence. Nothing else of Lab's has this interval.
HASTE = """{
  const stock = window.setInterval;
  window.setInterval = (f, ms, ...rest) => stock(f, ms === 1000 ? 200 : ms, ...rest);
}"""
#: Records each banner that is ever shown.
BANNERS = """() => {
  window.banners = [];
  new MutationObserver(() => banners.push(document.querySelector('.jp-KernelRecovery-banner')?.dataset.state))
    .observe(document.body, {subtree: true, attributeFilter: ['data-state']});
}"""


@pytest.fixture
def proxy(lab):
    with contextlib.closing(Proxy(lab.port)) as proxy:
        yield proxy


@pytest.fixture
def open_far(lab, proxy, open_tab):
    url = lab.api.url.replace(f"http://127.0.0.1:{lab.port}/", proxy.url)
    return lambda *cells: open_tab(lab, *cells, url=url, offline=True, script=HASTE)


def test_numbered_lines_come_once_through_every_fault_and_reload(lab, proxy, open_far):
    pace = Pace(lab.root)
    tab = open_far(pace.numbered(until=1))
    tab.run(0)
    proxy.delay = 0.1
    for fault in (proxy.go_silent, proxy.close_sockets):
        for reloads in (False, True):
            more_lines_come(tab)
            opened = proxy.opened
            fault()
            if reloads:
                tab.save()
                tab.reload()
            eventually(lambda opened=opened: tab.page.evaluate("1") and proxy.opened > opened, "it")
            expect_status(tab, "busy")
    more_lines_come(tab)
    proxy.go_silent()
    pace.go(1)
    expect(tab.shows("resumed")).to_contain_text("kept running")
    expect(tab.prompt(0)).to_have_text("[1]:")
    assert_each_line_came_once(tab)
    expect_status(tab, "idle")


def test_answer_typed_into_a_silent_socket_is_delivered_once(proxy, open_far):
    tab = open_far("input('a?'), input('b?')")
    tab.run(0)
    for name, fault in (("a?", proxy.go_silent), ("b?", proxy.close_sockets)):
        box = tab.output(0).locator(".jp-Stdin", has_text=name).locator("input")
        box.fill(name[0].upper())
        fault()
        box.press("Enter")
    expect(tab.prompt(0)).to_have_text("[1]:")
    assert shown(tab, 0) == ["a? A\nb? B\n", "('A', 'B')"]


def test_large_output_on_a_slow_line_is_not_taken_for_silence(proxy, open_far):
    tab = open_far("display({'a/b': 'x' * 2**20, 'text/plain': 'big'}, raw=True)")
    opened, proxy.rate = proxy.opened, 2**18
    with tab.page.expect_response(lambda r: r.request.method == "GET" and "/clients/" in r.url):
        tab.run(0)
    expect(tab.prompt(0)).to_have_text("[1]:")
    assert (shown(tab, 0), proxy.opened) == (["big"], opened)


def test_closed_laptop_gets_all_of_a_progress_bar_that_overran_its_queue(lab, proxy, open_far):
    pace = Pace(lab.root)
    bar = "for n in range(6000): print(f'\\r{n}', end='' if n % 100 else '\\n', flush=True)"
    tab = open_far(f"print('begun')\n{pace.wait(1)}\n{bar}")
    tab.run(0)
    expect(tab.output(0)).to_contain_text("begun")
    proxy.refuses = True
    proxy.close_sockets()
    tab.shows("connection-lost")
    pace.go(1)
    eventually(lambda: tab.kernel.route("GET", "cells")["cells"][0]["status"], "the cell")
    proxy.refuses = False
    tab.command("kernel-recovery:reconnect")
    expected = "".join(f"{line}\n" for line in ("begun", *range(0, 6000, 100))) + "5999"
    eventually(lambda: shown(tab, 0) == [expected], "all of the output")
    expect(tab.prompt(0)).to_have_text("[1]:")


def test_kernel_is_never_said_to_have_kept_running_when_it_has_not(proxy, open_far):
    tab = open_far("x = 1")
    tab.page.evaluate(BANNERS)
    proxy.opening_delay = 1.5

    def after(fault, state):
        opened = proxy.opened
        fault()
        eventually(lambda: tab.page.evaluate("1") and proxy.opened > opened, "a new socket")
        expect_status(tab, "idle")
        tab.shows(state) if state else expect(tab.banner).to_have_count(0)

    restart = "jupyterapp.shell.currentWidget.sessionContext.restartKernel()"
    after(lambda: tab.page.evaluate(restart), None)
    after(lambda: (proxy.go_silent(), tab.kernel.action("restart")), "started-over")
    after(lambda: kill(tab.kernel), "all-lost")

    proxy.refuses = True
    proxy.close_sockets()
    tab.shows("connection-lost")
    tab.kernel.shutdown()
    expect(tab.shows("shut-down")).to_contain_text("The kernel was shut down")
    seen = tab.page.evaluate("banners")
    assert "connection-lost" in seen and "resumed" not in seen
