"""A near server, with a proxy between it and its gateway. Tests share each pair."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from scenes import LEAN, OWN_PORTS, check_log

from tests.support.client import Kernel
from tests.support.gateways import QUICK_RESTARTS, KernelGateway, near_config
from tests.support.proxy import Proxy
from tests.support.server import Server

LEAN_KERNELS = str(Path(__file__).parents[1] / "lean")
#: A route that runs a cell by the server's own client; and an authorizer that a header narrows.
NEAR = """
import json, sys
from jupyter_server.auth import Authorizer
from jupyter_server.base.handlers import APIHandler

class Own(APIHandler):
    async def post(self, kernel_id):
        client = self.kernel_manager.get_kernel(kernel_id).client()
        await client.start_channels()
        replies = []
        for code in self.get_json_body()["cells"]:
            msg_id = client.execute(code)
            while (reply := await client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != msg_id: pass
            replies.append(reply["content"].get("ename", "ok"))
        client.stop_channels()
        self.finish(json.dumps(replies))

sys.modules["own"] = own = type(sys)("own")
own._jupyter_server_extension_points = lambda: [{"module": "own"}]
own._load_jupyter_server_extension = lambda app, Own=Own: app.web_app.add_handlers(".*$", [("/own/(.*)", Own)])
c.ServerApp.jpserver_extensions["own"] = True

class ByArgument(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.get_argument("deny", "") != f"{action}-{resource}"

c.ServerApp.authorizer_class = ByArgument
"""
#: It logs the headers of each request, and has a limit for the guard on any machine.
FAR = """
from jupyter_server.auth import Authorizer

class Telling(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        print("asked", handler.request.uri, dict(handler.request.headers), file=__import__("sys").stderr)
        return True

c.ServerApp.authorizer_class = Telling
c.KernelRecovery.memory_limit = "4G"
"""


@dataclass
class Pair:
    near: Server
    proxy: Proxy
    far: Server | KernelGateway


@pytest.fixture(autouse=True)
def _only_linux(linux):
    """The tests freeze processes, and Kernel Gateway is tried nowhere else."""


@pytest.fixture(scope="package")
def pairs(tmp_path_factory, template):
    path = os.pathsep.join([LEAN_KERNELS, os.environ["PYTHONPATH"]])
    lean = f"{OWN_PORTS}{LEAN}import os; os.environ['PYTHONPATH'] = {path!r}\n"

    @functools.cache
    def start(kind):
        home = tmp_path_factory.mktemp("gateway")
        if kind == "Kernel Gateway":
            far = KernelGateway(home / "far", OWN_PORTS + QUICK_RESTARTS, path)
        else:
            config = lean + (QUICK_RESTARTS if kind == "stock" else FAR)
            far = Server(home / "far", config=config, stock=kind == "stock", template=template)
        stack.enter_context(far)
        proxy = stack.enter_context(contextlib.closing(Proxy(far.port)))
        config = lean + NEAR + near_config(proxy.url, far.token)
        return Pair(
            stack.enter_context(Server(home / "near", config=config, template=template)), proxy, far
        )

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def kind():
    """Of gateway: "ours", "Kernel Gateway" or "stock"."""
    return "ours"


@pytest.fixture
def pair(pairs, kind):
    pair = pairs(kind)
    before = len(pair.near.log), len(pair.far.log)
    yield pair
    pair.proxy.refuses = False
    for api in (pair.near.api, pair.far.api):
        for model in api.call("GET", "api/kernels"):
            Kernel(api, model["id"]).shutdown()
    check_log(pair.near.log[before[0] :])
    if kind == "ours":
        check_log(pair.far.log[before[1] :])


@pytest.fixture
def server(pair):
    """So that `kernel` and `client` are the near server's."""
    return pair.near


@pytest.fixture
def near_server(serve, tmp_path):
    """Starts one of the test's own."""

    def start(far, name="near", config="", **options):
        config += near_config(far.api.url, far.token)
        return serve(home=tmp_path / name, config=config, **options)

    return start
