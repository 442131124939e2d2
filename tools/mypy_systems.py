"""A plugin for `mypy --platform`, whose own config cannot depend on the platform.

Every system imports these modules, and only some call what is in them. Elsewhere, they may name
what that system lacks. On Linux they are checked in full.
"""

from mypy.options import Options
from mypy.plugin import Plugin

_INKERNEL = "agents.python.inkernel"
_ONLY_LINUX = (
    *("host.linux", "host.alarms", "host.waits", "host.exits.pidfd"),
    *(f"{_INKERNEL}.{name}" for name in ("fork", "forks", "holder", "writer", "worker", "detach")),
    *(f"{_INKERNEL}.{name}" for name in ("linux", "procfs", "steps")),
    *(f"{_INKERNEL}.sandbox.{name}" for name in ("seccomp", "landlock")),
)
_UNUSED_ON = {"darwin": _ONLY_LINUX, "win32": (*_ONLY_LINUX, "host.posix", f"{_INKERNEL}.taps")}
_MISSING_NAMES = ["attr-defined", "name-defined", "no-any-return", "unused-ignore"]


class Systems(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        for name in _UNUSED_ON.get(options.platform, ()):
            options.per_module_options[f"jupyter_kernel_recovery.{name}"] = {
                "disable_error_code": _MISSING_NAMES,
                "enable_error_code": [],
            }
        options.build_per_module_cache()


def plugin(_version: str) -> type[Plugin]:
    return Systems
