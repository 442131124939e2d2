"""One folder of snapshots, and the writers that are at work in it."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil

from ..agents.python.inkernel import layout, manifest
from ..core.health import SnapshotInfo
from ..host import processes
from ..host.exits import ExitWatch, watch_exit
from ..host.processes import Family
from ..store.snapshots import is_intact, newest, stamp
from ..tasks import Tasks, happens
from .services import Services

#: Seconds that a writer may stand still, may take to leave its kernel behind, and may take in all.
_STILL, _DETACH, _LONGEST = 5.0, 10.0, 1800.0
#: Seconds between looks at it, and for it to go once it is killed.
_LOOK, _KILLED = 0.5, 5.0


class Shelf:
    def __init__(self, folder: Path, services: Services, on_change: Callable[[], None]) -> None:
        self.folder = folder
        self.info: SnapshotInfo | None = None
        #: There are snapshots, but all are damaged or unsafe. A restore would say why.
        self.refused = False
        #: Variables that crashed or hung a restore from the newest snapshot, and why.
        self.skip: dict[str, str] = {}
        self._services, self._on_change = services, on_change
        self._tasks = Tasks(services.faults)
        self._writers: dict[ExitWatch, Family] = {}
        self._unsettled = 0
        self._stamp: object = None
        #: No writer is at work, and `info` is up to date.
        self.settled = asyncio.Event()
        self.settled.set()

    @property
    def has_or_expects_snapshot(self) -> bool:
        return self.info is not None or not self.settled.is_set()

    @property
    def has_writer(self) -> bool:
        return bool(self._writers)

    def watch_writer(self, pid: int, family: Family) -> None:
        """A writer outlives its kernel, so the host has to say when it is done."""

        def finished() -> None:
            if self._writers.pop(watch, None):
                watch.close()
                family.writers.pop(pid, None)
                self.refresh()
                self._unsettled -= 1

        async def bound(writer: psutil.Process) -> None:
            await _until_over_or_stuck(writer, watch)
            if not watch.exited.is_set():
                processes.send_signal([writer], processes.KILL)
                # One that is stuck in a disk does not even die. Nothing more may wait for it.
                await happens(watch.exited, _KILLED)
                finished()

        if process := processes.find_process(pid):
            family.writers[pid] = process
        self._unsettled += 1
        self.settled.clear()
        watch = watch_exit(pid, finished)
        self._writers[watch] = family
        if process:
            self._tasks.spawn("watching a writer", bound(process))

    async def has_lost_files(self) -> bool:
        def look() -> bool:
            if (now := stamp(self.folder)) == self._stamp:
                return False
            lost = not is_intact(self.folder) or (had and not manifest.names(str(self.folder)))
            self._stamp = None if lost else now
            return lost

        had = self.info is not None
        return await self._services.disk.run(look)

    def refresh(self) -> None:
        self._unsettled += 1
        self.settled.clear()
        self._tasks.spawn("reading a snapshot's manifest", self._refresh())

    def end_writers(self) -> None:
        for watch, family in self._writers.items():
            processes.send_signal(filter(None, [family.writers.get(watch.pid)]), processes.KILL)

    async def give_up(self, *, keep: bool) -> None:
        """Remove the folder, or with `keep` leave it to be offered later."""
        if not keep or not await happens(self.settled, 2):
            self.end_writers()
            await happens(self.settled, 2)
        await self._tasks.close()
        for watch in self._writers:
            watch.close()
        store = self._services.snapshots
        self._services.disk.later(
            "snapshot_dir", lambda: store.retire(self.folder) if keep else store.remove(self.folder)
        )
        await self._services.disk.flush(2)

    def empty(self) -> None:
        self._services.disk.later(
            "snapshot_dir", lambda: self._services.snapshots.empty(self.folder)
        )
        self.refresh()

    async def _refresh(self) -> None:
        try:
            names, (info, _) = await self._services.disk.run(
                lambda: (manifest.names(str(self.folder)), newest(self.folder))
            )
            self.refused = bool(names) and info is None
            if info != self.info:
                self.info, self.skip = info, {}
        finally:
            self._unsettled -= 1
            if not self._unsettled:
                self.settled.set()
        self._on_change()


async def _until_over_or_stuck(writer: psutil.Process, watch: ExitWatch) -> None:
    """A writer bounds its own workers, waking many times a second. This bounds the writer.

    Time is counted in our own wakings, so that a suspended machine is not a writer that hangs.
    """
    waited = still = 0.0
    sign: object = None
    while still < _STILL and waited < _LONGEST and not await happens(watch.exited, _LOOK):
        waited, before = waited + _LOOK, sign
        with contextlib.suppress(psutil.Error):
            if waited >= _DETACH and processes.title_of(writer.pid) != layout.WRITER_NAME:
                return
            sign = writer.cpu_times(), writer.num_ctx_switches()
            # With its low priority it may wait long for a core, or for a slow disk.
            waits = writer.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            still = 0 if sign != before or waits else still + _LOOK
