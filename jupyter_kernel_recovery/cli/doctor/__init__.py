"""`doctor`: what works on this host, and the fix for what does not. Each area has a file."""

from collections.abc import Callable, Iterable

from ...core.wire import to_json
from ...settings.options import KernelRecovery
from ..report import Report
from . import exits, extension, folders, gateway, memory, startup, systemd
from .check import Check

__all__ = ["Check", "run"]

Area = Callable[[KernelRecovery], Iterable[Check]]

#: In the order in which they are shown.
AREAS: tuple[Area, ...] = (
    extension.checks,
    gateway.checks,
    exits.checks,
    memory.checks,
    systemd.checks,
    startup.checks,
    folders.checks,
)
#: Where the kernels are on another host.
NEAR_AREAS: tuple[Area, ...] = (
    extension.checks,
    gateway.checks,
    gateway.about_the_host,
    folders.of_state,
)


def run(settings: KernelRecovery) -> Report:
    areas = NEAR_AREAS if gateway.has_all_kernels(settings) else AREAS
    checks = [check for area in areas for check in area(settings)]
    lines = []
    for check in checks:
        lines.append(f"{check.status:8} {check.name}: {check.detail}")
        lines += [f"{'':8} Fix: {check.fix}"] if check.fix else []
    ok = all(check.status != "problem" for check in checks)
    return Report({"ok": ok, "checks": to_json(checks)}, lines, ok)
