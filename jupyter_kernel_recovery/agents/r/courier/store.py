"""Stores the entries that an R worker streams, as a Python writer stores its pickles."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, BinaryIO

from ...python.inkernel import folders, manifest, room
from ...python.inkernel.chunks import CHUNK, UNWRITABLE, ChunkStore, NoSnapshot, OverQuota
from ...python.inkernel.procfs import read_stat
from ...python.inkernel.protocol import Cgroup
from .. import layout
from ..layout import Entry
from .stream import Command, read_stream

NO_ROOM = "there is not enough free memory to take one"
#: Its exit status when the server has made room for what did not fit.
_MORE_ROOM = 3
_OVER_QUOTA = "it does not fit in snapshot_quota"
#: Seconds between looks at the holder, and at free memory.
_LOOK = 0.02


@dataclass(frozen=True)
class _Job:
    folder: str
    quota: int
    cgroup: dict[str, Any] | None
    holder: int
    #: The file that is to say why there is no snapshot, or nothing if there is one.
    outcome: str
    may_ask_for_room: bool


class _Abandoned(Exception):
    """The worker or the holder has gone."""


def store(source: BinaryIO) -> int:
    stream = read_stream(source)
    first = next(stream, None)
    if not isinstance(first, Command):
        return 1
    job, error = _Job(**first.fields), ""
    watch, wanted = _Watch(job), list[int]()
    try:
        with folders.locked(job.folder, watch.tick):
            chunks = ChunkStore(job.folder, job.quota, sync=bool(job.cgroup), tick=watch.tick)
            wanted = chunks.wanted
            chunks.commit(_Snapshot(chunks).take(stream))
    except _Abandoned:
        return 1
    except NoSnapshot as why:
        error = str(why)
    except OSError as why:
        error = f"{UNWRITABLE} ({why.strerror})"
    with contextlib.suppress(OSError):
        manifest.write_file(job.outcome, error.encode())
    may_ask = wanted and job.may_ask_for_room
    return _MORE_ROOM if may_ask and folders.is_given_room(job.folder, job.quota, wanted) else 0


class _Watch:
    def __init__(self, job: _Job) -> None:
        self._holder, self._cgroup = job.holder, Cgroup(**job.cgroup) if job.cgroup else None
        self._due = 0.0

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due, stat = time.monotonic() + _LOOK, read_stat(self._holder)
        # The server ends a writer by killing the holder.
        if stat is None or stat.state == "Z":
            raise _Abandoned
        if room.spare(self._cgroup) < 0:
            raise NoSnapshot(NO_ROOM)


class _Blob:
    """One entry's bytes. A cut ends a chunk early, so that what follows keeps its chunks."""

    def __init__(self, chunks: ChunkStore, entry: Entry, buffer: memoryview) -> None:
        self._store, self._entry, self._buffer = chunks, entry, buffer
        self._chunks: list[list[Any]] = []
        self._size = self._pending = 0
        self._fits = True
        chunks.begin_variable(entry["name"])

    def write(self, data: bytes) -> None:
        self._size += len(data)
        rest = memoryview(data)
        while rest:
            part, rest = rest[: CHUNK - self._pending], rest[CHUNK - self._pending :]
            self._buffer[self._pending : self._pending + len(part)] = part
            self._pending += len(part)
            if self._pending == CHUNK:
                self.cut()

    def cut(self) -> None:
        data, self._pending = self._buffer[: self._pending], 0
        try:
            if data and self._fits:
                self._chunks.append(self._store.put_chunk(data))
        except OverQuota:
            self._fits = False

    def finish(self) -> Entry | None:
        """None if it does not fit."""
        with contextlib.suppress(OverQuota):
            if self._chunks:
                self.cut()
            if self._fits:
                rest = self._buffer[: self._pending]
                blob = {"chunks": self._chunks} if self._chunks else self._store.put(rest)
                self._store.end_variable()
                return {**self._entry, "pickle": blob, "buffers": [], "memory": self._size}
        self._store.abandon_variable()
        return None


class _Snapshot:
    def __init__(self, chunks: ChunkStore) -> None:
        self._chunks, self._buffer = chunks, memoryview(bytearray(CHUNK))
        self._saved: list[Entry] = []
        self._lost: list[Entry] = []
        #: The shared entries that did not fit.
        self._missing: set[str] = set()

    def take(self, stream: Iterator[Command | bytes]) -> dict[str, Any]:
        """Returns the manifest."""
        blob, entry = None, Entry()
        for item in stream:
            if isinstance(item, bytes):
                if blob:
                    blob.write(item)
            elif item.verb == "cut":
                if blob:
                    blob.cut()
            else:
                if blob:
                    self._keep(entry, blob.finish())
                blob, entry = None, item.fields
                if item.verb == "commit":
                    return self._manifest(item.fields)
                if item.verb == "lost":
                    self._lost.append(entry)
                elif self._missing.isdisjoint(entry.get("needs", ())):
                    blob = _Blob(self._chunks, entry, self._buffer)
                else:
                    self._keep(entry, None)
        raise _Abandoned

    def _keep(self, entry: Entry, stored: Entry | None) -> None:
        if stored:
            self._saved.append(stored)
        elif layout.kind_of(entry) == layout.SHARED:
            self._missing.add(entry["name"])
        else:
            self._lost.append({**entry, "reason": _OVER_QUOTA})

    def _manifest(self, session: dict[str, Any]) -> dict[str, Any]:
        taken = datetime.fromtimestamp(session["taken"], timezone.utc)
        columns = (session[key] for key in ("counts", "cell_ids", "outcomes", "code"))
        return {
            "as_of": session["as_of"],
            "time": taken.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "python": session["runtime"],
            "r_version": layout.VERSION,
            "process": {},
            "variables": [entry for entry in self._saved if "where" not in entry],
            "settings": [entry for entry in self._saved if "where" in entry],
            "lost": [
                {key: entry[key] for key in ("name", "reason", "cell", "cell_id")}
                for entry in self._lost
                if "where" not in entry
            ],
            "session": {
                "runs": list(zip(*columns, strict=True)),
                "has_secrets": session["has_secrets"],
                "unsaved": [
                    {"name": e["name"], "where": e["where"], "reason": e["reason"], "quiet": False}
                    for e in self._lost
                    if "where" in e
                ],
            },
        }
