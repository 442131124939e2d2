"""Puts our classes in place, wherever that replaces nothing of the operator's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jupyter_server.gateway.connections import GatewayWebSocketConnection
from jupyter_server.gateway.gateway_client import GatewayClient
from jupyter_server.gateway.managers import GatewayMappingKernelManager
from jupyter_server.serverapp import ServerApp
from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection

from .bodies import FeatureName, ModeName
from .connection import RelayedConnection
from .features import FEATURES
from .managers import (
    SERVICE,
    RecoveringMappingKernelManager,
    SupervisedServerKernelManager,
    Supervising,
)
from .upstream import missing_names

_STOCK_KERNEL = "jupyter_server.services.kernels.kernelmanager.ServerKernelManager"
_STOCK_GATEWAY_KERNEL = "jupyter_server.gateway.managers.GatewayKernelManager"
CONNECTION = "kernel_websocket_connection_class"
#: WebSocket classes that talk to a kernel by its manager's `client()`, and so by the relay.
_BY_CLIENT = ("jupyter_server_documents.websocket_connection.KernelWebsocketConnection",)


@dataclass(frozen=True)
class Mode:
    mode: ModeName
    detail: str
    #: In the mode `partial`: what the operator's classes cost, and why.
    costs: Mapping[FeatureName, str] = field(default_factory=dict)

    @property
    def lacking(self) -> Mapping[FeatureName, str]:
        why = f"{self.detail[:1].upper()}{self.detail[1:]}."
        return dict.fromkeys(FEATURES, why) if self.mode == "stock" else self.costs


def uses_gateway(app: ServerApp) -> bool:
    # A fresh object: the singleton does not exist yet when extensions are linked.
    return bool(GatewayClient(parent=app).gateway_enabled)


def _mode_with_gateway(app: ServerApp) -> Mode:
    """Until the gateway has been asked. `gateway.install` follows, unless this is stock."""
    outer, connection = app.kernel_manager, app.web_app.settings[CONNECTION]
    if not isinstance(outer, GatewayMappingKernelManager):
        theirs = type(outer).__name__
    elif outer.kernel_manager_class != _STOCK_GATEWAY_KERNEL:
        theirs = outer.kernel_manager_class
    elif connection is not GatewayWebSocketConnection:
        theirs = connection.__name__
    else:
        return Mode("partial", "kernels run behind a gateway, and what works depends on it")
    return Mode("stock", f"kernels run behind a gateway, by way of {theirs}, so none is supervised")


def _mode_with_connection(connection: type) -> Mode:
    theirs = f"WebSockets are served by {connection.__name__}"
    if f"{connection.__module__}.{connection.__name__}" in _BY_CLIENT:
        words = "every kernel is supervised, but nothing is kept for a WebSocket that has closed"
        return Mode("partial", f"{theirs}; {words}")
    words = "deaths are noticed, explained and repaired, but cells are not answered"
    why = f"{theirs}, whose cells get no answer unless it uses the kernel manager's client()."
    return Mode("partial", f"{theirs}; {words}", {"answers": why})


def install_outer_manager(app: ServerApp) -> None:
    """Call while extensions are linked. One that links later and sets its own still wins."""
    if not (app.trait_has_value("kernel_manager_class") or uses_gateway(app) or missing_names()):
        app.kernel_manager_class = RecoveringMappingKernelManager


def install_supervision(app: ServerApp, service: Supervising) -> Mode:
    """Call once all extensions are linked, when the classes in use are known."""
    outer = app.kernel_manager
    if missing := missing_names():
        return Mode(
            "stock", f"this version of Jupyter lacks {', '.join(missing)}; upgrade this package"
        )
    if uses_gateway(app):
        return _mode_with_gateway(app)
    if (inner := outer.kernel_manager_class) != _STOCK_KERNEL:
        return Mode("stock", f"kernels are managed by {inner}, so none is supervised")
    if any("restarter_class" in s for s in app.config.values() if isinstance(s, dict)):
        return Mode("stock", "a restarter_class is configured, so no kernel is supervised")

    setattr(outer, SERVICE, service)
    ours = SupervisedServerKernelManager
    outer.kernel_manager_class = f"{ours.__module__}.{ours.__name__}"
    if (connection := app.web_app.settings[CONNECTION]) is not ZMQChannelsWebsocketConnection:
        return _mode_with_connection(connection)
    app.web_app.settings[CONNECTION] = RelayedConnection
    if not isinstance(outer, RecoveringMappingKernelManager):
        words = "kernels are supervised, but a stopped one is culled at once"
        return Mode("partial", f"the kernel manager is {type(outer).__name__}; {words}")
    return Mode("full", "every kernel is supervised")
