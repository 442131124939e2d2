"""JupyterLab behind a real ssh tunnel that is cut and frozen, and a server that is lost."""

import contextlib
import re

import pytest
from playwright.sync_api import expect
from scenes import kill

from tests.support.client import eventually

TWO_PARTS = """import os, time; print('before', flush=True)
while not os.path.exists('go'): time.sleep(0.01)
print('after')"""


@pytest.fixture
def far(own_lab, tunnel_to, open_tab):
    """A tab whose second cell is running, the tunnel, and a function that lets the cell finish."""

    def start(rest=""):
        server = own_lab()
        tunnel = tunnel_to(server)
        cells = ("mine = 7", TWO_PARTS + rest, "mine")
        tab = open_tab(server, *cells, url=f"http://127.0.0.1:{tunnel.port}/", offline=True)
        tab.run(0)
        tab.run(1)
        expect(tab.output(1)).to_contain_text("before")

        def finish():
            (server.root / "go").touch()
            model = f"api/kernels/{tab.kernel.id}"
            eventually(
                lambda: server.api.call("GET", model)["execution_state"] == "idle", "the cell"
            )

        return tab, tunnel, finish

    return start


def assert_lost_but_not_dead(tab):
    expect(tab.shows("connection-lost")).to_contain_text("may still be running")
    expect(tab.banner).not_to_contain_text(re.compile("restart|global", re.IGNORECASE))
    expect(tab.dialog).to_have_count(0)


def assert_resumed(tab, pid):
    tab.shows("resumed")
    expect(tab.prompt(1)).to_have_text("[2]:")
    tab.run(2)
    expect(tab.output(2).locator("pre")).to_have_text("7")
    expect(tab.banner).to_have_count(0)
    health = tab.kernel.health()
    assert (health["pid"], health["generation"], tab.kernel.incidents()) == (pid, 1, [])


@pytest.mark.parametrize("fault", ["cut", "half_open", "frozen"])
def test_result_arrives_once_after_the_tunnel_fails(far, inspect, fault):
    tab, tunnel, finish = far()
    pid = tab.kernel.health()["pid"]
    with contextlib.ExitStack() as lasting:
        tunnel.cut() if fault == "cut" else lasting.enter_context(getattr(tunnel, fault)())
        finish()
        assert_lost_but_not_dead(tab)
        inspect(tab, "connection-lost")
        if fault != "frozen":
            tunnel.open()
            tab.shows("resumed")
    tab.shows("resumed")
    inspect(tab, "resumed")
    assert_resumed(tab, pid)
    expect(tab.output(1)).to_have_text("before\nafter")


def test_it_keeps_trying_after_stock_has_given_up(far):
    tab, _, finish = far()
    pid = tab.kernel.health()["pid"]
    # Newer Labs give up at once on this code, and older ones when they have no attempts left.
    tab.page.evaluate(
        """() => {
          const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session;
          kernel._reconnectAttempt = kernel._reconnectLimit;
          kernel._ws.close(1000);
        }"""
    )
    finish()
    assert_resumed(tab, pid)


def test_death_while_the_tunnel_is_down_is_shown_afterwards(far):
    tab, tunnel, _ = far()
    tunnel.cut()
    kill(tab.kernel)
    tab.kernel.incident()
    assert_lost_but_not_dead(tab)
    tunnel.open()
    expect(tab.banner).to_contain_text("killed from outside")
    expect(tab.output(1)).to_contain_text("KernelDied")
    expect(tab.page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    assert tab.kernel.health()["generation"] == 2


def test_output_too_large_to_keep_says_what_is_missing(far):
    tab, tunnel, finish = far(
        "\nfor _ in range(48): display({'a/b': 'x' * 2**20, 'text/plain': 'big'}, raw=True)"
    )
    pid = tab.kernel.health()["pid"]
    tunnel.cut()
    finish()
    assert_lost_but_not_dead(tab)
    tunnel.open()
    assert_resumed(tab, pid)
    expect(tab.output(1)).to_contain_text("MiB of output is missing")


def test_lost_server_is_explained_and_its_snapshot_offered(own_lab, open_tab, inspect):
    first = own_lab()
    tab = open_tab(first, "x = 41", TWO_PARTS, "y = x + 1", offline=True)
    tab.command("notebook:run-all-cells")
    expect(tab.status).to_contain_text("Saved [1]")
    records = first.home / "data" / "kernel-recovery" / "servers"
    eventually(
        lambda: any(
            re.search('"running": ?{[^}]*"c1"', p.read_text())
            for p in records.glob("*/kernel-*.json")
        ),
        "the record",
    )
    first.process.kill()
    assert_lost_but_not_dead(tab)
    own_lab(port=first.port, token=first.token)
    expect(tab.shows("started-over")).to_contain_text("The whole server ended")
    expect(tab.page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    assert tab.marks() == [None, "died", "not-run"]
    expect(tab.banner.get_by_role("button").first).to_have_text("Restore")
    inspect(tab, "started-over")
    (first.root / "go").touch()
    tab.click("Start a new kernel")
    tab.shows("offer")
    # After an outage, Lab can take a long time to open its events socket again.
    tab.page.evaluate("jupyterapp.serviceManager.events.dispose()")
    tab.click("Restore")
    tab.shows("recovered")
    tab.plan()
    tab.answer("Run ticked cells")
    expect(tab.banner).to_have_attribute("data-tone", "success")
    assert tab.value("y") == "42"
