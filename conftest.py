"""Fixtures for the server's tests and the browser's."""

import contextlib
import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from scenes import LEAN, OWN_PORTS, check_log

from jupyter_kernel_recovery.cli.client import Kernel
from tests.support import faults
from tests.support.server import Server, scratch_environment
from tests.support.ssh import Sshd, Tunnel
from tests.support.template import Template

pytest_plugins = ["pytest_jupyter.jupyter_server"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    exec(OWN_PORTS, {})
    hidden = str(config.rootpath / "tests" / "hidden")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hidden, os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except faults.Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture
def jp_server_cleanup():
    """In place of pytest-jupyter's, which makes a server for every test in order to clean it."""


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def template():
    """None where a fork without an exec is not safe."""
    if sys.platform != "linux":
        yield None
        return
    with contextlib.closing(Template()) as template:
        yield template


@pytest.fixture
def serve(tmp_path, stack, template):
    """Starts a server of the test's own. Keywords in `settings` are KernelRecovery's."""

    def start(*arguments, settings=None, home=tmp_path, config="", faulty=False, **options):
        flags = [f"--KernelRecovery.{name}={value}" for name, value in (settings or {}).items()]
        lean = "" if options.get("app") or options.get("stock") else LEAN
        config = OWN_PORTS + lean + config
        server = Server(home, *arguments, *flags, config=config, template=template, **options)
        # Stock has races of its own, such as a replay to a socket that has just closed.
        stack.callback(lambda: faulty or options.get("stock") or check_log(server.log))
        return stack.enter_context(server)

    return start


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared"), config=OWN_PORTS + LEAN) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A server with no settings. Each test's kernels are shut down after it."""
    before = len(shared_server.log)
    yield shared_server
    for model in shared_server.api.call("GET", "api/kernels"):
        Kernel(shared_server.api, model["id"]).shutdown()
    check_log(shared_server.log[before:])


@pytest.fixture
def folder(server, tmp_path):
    """The kernel's working folder."""
    (server.root / tmp_path.name).mkdir()
    return server.root / tmp_path.name


@pytest.fixture
def kernel(server, folder):
    return server.api.start_kernel(path=f"{folder.name}/test.ipynb")


@pytest.fixture
def client(kernel):
    with contextlib.closing(kernel.connect()) as connection:
        yield connection


@pytest.fixture
def sshd(tmp_path, stack):
    try:
        return stack.enter_context(contextlib.closing(Sshd(tmp_path / "ssh")))
    except faults.Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture
def tunnel_to(sshd, stack):
    return lambda server: stack.enter_context(contextlib.closing(Tunnel(sshd, server.port)))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Keeps what this process and its kernels write inside the test's folder."""
    for name, value in scratch_environment(tmp_path).items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def linux():
    if sys.platform != "linux":
        pytest.skip("needs Linux")
