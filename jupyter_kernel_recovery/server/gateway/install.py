"""Puts our classes in place of stock's for a gateway."""

from jupyter_server.serverapp import ServerApp

from ..mode import CONNECTION
from ..service import RecoveryService
from .connection import GatewayConnection
from .manager import GATEWAY, RecoveringGatewayKernelManager
from .service import GatewayService


def install_gateway(app: ServerApp, service: RecoveryService) -> GatewayService:
    """Nothing is asked of the gateway here, so the server starts without it."""
    gateway, ours = GatewayService(app, service), RecoveringGatewayKernelManager
    setattr(app.kernel_manager, GATEWAY, gateway)
    app.kernel_manager.kernel_manager_class = f"{ours.__module__}.{ours.__name__}"
    app.web_app.settings[CONNECTION] = GatewayConnection
    return gateway
