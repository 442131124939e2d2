"""Whether the extension is enabled, and what each running server says of itself."""

from collections.abc import Iterator, Sequence

from jupyter_core.paths import jupyter_config_path
from jupyter_server.extension.config import ExtensionConfigManager

from ...core.message import Json
from ...settings.options import KernelRecovery
from ..servers import is_behind_gateway, mode_of, running_servers
from .check import Check

_ENABLE = "Run `jupyter server extension enable jupyter_kernel_recovery`, then restart the server."
_ON_GATEWAY = "Check the gateway's URL and token, and that it has this extension, in mode `full`."
_FIXES = {
    "absent": "Install and enable the extension in that server's environment, then restart it.",
    "unreachable": "Check that the server runs, and that its token is in its runtime file.",
    "stock": "Remove the setting that it names, if you can do without it.",
    "partial": "Remove the class that it names, if you can do without it.",
}


def checks(settings: KernelRecovery) -> Iterator[Check]:
    warnings = dict.fromkeys(settings.warnings)
    config = ExtensionConfigManager(read_config_path=jupyter_config_path())
    if config.get_jpserver_extensions().get("jupyter_kernel_recovery"):
        yield Check("extension", "ok", "enabled")
    else:
        yield Check("extension", "problem", "not enabled", _ENABLE)
    servers = running_servers()
    for port, api in servers.items():
        mode = mode_of(api)
        # A server may have had its settings on its command line.
        warnings.update(dict.fromkeys(mode.get("warnings", ())))
        status = {"full": "ok", "partial": "limited"}.get(mode["mode"], "problem")
        is_far = status == "limited" and is_behind_gateway(mode)
        fix = _ON_GATEWAY if is_far else _FIXES.get(mode["mode"])
        yield Check("server", status, f"port {port}: {mode['mode']}; {mode['detail']}", fix)
        if status != "problem":
            yield from _features(port, mode.get("features", ()))
    if not servers:
        yield Check("server", "ok", "none is running, so its mode is not known")
    for words in warnings:
        yield Check("settings", "limited", words, "Correct it, then restart the server.")


def _features(port: int, features: Sequence[Json]) -> Iterator[Check]:
    if working := [feature["name"] for feature in features if feature["works"]]:
        yield Check("features", "ok", f"port {port}: {', '.join(working)}")
    lacking: dict[str, list[str]] = {}
    for feature in (feature for feature in features if not feature["works"]):
        lacking.setdefault(feature["reason"], []).append(feature["name"])
    for reason, names in lacking.items():
        detail = f"port {port}: no {', '.join(names)}. {reason}"
        yield Check("features", "limited", detail, "Change what that names, if you need this.")
