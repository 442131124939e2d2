"""How this host tells of a kernel's exit."""

import asyncio
import os
from collections.abc import Iterator

from ...host.exits import watch_exit
from ...settings.options import KernelRecovery
from .check import Check


def checks(settings: KernelRecovery) -> Iterator[Check]:
    name = asyncio.run(_backend())
    if name != "polling":
        yield Check("exits", "ok", f"told at once, by {name}")
    else:
        fix = "Use Linux 5.3 or later, a Python with os.pidfd_open, and a sandbox that allows it."
        yield Check("exits", "limited", "seen by polling, every 50 ms", fix)


async def _backend() -> str:
    watch = watch_exit(os.getpid(), lambda: None)
    watch.close()
    return watch.name
