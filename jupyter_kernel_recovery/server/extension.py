"""The entry point that jupyter_server loads."""

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from traitlets import TraitError

from ..settings.options import KernelRecovery
from .gateway.far_routes import FAR_ROUTES
from .gateway.install import install_gateway
from .handlers import ROUTES
from .mode import install_outer_manager, uses_gateway
from .operations import PREFIX
from .service import RecoveryService
from .upstream import missing_names


class KernelRecoveryExtension(ExtensionApp):
    name = "jupyter_kernel_recovery"
    service: RecoveryService | None = None

    def _link_jupyter_server_extension(self, serverapp: ServerApp) -> None:
        super()._link_jupyter_server_extension(serverapp)
        install_outer_manager(serverapp)

    def initialize_handlers(self) -> None:
        """Not initialize_settings: the web application's settings are overwritten after that."""
        app = self.serverapp
        assert app
        try:
            settings = KernelRecovery(parent=app)
        except TraitError as error:
            # An exception would only be logged, and the server would start without us.
            app.log.critical("Bad KernelRecovery setting: %s", error)
            raise SystemExit(1) from None
        self.service = service = RecoveryService(app, settings)
        base = url_path_join(app.base_url, PREFIX)
        is_near = uses_gateway(app) and service.mode.mode != "stock"
        parts: dict[str, object] = {"service": service}
        if is_near:
            parts["gateway"] = install_gateway(app, service)
        kinds = ROUTES if uses_gateway(app) else {**ROUTES, **FAR_ROUTES}
        routes = [(f"{base}/{path}", kind, parts) for path, kind in kinds.items()]
        app.web_app.add_handlers(".*$", routes)
        # Tells the Lab extension to take over from the stock dialogs.
        page_config = app.web_app.settings.setdefault("page_config_data", {})
        page_config["kernelRecoveryMode"] = service.mode.mode
        if is_near:
            page_config["kernelRecoveryGateway"] = True
        log = app.log.warning if missing_names() else app.log.info
        log("jupyter_kernel_recovery | %s mode: %s.", service.mode.mode, service.mode.detail)

    async def stop_extension(self) -> None:
        if self.service:
            await self.service.stop()
