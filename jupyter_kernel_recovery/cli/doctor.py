"""`doctor`: what works on this host, and the fix for what does not."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jupyter_core.paths import jupyter_config_path
from jupyter_server.extension.config import ExtensionConfigManager

from ..agents.python.inkernel import manifest
from ..core.sizes import format_size
from ..core.wire import to_json
from ..host.exits import watch_exit
from ..host.probe import cgroup_of, read_machine
from ..settings.options import KernelRecovery
from ..store.snapshots import is_short_of_room
from ..supervision.services import why_no_snapshots
from .report import Report
from .servers import mode_of, running_servers

_ENABLE = "Run `jupyter server extension enable jupyter_kernel_recovery`, then restart the server."
_FIXES = {
    "absent": "Install and enable the extension in that server's environment, then restart it.",
    "unreachable": "Check that the server runs, and that its token is in its runtime file.",
    "stock": "Remove the setting that it names, if you can do without it.",
    "partial": "Remove the class that it names, if you can do without it.",
}


@dataclass(frozen=True)
class Check:
    name: str
    #: ok; limited, where something works less well; or problem, which makes the exit code 1.
    status: str
    detail: str
    fix: str | None = None


def run(settings: KernelRecovery) -> Report:
    checks = [
        *_extension(settings),
        _exits(),
        *_memory(settings),
        _state(settings),
        _snapshots(settings),
    ]
    lines = []
    for check in checks:
        lines.append(f"{check.status:8} {check.name}: {check.detail}")
        lines += [f"{'':8} Fix: {check.fix}"] if check.fix else []
    ok = all(check.status != "problem" for check in checks)
    return Report({"ok": ok, "checks": to_json(checks)}, lines, ok)


def _extension(settings: KernelRecovery) -> Iterator[Check]:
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
        yield Check(
            "server",
            status,
            f"port {port}: {mode['mode']}; {mode['detail']}",
            _FIXES.get(mode["mode"]),
        )
    if not servers:
        yield Check("server", "ok", "none is running, so its mode is not known")
    for words in warnings:
        yield Check("settings", "limited", words, "Correct it, then restart the server.")


def _exits() -> Check:
    async def backend() -> str:
        watch = watch_exit(os.getpid(), lambda: None)
        watch.close()
        return watch.name

    name = asyncio.run(backend())
    if name != "polling":
        return Check("exits", "ok", f"told at once, by {name}")
    fix = "Use Linux 5.3 or later, a Python with os.pidfd_open, and a sandbox that allows it."
    return Check("exits", "limited", "seen by polling, every 50 ms", fix)


def _memory(settings: KernelRecovery) -> Iterator[Check]:
    cgroup = cgroup_of(os.getpid())
    limit = cgroup.limit() if cgroup else None
    place = f"cgroup v{cgroup.version} at {cgroup.folders[0]}" if cgroup else "no memory cgroup"
    if limit:
        yield Check(
            "memory", "ok", f"{place}; limit {format_size(limit.memory)}, set by {limit.folder}"
        )
    elif settings.memory_limit:
        yield Check(
            "memory", "ok", f"{place}; memory_limit is {format_size(settings.memory_limit)}"
        )
    else:
        words = f"{place}; no limit below the machine's {format_size(read_machine().total)}"
        fix = "Set KernelRecovery.memory_limit, or a cgroup limit, for the guard to stop cells."
        yield Check("memory", "limited", f"{words}, so the guard only warns", fix)
    if cgroup and cgroup.oom_kills() is not None:
        yield Check("oom", "ok", "an OOM kill can be confirmed")
    else:
        fix = "Run the server on Linux 4.13 or later, in a memory cgroup whose files it may read."
        yield Check("oom", "limited", "an OOM kill can only be called likely", fix)


def _unwritable(folder: Path) -> str | None:
    """Makes nothing: a folder that is not there yet is judged by the nearest that is."""
    try:
        with tempfile.TemporaryFile(dir=next(p for p in (folder, *folder.parents) if p.exists())):
            return None
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror})"


def _state(settings: KernelRecovery) -> Check:
    if problem := _unwritable(Path(settings.state_dir)):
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
    problem = _unwritable(folder)
    if not problem and is_short_of_room(next(p for p in (folder, *folder.parents) if p.exists())):
        problem = f"the disk of {folder} has less than 2 GiB free"
    try:
        if not problem and folder.exists():
            manifest.check_private(os.path.realpath(folder))
    except manifest.Refused as refusal:
        problem = str(refusal)
    if problem:
        return Check("snapshot_dir", "problem", problem, fix)
    return Check(
        "snapshot_dir", "ok", f"{folder}, with a quota of {format_size(settings.snapshot_quota)}"
    )
