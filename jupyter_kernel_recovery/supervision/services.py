"""What all supervisors of one server, or of one program, have in common."""

import asyncio
import functools
import logging
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import zmq

from ..core.incident import Incident
from ..host.processes import ProcessTable
from ..settings.options import KernelRecovery
from ..settings.spelling import SMALLEST
from ..store.disk import Disk
from ..store.snapshots import SnapshotStore, unsuitable_file_system
from ..tasks import ErrorLog, StartLimiter
from .monitor import Monitor

if TYPE_CHECKING:
    from .supervisor import Supervisor

T = TypeVar("T")


def why_no_snapshots(settings: KernelRecovery) -> str | None:
    if not settings.snapshots:
        return "Snapshots are off (KernelRecovery.snapshots)."
    if not hasattr(socket, "AF_UNIX"):
        return "Snapshots are not available on this operating system."
    folder = Path(settings.snapshot_dir)
    if settings.snapshot_dir_is_default and (kind := unsuitable_file_system(folder)):
        return (
            f"Snapshots are off, because the default folder is on {kind}. "
            "Set KernelRecovery.snapshot_dir to turn them on."
        )
    return None


class Observer:
    """How supervisors tell their owner what happens, and ask what only it knows."""

    #: Never to appear in an incident.
    secrets: tuple[str, ...] = ()
    server_id = ""

    def incident_changed(self, incident: Incident, *, is_new: bool) -> None:
        pass

    def health_changed(self, supervisor: "Supervisor") -> None:
        pass

    def activity(self, supervisor: "Supervisor") -> None:
        """A cell began or ended, or there is a new reading. This is called often."""

    def cell_stopped(self) -> None:
        pass

    def limitation(self) -> str | None:
        """What is off for all kernels just now, and why."""
        return None

    def name_of(self, kernel_id: str) -> str:
        """How to tell the user which kernel is meant."""
        return f"the kernel {kernel_id[:8]}"

    def closing(self, supervisor: "Supervisor") -> None:
        pass

    def closed(self, supervisor: "Supervisor") -> None:
        pass

    async def paths(self, kernel_id: str) -> tuple[str, ...]:
        return ()


class Services:
    def __init__(self, settings: KernelRecovery, log: logging.Logger, observer: Observer) -> None:
        self.settings, self.log, self.observer = settings, log, observer
        self.faults = ErrorLog(log)
        for words in settings.warnings:
            self.faults.warn(words, words)
        self.processes = ProcessTable()
        self.monitor = Monitor(settings, self.processes, self.faults, observer)
        #: A thread of its own: removing a large snapshot must not hold up the journal.
        self.disk = Disk(log)
        self.snapshots = SnapshotStore(Path(settings.snapshot_dir), self.disk)
        self.context: zmq.SyncContext = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, min(2**14, self.context.get(zmq.SOCKET_LIMIT)))
        #: For replacements. More at once than there are cores would only starve the server.
        self.starts = StartLimiter(max(2, os.cpu_count() or 0), seconds=1.5)
        #: Kernels that end from now on are stopping with their server.
        self.stopping = False
        self._threads = ThreadPoolExecutor(2, thread_name_prefix="kernel-recovery-host")

    @functools.cached_property
    def why_no_snapshots(self) -> str | None:
        return why_no_snapshots(self.settings)

    def keep_house(self) -> None:
        """Blocks."""
        settings = self.settings
        # A quota that lacks its unit must not cost anyone their saved work.
        is_meant = settings.snapshot_quota >= SMALLEST["snapshot_quota"]
        quota = settings.snapshot_quota if is_meant else 2**63
        self.snapshots.keep_house(settings.snapshot_days, quota, Path(settings.state_dir))

    def off_loop(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._threads.submit(work))

    async def close(self) -> None:
        await self.monitor.close()
        await self.disk.close()
        self._threads.shutdown()
        self.context.destroy(linger=0)
