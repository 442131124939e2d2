"""A pytest plugin for jupyter_server's own tests: every server that they make has the extension."""

import os

from jupyter_server.serverapp import ServerApp

STOCK = "jupyter_server.services.kernels.kernelmanager.AsyncMappingKernelManager"
OURS = "jupyter_kernel_recovery.server.managers.RecoveringMappingKernelManager"
#: Each is explained in docs/differences.md.
DELIBERATE = {
    "kernels/test_api.py::test_kernel_handler_startup_error",
    "kernels/test_api.py::test_kernel_handler_startup_error_pending",
    "kernels/test_cull.py::test_cull_dead",
    "sessions/test_api.py::test_create_bad",
}
#: Upstream repeats its tests with other kernel managers, beside which we stand down. The repeats
#: would test stock alone, so these are enough to show that we do.
WITH_EVERY_MANAGER = {
    "kernels/test_api.py::test_main_kernel_handler",
    "sessions/test_api.py::test_restart_kernel",
}
stock_initialize = ServerApp.initialize


def initialize(self, *arguments, **keywords):
    config = self.config.ServerApp
    self.jpserver_extensions = config.jpserver_extensions = {"jupyter_kernel_recovery": True}
    if config.get("kernel_manager_class") == STOCK:
        self.kernel_manager_class = config.kernel_manager_class = OURS
    stock_initialize(self, *arguments, **keywords)
    with open(os.environ["MODES"], "a") as modes:
        print(self.web_app.settings["page_config_data"]["kernelRecoveryMode"], file=modes)


ServerApp.initialize = initialize


def is_wanted(item):
    name = item.nodeid.removeprefix("tests/services/").partition("[")[0]
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    server = parameters.get("jp_server_config", {}).get("ServerApp", {})
    is_repeat = (
        item.path.name == "test_api.py" and server.get("kernel_manager_class", STOCK) != STOCK
    )
    return name not in DELIBERATE and (name in WITH_EVERY_MANAGER or not is_repeat)


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)
