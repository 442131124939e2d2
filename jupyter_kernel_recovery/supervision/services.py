"""What all supervisors of one server, or of one program, have in common."""

import asyncio
import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import zmq

from ..core import explain
from ..error_log import ErrorLog
from ..host.processes import ProcessTable
from ..memory.monitor import Monitor
from ..process.limiter import StartLimiter
from ..settings.options import KernelRecovery
from ..settings.spelling import SMALLEST
from ..store.catalog import Catalog
from ..store.disk import Disk
from ..store.housekeeping import Rules
from ..store.snapshots import unsuitable_file_system
from ..tasks import Threads, happens

T = TypeVar("T")


def why_no_snapshots(settings: KernelRecovery) -> str | None:
    if not settings.snapshots:
        return "Snapshots are off (KernelRecovery.snapshots)."
    folder = Path(settings.snapshot_dir)
    if settings.snapshot_dir_is_default and (kind := unsuitable_file_system(folder)):
        return (
            f"Snapshots are off, because the default folder is on {kind}. "
            "Set KernelRecovery.snapshot_dir to turn them on."
        )
    return None


@dataclass(frozen=True)
class Options:
    """What a program asks of one kernel's supervisor, beyond the settings."""

    #: So that a call which is cancelled while it waits can still be taken back.
    one_cell_at_a_time: bool = False
    save_every_cell: bool = False
    #: A shutdown ends the kernel's workers too, as a death does.
    retire_orphans_at_shutdown: bool = False


class Application:
    """What only the server, or the program, knows."""

    #: Never to appear in an incident.
    secrets: tuple[str, ...] = ()
    #: Empty for a program.
    server_id = ""

    def limitation(self) -> str | None:
        """What is off for all kernels just now, and why."""
        return None

    def name_of(self, kernel_id: str) -> str:
        """How to tell the user which kernel is meant."""
        return f"the kernel {kernel_id[:8]}"

    async def read_catalog(self) -> None:
        """Return once what earlier kernels left is known, or is taking too long."""

    def notebook_at(self, kernel_id: str, session_name: str) -> str | None:
        """The path that snapshots have for the notebook of a kernel's JPY_SESSION_NAME."""
        return None

    def restart_route(self, kernel_id: str) -> str | None:
        return None

    async def paths(self, kernel_id: str) -> tuple[str, ...]:
        return ()

    def title_of(self, kernel_id: str) -> str | None:
        """Of its console, as of the last call of `paths`. None if it serves a notebook."""
        return None


class Services:
    def __init__(
        self,
        settings: KernelRecovery,
        log: logging.Logger,
        application: Application,
        threads: Threads = ThreadPoolExecutor,
    ) -> None:
        self.settings, self.application, self.errors = settings, application, ErrorLog(log)
        for words in settings.warnings:
            self.errors.warn(words, words)
        self.processes = ProcessTable()
        self.monitor = Monitor(settings, self.processes, self.errors, application.name_of, threads)
        #: A thread of its own: removing a large snapshot must not hold up the journal.
        self.disk = Disk(log, threads)
        # A quota that lacks its unit must not cost anyone their saved work.
        is_meant = settings.snapshot_quota >= SMALLEST["snapshot_quota"]
        rules = Rules(
            settings.snapshot_days,
            settings.snapshot_quota if is_meant else None,
            Path(settings.state_dir) if application.server_id else None,
            log,
        )
        self.catalog = Catalog(Path(settings.snapshot_dir), self.disk, rules)
        self.context: zmq.SyncContext = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, min(2**14, self.context.get(zmq.SOCKET_LIMIT)))
        #: For replacements. More at once than there are cores would only starve the server.
        self.starts = StartLimiter(max(2, os.cpu_count() or 0), seconds=1.5)
        self._stopping = asyncio.Event()
        self._threads = threads(2, "kernel-recovery-host")
        #: Apart, since a look at a kernel whose disk hangs may hang too, and a death must not wait.
        self._lookers = threads(4, "kernel-recovery-look")

    @functools.cached_property
    def why_no_snapshots(self) -> str | None:
        return why_no_snapshots(self.settings)

    @property
    def stopping(self) -> bool:
        """Kernels that end from now on are stopping with their server, or their program."""
        return self._stopping.is_set()

    @property
    def server_stops(self) -> bool:
        return self.stopping and bool(self.application.server_id)

    @property
    def why_shut_down(self) -> str:
        return explain.SERVER_STOPPED if self.server_stops else explain.SHUT_DOWN

    def off_loop(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._threads.submit(work))

    def look(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._lookers.submit(work))

    def begin_to_stop(self) -> None:
        self._stopping.set()

    async def wait_for_stop(self, seconds: float) -> None:
        if self.application.server_id:
            await happens(self._stopping, seconds)

    async def close(self) -> None:
        await self.monitor.close()
        await self.disk.close()
        self._threads.shutdown()
        self._lookers.shutdown(wait=False)
        self.context.destroy(linger=0)
