"""A notebook whose kernels run behind a gateway."""

import os
import signal

import pytest
from playwright.sync_api import expect
from scenes import FOREVER, OWN_PORTS, kill

from tests.support.gateways import QUICK_RESTARTS, KernelGateway, near_config

RUNNING = f"print('begun', flush=True); {FOREVER}"


@pytest.mark.whole_kernels
def test_deaths_are_shown_through_a_gateway_with_the_extension_and_one_without(
    serve, own_lab, open_tab, tmp_path, stack, kernel_path, linux
):
    far = serve(home=tmp_path / "far")
    lab = own_lab(config=near_config(far.api.url, far.token))
    tab = open_tab(lab, "x = 41", RUNNING, "x + 1", offline=True)
    tab.run(0)
    tab.kernel.until(lambda health: health["snapshot"])
    tab.run(1)
    expect(tab.output(1)).to_contain_text("begun")
    expect(tab.reload().output(1)).to_contain_text("begun")
    kill(tab.kernel)
    expect(tab.shows("recovered")).to_contain_text("1 variable is back as of cell [1]")
    expect(tab.output(1)).to_contain_text("KernelDied")
    tab.run(2)
    expect(tab.output(2)).to_contain_text("42")

    far.stop()
    expect(tab.shows("not-responding")).to_contain_text("gateway cannot be reached")
    config = OWN_PORTS + QUICK_RESTARTS
    stack.enter_context(KernelGateway(tmp_path / "plain", config, kernel_path, far.port, far.token))
    expect(tab.shows("started-over")).to_contain_text("The gateway no longer has this kernel")
    tab.click("Start a new kernel")
    expect(tab.status).to_contain_text("Live")
    tab.run(0)
    pid = int(tab.value("__import__('os').getpid()"))
    tab.run(1)
    expect(tab.output(1)).not_to_contain_text("KernelDied")
    expect(tab.output(1)).to_contain_text("begun")
    os.kill(pid, signal.SIGKILL)
    expect(tab.shows("all-lost")).to_contain_text("its gateway gave no reason")
    expect(tab.banner).to_contain_text("Every global is lost")
    expect(tab.output(1)).to_contain_text("KernelDied")
    assert tab.value("x") == "NameError"
    expect(tab.dialog).to_have_count(0)
    lab.stop()
