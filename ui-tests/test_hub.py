"""A real JupyterHub, with configurable-http-proxy and the idle culler."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from scenes import kill, kill_and_recover

from jupyter_kernel_recovery.cli.client import RECOVERY, HttpError
from jupyter_kernel_recovery.host.processes import send_signal
from tests.support.client import Api, eventually
from tests.support.lab import LAB_CONFIG, Tab, prepare_home, write_notebook
from tests.support.pacing import Pace
from tests.support.server import free_port, scratch_environment
from tests.support.shown import assert_each_line_came_once, more_lines_come

PROXY = (
    Path(__file__).parents[1] / "labextension" / "node_modules" / ".bin" / "configurable-http-proxy"
)
ADMIN = "an-admin-token-for-the-tests"
CONFIG = """
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.ConfigurableHTTPProxy.command = [{proxy!r}]
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allow_all = True
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {root!r} + "/{{username}}"
c.Spawner.args = ["--allow-root", "--config=" + {root!r} + "/lab.py"]
c.Spawner.env_keep = ["PATH", "LANG", "PYTHONPATH"]
c.Spawner.environment = dict(JUPYTERHUB_ACTIVITY_INTERVAL="1")
c.Spawner.poll_interval = 1
c.JupyterHub.services = [dict(name="tests", api_token={admin!r})]
c.JupyterHub.load_roles = [dict(name="tests", services=["tests"], scopes=["admin:users", "admin:servers", "tokens"])]
"""


class Hub:
    def __init__(self, root, more=""):
        self.root, ports = root, [free_port() for _ in range(3)]
        (root / "lab.py").write_text(LAB_CONFIG)
        settings = CONFIG.format(ports=ports, proxy=str(PROXY), root=str(root), admin=ADMIN)
        (root / "jupyterhub_config.py").write_text(settings + more)
        with open(root / "hub.log", "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterhub"],
                cwd=root,
                env=scratch_environment(root),
                stdout=log,
                stderr=log,
            )
        self.url = f"http://127.0.0.1:{ports[0]}/"
        self.api = Api(f"{self.url}hub/api/", ADMIN)

    def wait(self):
        def up():
            with contextlib.suppress(OSError, HttpError):
                return self.api.call("GET", "users") == []

        eventually(up, "the hub")

    def server_of(self, name):
        return self.api.call("GET", f"users/{name}")["servers"].get("")

    def spawn(self, name):
        """Returns the user's server, with a token of the user's own."""
        prepare_home(self.root / name)
        (self.root / name / "config").rename(self.root / name / ".jupyter")
        self.api.call("POST", f"users/{name}", {})
        self.api.call("POST", f"users/{name}/server", {})
        eventually(lambda: self.server_of(name)["ready"], "the server")
        return self.as_user(name)

    def as_user(self, name, **request):
        return Api(
            f"{self.url}user/{name}/",
            self.api.call("POST", f"users/{name}/tokens", request)["token"],
        )

    def log_in(self, browser, api, name, *cells):
        write_notebook(self.root / name / "a.ipynb", cells)
        page = browser.new_context().new_page()
        page.goto(f"{api.url}lab/tree/a.ipynb")
        page.get_by_label("Username").fill(name)
        page.get_by_role("button", name="Sign in").click()
        return Tab(page, api, "a.ipynb").connected()

    @contextlib.contextmanager
    def culling(self, idle_seconds):
        options = [f"--url={self.url}hub/api", f"--timeout={idle_seconds}", "--cull-every=1"]
        with subprocess.Popen(
            [sys.executable, "-m", "jupyterhub_idle_culler", *options],
            env={**scratch_environment(self.root), "JUPYTERHUB_API_TOKEN": ADMIN},
        ) as culler:
            try:
                yield
            finally:
                culler.kill()

    def close(self):
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.process.kill()
        send_signal(family, signal.SIGKILL)
        print((self.root / "hub.log").read_text()[-6000:])


@pytest.fixture
def start_hub(tmp_path, stack):
    def start(more=""):
        hub = stack.enter_context(contextlib.closing(Hub(tmp_path, more)))
        hub.wait()
        return hub

    return start


def status_of(api, *request):
    with pytest.raises(HttpError) as refusal:
        api.call(*request)
    return refusal.value.status


def test_reload_kill_and_lost_server_in_the_browser_and_users_are_kept_apart(start_hub, browser):
    hub = start_hub()
    ada, bob = hub.spawn("ada"), hub.spawn("bob")
    pace = Pace(hub.root / "ada")
    tab = hub.log_in(browser, ada, "ada", f"x = 41\n{pace.numbered(until=1)}", "x + 1")
    tab.run(0)
    more_lines_come(tab)
    tab.save()
    more_lines_come(tab.reload())
    tab.page.goto("about:blank")
    pace.go(1)
    tab.page.goto(f"{ada.url}lab/tree/a.ipynb")
    assert_each_line_came_once(tab.connected())
    tab.kernel.until(lambda health: health["snapshot"] and not health["snapshot"]["partial"])
    kill(tab.kernel)
    expect(tab.shows("recovered")).to_contain_text("killed from outside")
    assert bob.call("GET", f"{RECOVERY}/incidents") == {"incidents": []}
    assert status_of(Api(ada.url, bob.token), "GET", f"{RECOVERY}/incidents") == 403

    os.kill(hub.server_of("ada")["state"]["pid"], signal.SIGKILL)
    eventually(lambda: not hub.server_of("ada"), "the hub to notice")
    expect(tab.dialog).to_contain_text("Server unavailable or unreachable")
    with tab.page.context.expect_page() as opened:
        tab.dialog.get_by_role("button", name="Restart").click()
    eventually(lambda: (hub.server_of("ada") or {}).get("ready"), "the new server")
    tab.page.close()
    opened.value.goto(f"{ada.url}lab/tree/a.ipynb")
    tab = Tab(opened.value, ada, "a.ipynb").connected()
    expect(tab.shows("offer")).to_contain_text("The whole server ended")
    tab.click("Restore")
    tab.shows("recovered")
    tab.run(1)
    expect(tab.output(1)).to_contain_text("42")
    tab.page.context.close()


READ_ONLY = """
c.JupyterHub.custom_scopes = {"custom:kernels:read": {"description": "Read kernels"}}
c.JupyterHub.load_roles.append(dict(name="user", scopes=["self", "custom:kernels:read"]))
with open("lab.py", "a") as lab:
    lab.write('''
from jupyter_server.auth import Authorizer
class ByScope(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        scopes = {scope.partition("!")[0] for scope in user.hub_user["scopes"]}
        return "servers" in scopes or f"custom:{resource}:{action}" in scopes
c.ServerApp.authorizer_class = ByScope
''')
"""


def test_token_that_may_only_read_kernels_cannot_restore_or_acknowledge(start_hub):
    hub = start_hub(READ_ONLY)
    kernel = hub.spawn("ada").start_kernel()
    incident = kill_and_recover(kernel)
    reader = hub.as_user("ada", scopes=["access:servers!user=ada", "custom:kernels:read"])
    assert reader.call("GET", f"{RECOVERY}/incidents/{incident['id']}") == incident
    assert (
        status_of(reader, "PATCH", f"{RECOVERY}/incidents/{incident['id']}", {"acknowledged": True})
        == 403
    )
    assert status_of(reader, "POST", f"{RECOVERY}/kernels/{kernel.id}/restore", {}) == 403


def test_idle_server_is_culled_with_a_tab_open(start_hub, browser):
    hub = start_hub()
    tab = hub.log_in(browser, hub.spawn("ada"), "ada", "x = 41")
    tab.run(0)
    expect(tab.status).to_contain_text("Saved [1]")
    # JupyterLab's own polls count as activity while a tab is in view; ours must not add to them.
    tab.page.route(lambda url: "/api/" in url, lambda route: route.abort())
    for _ in range(2):
        tab.page.wait_for_event("response", lambda answer: RECOVERY in answer.url and answer.ok)
    # Longer than the time between our polls, so that they would keep the server if they counted.
    with hub.culling(idle_seconds=14):
        eventually(lambda: tab.page.evaluate("1") and not hub.server_of("ada"), "the cull")
    tab.page.context.close()

    hub.api.call("POST", "users/ada/server", {})
    eventually(lambda: hub.server_of("ada")["ready"], "the new server")
    tab.api.start_kernel(path="a.ipynb").until(lambda health: health["offer"])
    assert tab.api.call("GET", f"{RECOVERY}/incidents") == {"incidents": []}
