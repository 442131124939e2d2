"""One folder of snapshots, and the writers that are at work in it."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from ..core.health import SnapshotInfo
from ..host import processes
from ..host.exits import ExitWatch, watch_exit
from ..host.processes import Family
from ..inkernel import manifest
from ..store.snapshots import newest
from .services import Services
from .tasks import Tasks, happens

#: Seconds that a writer gets from its fork until it has a session, and watches itself.
_DETACH = 10.0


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
            watch.close()
            self._writers.pop(watch).writers.pop(pid, None)
            self.refresh()
            self._unsettled -= 1

        if process := processes.find_process(pid):
            family.writers[pid] = process
        self._unsettled += 1
        self.settled.clear()
        watch = watch_exit(pid, finished)
        self._writers[watch] = family
        self._tasks.spawn("watching a writer", self._end_unless_detached(watch, family))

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

    async def _end_unless_detached(self, watch: ExitWatch, family: Family) -> None:
        """At-fork hooks run before any code of the writer's, and one may never return."""
        pid = watch.pid
        if not await happens(watch.exited, _DETACH) and processes.session_of(pid) != pid:
            processes.send_signal(filter(None, [family.writers.get(pid)]), processes.KILL)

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
