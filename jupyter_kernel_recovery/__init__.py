"""Notice, explain, answer and repair the death of a Jupyter kernel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .core.incident import Incident as Incident
    from .headless.batch import RecoveringKernelManager as RecoveringKernelManager
    from .headless.batch import RecoveringNotebookClient as RecoveringNotebookClient
    from .headless.blocking import BlockingRecoveringKernel as BlockingRecoveringKernel
    from .headless.errors import CellNotRun as CellNotRun
    from .headless.errors import CellTimeout as CellTimeout
    from .headless.errors import KernelBusy as KernelBusy
    from .headless.errors import KernelDied as KernelDied
    from .headless.errors import SnapshotError as SnapshotError
    from .headless.kernel import RecoveringKernel as RecoveringKernel
    from .headless.result import CellError as CellError
    from .headless.result import Output as Output
    from .headless.result import Result as Result

#: Imported on first use: the server needs none of them, and some need nbclient.
_MODULES = {
    "core.incident": ("Incident",),
    "headless.batch": ("RecoveringKernelManager", "RecoveringNotebookClient"),
    "headless.blocking": ("BlockingRecoveringKernel",),
    "headless.errors": ("CellNotRun", "CellTimeout", "KernelBusy", "KernelDied", "SnapshotError"),
    "headless.kernel": ("RecoveringKernel",),
    "headless.result": ("CellError", "Output", "Result"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from .server.extension import KernelRecoveryExtension

    return [{"module": __name__, "app": KernelRecoveryExtension}]


def _jupyter_labextension_paths() -> list[dict[str, str]]:
    return [{"src": "labextension", "dest": "jupyter-kernel-recovery"}]
