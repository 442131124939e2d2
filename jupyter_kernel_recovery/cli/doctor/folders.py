"""state_dir and snapshot_dir."""

import contextlib
import stat
from collections.abc import Iterator
from pathlib import Path

from ...core.sizes import format_size
from ...settings.options import KernelRecovery
from ...store.refusals import refusal_in
from ...store.usable import why_unfit_for_snapshots, why_unwritable
from ...supervision.services import why_no_snapshots
from .check import Check

_FS_GROUP = (
    "These are the modes that Kubernetes gives for fsGroup at each start of a pod. To stop that, "
    "set fsGroupChangePolicy to OnRootMismatch in the pod's security context."
)


def checks(settings: KernelRecovery) -> Iterator[Check]:
    yield _state(settings)
    yield _snapshots(settings)
    yield from _refused(Path(settings.snapshot_dir))


def of_state(settings: KernelRecovery) -> Iterator[Check]:
    yield _state(settings)


def _state(settings: KernelRecovery) -> Check:
    if problem := why_unwritable(Path(settings.state_dir)):
        return Check(
            "state_dir",
            "problem",
            problem,
            "Set KernelRecovery.state_dir to a folder of this user's.",
        )
    return Check("state_dir", "ok", settings.state_dir)


def _snapshots(settings: KernelRecovery) -> Check:
    folder = Path(settings.snapshot_dir)
    fix = "Set KernelRecovery.snapshot_dir to a folder of this user's, on a disk with room."
    if why := why_no_snapshots(settings):
        return Check(
            "snapshot_dir", "limited", why, fix if settings.snapshots else "Turn that setting on."
        )
    if problem := why_unfit_for_snapshots(folder):
        return Check("snapshot_dir", "problem", problem, fix)
    return Check(
        "snapshot_dir", "ok", f"{folder}, with a quota of {format_size(settings.snapshot_quota)}"
    )


def _refused(root: Path) -> Iterator[Check]:
    by_command: dict[str, list[tuple[Path, str]]] = {}
    for line in sorted({file.parent for file in root.glob("*/*.snapshot")}):
        if why := refusal_in(line):
            fault, _, command = why.partition(". If ")
            by_command.setdefault(f"If {command}.", []).append((line, fault))
    for fix, lines in by_command.items():
        (line, fault), count = lines[0], len(lines)
        detail = f"those of {count} kernel{'s' * (count > 1)} are kept, but refused: {fault}"
        yield Check("snapshots", "problem", detail, fix + f" {_FS_GROUP}" * _has_fs_group(line))


def _has_fs_group(folder: Path) -> bool:
    marks = stat.S_ISGID | stat.S_IRWXG
    with contextlib.suppress(OSError):
        return folder.stat().st_mode & marks == marks
    return False
