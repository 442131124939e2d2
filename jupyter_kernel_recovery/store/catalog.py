"""What is in the snapshot folder, as last read, for all the kernels of one server or program."""

import asyncio
import contextlib
import functools
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..core import explain
from ..core.notebook import Notebook, is_same
from ..core.timeline import Snapshot, Standing
from . import housekeeping
from .disk import Disk
from .housekeeping import Claims, Rules
from .snapshots import Line, Owner, SnapshotStore, is_short_of_room, new_line

_SETTING = "snapshot_dir"


class Catalog:
    """Each change holds here at once, and reaches the disk in order, off the event loop."""

    def __init__(self, root: Path, disk: Disk, rules: Rules) -> None:
        self._store, self._disk, self._rules = SnapshotStore(root, disk), disk, rules
        self._on_disk: dict[str, Line] = {}
        self._ours: set[str] = set()
        self._living: set[str] = set()
        self._writers: Counter[str] = Counter()
        self._ended: dict[str, tuple[Standing, float]] = {}
        self._discarded: set[str] = set()
        self._in_use: dict[str, frozenset[str]] = {}
        self._lines: dict[str, Line] = {}
        self._past: list[Line] = []
        self._stamps: dict[str, object] = {}
        self._watchers: set[Callable[[], None]] = set()
        self._logged_commands: set[str] = set()

    def watch(self, watcher: Callable[[], None]) -> None:
        """It is called when a line that has ended changes."""
        self._watchers.add(watcher)

    def unwatch(self, watcher: Callable[[], None]) -> None:
        self._watchers.discard(watcher)

    def timeline(self, own_lines: Collection[str], notebook: Notebook) -> list[Snapshot]:
        lines = [self._lines[name] for name in own_lines if name in self._lines]
        for line in self._past if notebook.paths else ():
            if line.name not in own_lines and is_same(line.owner.notebook, notebook):
                lines.append(line)
        snapshots = (snapshot for line in lines for snapshot in line.snapshots)
        return [s for s in snapshots if s.standing is not Standing.DISCARDED]

    def past_lines(self) -> list[Line]:
        return self._past

    def left_for(self, path: str) -> list[Snapshot]:
        """Also by a server that is not known to be dead yet, which can take a minute."""
        lines = (line for line in self._lines.values() if line.name not in self._living)
        snapshots = (s for line in lines if path in line.owner.notebooks for s in line.snapshots)
        return [s for s in snapshots if s.standing in (Standing.EARLIER, Standing.LIVING)]

    def has_line(self, name: str) -> bool:
        return name in self._ours

    def folder_of(self, line: str) -> str:
        return str(self._store.root / line)

    def begin_line(self) -> str:
        name = new_line()
        self._ours.add(name)
        self._living.add(name)
        return name

    async def prepare(self, line: str, owner: Owner) -> tuple[str, bool]:
        """Make its folder, or raise OSError. Returns that, and whether the disk is too full."""

        def create() -> tuple[str, bool]:
            return (folder := self._store.create(line, owner)), is_short_of_room(Path(folder))

        return await self._disk.run(create)

    def assign(self, line: str, owner: Owner) -> None:
        self._disk.later(_SETTING, lambda: self._store.assign(line, owner))
        if line in self._on_disk:
            self._on_disk[line] = replace(self._on_disk[line], owner=owner)
            self._mark([line])

    def end_line(self, line: str, standing: Standing) -> None:
        """Also for one that has ended: its age starts again."""
        self._living.discard(line)
        self._stamps.pop(line, None)
        self._ended[line] = (standing, time.time())
        self._disk.later(_SETTING, lambda: self._store.end(line, standing))
        self._mark([line])

    def acknowledge(self, line: str) -> None:
        """The user has heard that it has a partial snapshot."""
        self._disk.later(_SETTING, lambda: self._store.acknowledge(line))

    def discard(self, ids: Iterable[str]) -> None:
        self._discarded.update(ids)
        self._mark([line.name for line in self._past])

    def keep_in_use(self, kernel_id: str, ids: frozenset[str]) -> None:
        self._in_use.pop(kernel_id, None)
        self._in_use.update({kernel_id: ids} if ids else {})

    @contextlib.contextmanager
    def holding(self, snapshot_id: str | None) -> Iterator[None]:
        self.keep_in_use(key := uuid.uuid4().hex, frozenset(filter(None, [snapshot_id])))
        try:
            yield
        finally:
            self.keep_in_use(key, frozenset())

    def count_writer(self, line: str, change: int) -> None:
        self._writers = +Counter({**self._writers, line: self._writers[line] + change})

    async def release(self, server_id: str) -> None:
        """A dead server's snapshots can now be offered."""

        def end() -> None:
            for line in self._store.lines():
                if line.owner.server == server_id and line.standing is Standing.LIVING:
                    self._store.end(line.name, Standing.EARLIER)

        self._disk.later(_SETTING, end)
        await self.refresh()

    async def has_lost_files(self, line: str) -> bool:
        def look() -> tuple[object, bool]:
            if (stamp := self._store.stamp(line)) == before:
                return stamp, False
            is_emptied = had_one and not ((read := self._store.read(line)) and read.snapshots)
            return stamp, is_emptied or not self._store.is_intact(line)

        before = self._stamps.get(line)
        had_one = line in self._lines and bool(self._lines[line].snapshots)
        stamp, has_lost = await self._disk.run(look)
        if line in self._living:
            self._stamps[line] = None if has_lost else stamp
        return has_lost

    async def give_room(self, line: str) -> None:
        """If its writer is asking for some."""
        if await self._disk.run(lambda: self._store.wanted(line)):
            await self.refresh()

    async def refresh_line(self, name: str) -> None:
        tidy = functools.partial(
            housekeeping.tidy_line, self._store, name, self._rules, claims := self._claims()
        )
        line = await self._disk.attempt(_SETTING, tidy, lambda: self._store.read(name))
        self._take({name: line}, claims)
        if line and line.wanted:
            await self.refresh()

    async def refresh(self) -> None:
        tidy = functools.partial(
            housekeeping.tidy_all, self._store, self._rules, claims := self._claims()
        )
        lines = await self._disk.attempt(_SETTING, tidy, self._store.lines)
        gone = dict.fromkeys((*self._on_disk, *claims.ended))
        self._take({**gone, **{line.name: line for line in lines}}, claims)

    def _take(self, read: dict[str, Line | None], claims: Claims) -> None:
        for name, line in read.items():
            # A mark that was made since this reading began is not in it.
            is_current = name in claims.ended and claims.ended[name] == self._ended.get(name)
            if is_current and (line is None or line.standing is claims.ended[name][0]):
                del self._ended[name]
            if line:
                self._on_disk[name] = line
                self._log_refusal(line)
            else:
                self._on_disk.pop(name, None)
                self._ours -= {name} - claims.living - self._living
        if self._discarded:
            self._discarded &= {s.id for line in self._on_disk.values() for s in line.snapshots}
        self._mark(read)

    def _log_refusal(self, line: Line) -> None:
        """Once for each command, which ends the refusal and may mend many lines."""
        why = next(filter(None, (snapshot.refusal for snapshot in line.snapshots)), None)
        if why and (command := why.partition("`")[2] or why) not in self._logged_commands:
            self._logged_commands.add(command)
            self._rules.log.warning("jupyter_kernel_recovery: %s", explain.refused(why))

    def _mark(self, names: Iterable[str]) -> None:
        claims, before = self._claims(), self._past
        for name in names:
            self._lines.pop(name, None)
            if name in self._on_disk:
                self._lines[name] = claims.mark(self._on_disk[name])
        self._past = [line for line in self._lines.values() if line.standing is not Standing.LIVING]
        if {line.name: line for line in before} != {line.name: line for line in self._past}:
            for watcher in self._watchers:
                asyncio.get_running_loop().call_soon(watcher)

    def _claims(self) -> Claims:
        return Claims(
            frozenset(self._ours),
            frozenset(self._living),
            frozenset(self._writers),
            dict(self._ended),
            frozenset(self._discarded),
            dict(self._in_use),
        )
