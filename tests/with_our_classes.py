"""A pytest plugin for jupyter_server's own tests: every server that they make has the extension."""

import os

from jupyter_server.serverapp import ServerApp

STOCK = "jupyter_server.services.kernels.kernelmanager.AsyncMappingKernelManager"
OURS = "jupyter_kernel_recovery.server.managers.RecoveringMappingKernelManager"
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
