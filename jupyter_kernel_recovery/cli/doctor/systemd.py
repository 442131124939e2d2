"""What systemd does to the server's unit after an OOM kill in it."""

import contextlib
import subprocess
from collections.abc import Iterator

from ...host.probe import cgroup_of
from ...settings.options import KernelRecovery
from ..servers import pids_to_examine
from .check import Check

_COSTS = {"stop": "stops the whole server", "kill": "kills the whole server"}


def checks(settings: KernelRecovery) -> Iterator[Check]:
    for pid in pids_to_examine():
        cgroup = cgroup_of(pid)
        # On cgroup v1, systemd does not hear of OOM kills.
        names = [folder.name for folder in cgroup.folders] if cgroup and cgroup.version == 2 else []
        units = [name for name in names if name.endswith((".service", ".scope"))]
        is_users = any(name.startswith("user@") for name in units[1:])
        if units and (policy := _oom_policy(units[0], is_users=is_users)):
            yield _of_policy(units[0], policy, is_users=is_users)


def _of_policy(unit: str, policy: str, *, is_users: bool) -> Check:
    words = f"{unit} has OOMPolicy={policy}"
    if policy not in _COSTS:
        return Check("systemd", "ok", words)
    return Check(
        "systemd",
        "limited",
        f"{words}, so an OOM kill of any one process {_COSTS[policy]}",
        f"Run `systemctl{' --user' * is_users} edit {unit}`, add OOMPolicy=continue under "
        f"[{unit.rpartition('.')[2].title()}], and restart it.",
    )


def _oom_policy(unit: str, *, is_users: bool) -> str:
    command = ["systemctl", *["--user"] * is_users, "show", "--value", "-pOOMPolicy", "--", unit]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    return ""
