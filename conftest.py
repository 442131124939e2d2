"""Fixtures for the server's tests and the browser's."""

import contextlib
import functools
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from scenes import LEAN, OWN_PORTS, check_log

from tests.support import faults
from tests.support.client import Kernel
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

#: What `--quick` runs: the tests that need no server, and a few real deaths.
QUICK = (
    "tests/core/",
    "tests/host/",
    "tests/inkernel/",
    "tests/supervision/",
    "tests/store/",
    "tests/test_generated_api.py",
    "tests/test_settings.py",
    "tests/server/test_slow_client.py",
    "tests/server/test_deaths.py::test_kill_",
    "tests/server/test_diagnosis.py::test_real_oom_kill_",
    "tests/server/test_diagnosis.py::test_segfault_",
    "tests/server/test_restore.py::test_identity_",
    "tests/headless/test_kernel.py::test_death_raises_",
)
#: Each goes to the front of one worker's share, so that none is left to run alone at the end, and
#: so that the browser's tests, which keep a core busy, run beside tests that mostly wait.
LONGEST = (
    "ui-tests/test_recovery.py",
    "ui-tests/test_everywhere.py",
    "ui-tests/test_bad_proxy.py",
    "ui-tests/test_coming_back.py",
    "tests/test_upstream.py",
    "tests/test_packaging.py",
    "ui-tests/test_connection.py",
    "ui-tests/test_hub.py",
    "tests/test_soak.py",
    "tests/server/test_library_settings.py",
    "tests/test_continuation.py",
    "ui-tests/test_continue.py",
    "ui-tests/test_protection.py",
    "ui-tests/test_shared_notebooks.py",
)
#: On a kernel's path, it saves a third of the time that the kernel takes to start and to stop.
LEAN_KERNELS = str(Path(__file__).parent / "tests" / "lean")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="few of the tests that need a server")
    parser.addoption("--method", default="auto", help="the snapshot_method of servers")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and collection_path.name.startswith("test_"):
        file = collection_path.relative_to(config.rootpath).as_posix()
        return not any(file.startswith(name.partition("::")[0]) for name in QUICK) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if item.nodeid.startswith(QUICK)]
    workers, total = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)), len(items)
    if workers:
        groups = [[item for item in items if item.nodeid.startswith(name)] for name in LONGEST]
        items[:] = [item for item in items if not item.nodeid.startswith(LONGEST)]
        front = 0
        for worker in range(workers):
            items[front:front] = itertools.chain(*groups[worker::workers])
            # As xdist's worksteal deals them.
            front += (total - front) // (workers - worker)


def pytest_configure(config):
    exec(OWN_PORTS, {})
    if hasattr(config, "workerinput") and sys.platform == "linux":
        # Processors are shared among sessions: all workers together would get one kernel's share.
        os.setsid()
    # Under nohup, kernels would inherit the ignoring of this signal. A handler is not inherited.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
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
def kernel_path(request):
    """The PYTHONPATH of the test's kernels."""
    lean = [] if request.node.get_closest_marker("whole_kernels") else [LEAN_KERNELS]
    return os.pathsep.join([*lean, os.environ["PYTHONPATH"]])


@pytest.fixture
def snapshot_method(request):
    """The snapshot_method of the test's servers. A test may parametrize it."""
    return request.config.getoption("method")


def lean_config(kernel_path, snapshot_method):
    chosen = f"c.KernelRecovery.snapshot_method = {snapshot_method!r}\n"
    return f"{LEAN}{chosen}import os; os.environ['PYTHONPATH'] = {kernel_path!r}\n"


@pytest.fixture
def serve(tmp_path, stack, template, kernel_path, snapshot_method):
    """Starts a server of the test's own. Keywords in `settings` are KernelRecovery's."""

    def start(*arguments, settings=None, home=tmp_path, config="", faulty=False, **options):
        flags = [f"--KernelRecovery.{name}={value}" for name, value in (settings or {}).items()]
        path = options.get("env", {}).get("PYTHONPATH", kernel_path)
        lean = (
            "" if options.get("app") or options.get("stock") else lean_config(path, snapshot_method)
        )
        config = OWN_PORTS + lean + config
        server = Server(home, *arguments, *flags, config=config, template=template, **options)
        # Stock has races of its own, such as a replay to a socket that has just closed.
        stack.callback(lambda: faulty or options.get("stock") or check_log(server.log))
        return stack.enter_context(server)

    return start


@pytest.fixture(scope="session")
def shared_servers(tmp_path_factory, template):
    """One for each config, started when it is first needed."""

    @functools.cache
    def start(config):
        home = tmp_path_factory.mktemp("shared")
        return stack.enter_context(Server(home, config=OWN_PORTS + config, template=template))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def shared_config():
    """A module may add to the config of `server`."""
    return ""


@pytest.fixture
def server(shared_servers, kernel_path, snapshot_method, shared_config):
    """A server with no settings. Each test's kernels are shut down after it."""
    shared_server = shared_servers(lean_config(kernel_path, snapshot_method) + shared_config)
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
def home(tmp_path, monkeypatch, kernel_path):
    """Keeps what this process and its kernels write inside the test's folder."""
    for name, value in scratch_environment(tmp_path).items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", kernel_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def linux():
    if sys.platform != "linux":
        pytest.skip("needs Linux")
