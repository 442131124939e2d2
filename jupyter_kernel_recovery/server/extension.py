"""The entry point that jupyter_server loads."""

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from traitlets import TraitError

from ..settings.options import KernelRecovery
from .gateway.far_routes import FAR_ROUTES
from .handlers import ROUTES
from .mode import install_outer_manager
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
        kinds = {**ROUTES, **FAR_ROUTES}
        routes = [(f"{base}/{path}", kind, {"service": service}) for path, kind in kinds.items()]
        app.web_app.add_handlers(".*$", routes)
        # Tells the Lab extension to take over from the stock dialogs.
        page_config = app.web_app.settings.setdefault("page_config_data", {})
        page_config["kernelRecoveryMode"] = service.mode.mode
        log = app.log.warning if missing_names() else app.log.info
        log("jupyter_kernel_recovery | %s mode: %s.", service.mode.mode, service.mode.detail)

    async def stop_extension(self) -> None:
        if self.service:
            await self.service.stop()
