"""The settings, `c.KernelRecovery.*`."""

import os
from typing import Any

from jupyter_core.paths import jupyter_data_dir
from traitlets import Bool, Enum, Float, Integer, TraitError, TraitType, Unicode, default
from traitlets.config import Configurable

from ..core.sizes import GiB, parse_size
from ..host.system import HOST
from . import spelling


class _Size(TraitType[Any, Any]):
    def validate(self, obj: Any, value: Any) -> int:
        try:
            return parse_size(value)
        except ValueError as error:
            raise TraitError(f"KernelRecovery.{self.name}: {error}") from None


class _Folder(Unicode[str, str | os.PathLike[str]]):
    def validate(self, obj: Any, value: Any) -> str:
        if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
            raise TraitError(f"KernelRecovery.{self.name}: {value!r:.60} is not a folder's path")
        return os.path.abspath(os.path.expanduser(os.path.expandvars(value)))


def default_snapshot_dir() -> str:
    return os.path.abspath(os.path.expanduser(HOST.cache_folder() / "jupyter-kernel-recovery"))


class KernelRecovery(Configurable):
    auto_restart = Bool(True, config=True, help="Start a new kernel after a death.")
    restart_limit = Integer(
        1, min=0, config=True, help="Automatic restarts in a row with no new cell between."
    )
    queued_cells = Enum(
        ["auto", "run", "abort"],
        "auto",
        config=True,
        help="What happens to cells that never started. 'auto' follows stop_on_error.",
    )
    orphans = Enum(
        ["attached", "all", "none"],
        "attached",
        config=True,
        help="Which descendants of a dead kernel are ended. 'attached' spares other sessions.",
    )
    snapshots = Bool(True, config=True, help="Save variables to disk, to restore after a death.")
    snapshot_method = Enum(
        ["auto", "fork", "inline"],
        "auto",
        config=True,
        help="How a Python kernel saves. 'auto' forks where it can, and otherwise saves inline.",
    )
    snapshot_dir = _Folder(config=True, help="Where snapshots are kept.")
    snapshot_quota = _Size(config=True, help="The room that all snapshots together may take.")
    snapshot_days = Float(7, min=0, config=True, help="How long a snapshot stays on offer.")
    memory_guard = Enum(
        ["protect", "warn", "off"],
        "protect",
        config=True,
        help="'protect' warns, then stops a cell that would not fit; 'warn' only warns.",
    )
    memory_limit = _Size(None, allow_none=True, config=True, help="A ceiling for each kernel.")
    recycle_above = _Size(
        None, allow_none=True, config=True, help="Restart an idle kernel that holds more than this."
    )
    state_dir = _Folder(config=True, help="Where the incident journal is kept.")

    def __init__(self, **kwargs: Any) -> None:
        """Raises TraitError or ValueError for a bad value, naming the setting."""
        try:
            super().__init__(**kwargs)
        except ValueError as error:
            # Text from the command line that is not a number fails with no name attached.
            given = self.config.get("KernelRecovery", {})
            named = [
                n for n, v in given.items() if isinstance(v, str) and repr(str(v)) in str(error)
            ]
            raise TraitError(f"KernelRecovery.{', '.join(named)}: {error}") from None
        self.snapshot_dir_is_default = not self.trait_has_value("snapshot_dir")
        typed = {**self.config.get("KernelRecovery", {}), **kwargs}
        #: Of settings that are probably not what was meant. Each is obeyed as it stands.
        self.warnings = list(spelling.of_names(self.config, self.trait_names(config=True)))
        for name in sorted(typed.keys() & spelling.SMALLEST.keys()):
            self.warnings += spelling.of_size(name, typed[name], getattr(self, name))
        for name in sorted(typed.keys() & {"snapshot_dir", "state_dir"}):
            self.warnings += spelling.of_folder(name, typed[name], getattr(self, name))

    @default("snapshot_dir")
    def _default_snapshot_dir(self) -> str:
        return default_snapshot_dir()

    @default("snapshot_quota")
    def _default_snapshot_quota(self) -> int:
        return GiB if os.environ.get("JUPYTERHUB_API_URL") else 8 * GiB

    @default("state_dir")
    def _default_state_dir(self) -> str:
        return os.path.join(jupyter_data_dir(), "kernel-recovery")
