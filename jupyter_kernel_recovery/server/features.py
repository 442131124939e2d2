"""What works in this installation, for `GET status` and `doctor`."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import get_args

from ..host.probe import cgroup_of
from ..settings.options import KernelRecovery
from ..store.usable import why_unfit_for_snapshots
from ..supervision.services import why_no_snapshots
from .bodies import Feature, FeatureName

FEATURES: tuple[FeatureName, ...] = get_args(FeatureName)


def features(lacking: Mapping[FeatureName, str]) -> tuple[Feature, ...]:
    """All of them. `lacking` has the reason for each that does not work."""
    return tuple(Feature(name, name not in lacking, lacking.get(name)) for name in FEATURES)


def lacking_on_this_host(settings: KernelRecovery) -> dict[FeatureName, str]:
    """Blocks. A kernel's health tells of what is true of that kernel alone."""
    reasons: dict[FeatureName, str | None] = {
        "restore": _why_no_restore(settings),
        "guard": _why_no_guard(settings),
    }
    return {name: why for name, why in reasons.items() if why}


def beside_extensions(offered: tuple[Feature, ...], enabled: Container[str]) -> tuple[Feature, ...]:
    """What a gateway offers, less what an extension of the near server cannot use."""
    if "jupyter_server_nbmodel" not in enabled:
        return offered
    why = "jupyter-server-nbmodel cannot run cells through a gateway, as on stock."
    lacking = {each.name: each.reason for each in offered if each.reason}
    return features({**lacking, "server_side_execution": why})


def _why_no_restore(settings: KernelRecovery) -> str | None:
    if why := why_no_snapshots(settings):
        return why
    problem = why_unfit_for_snapshots(Path(settings.snapshot_dir))
    return problem and f"No snapshot can be saved: {problem}."


def _why_no_guard(settings: KernelRecovery) -> str | None:
    if settings.memory_guard != "protect":
        return f"KernelRecovery.memory_guard is {settings.memory_guard!r}, so no cell is stopped."
    if settings.memory_limit or ((cgroup := cgroup_of(os.getpid())) and cgroup.limit()):
        return None
    return (
        "Neither a cgroup nor KernelRecovery.memory_limit gives this server a limit, so the guard "
        "only warns, except of a kernel that has a cgroup of its own."
    )
