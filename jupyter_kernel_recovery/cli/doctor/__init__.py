"""`doctor`: what works on this host, and the fix for what does not. Each area has a file."""

from collections.abc import Callable, Iterable

from ...core.wire import to_json
from ...settings.options import KernelRecovery
from ..report import Report
from . import exits, extension, folders, gateway, memory, startup, systemd
from .check import Check

__all__ = ["Check", "run"]

#: In the order in which they are shown.
AREAS: tuple[Callable[[KernelRecovery], Iterable[Check]], ...] = (
    extension.checks,
    gateway.checks,
    exits.checks,
    memory.checks,
    systemd.checks,
    startup.checks,
    folders.checks,
)


def run(settings: KernelRecovery) -> Report:
    checks = [check for area in AREAS for check in area(settings)]
    lines = []
    for check in checks:
        lines.append(f"{check.status:8} {check.name}: {check.detail}")
        lines += [f"{'':8} Fix: {check.fix}"] if check.fix else []
    ok = all(check.status != "problem" for check in checks)
    return Report({"ok": ok, "checks": to_json(checks)}, lines, ok)
