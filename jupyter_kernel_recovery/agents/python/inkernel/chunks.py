"""Writing content-addressed chunks, within the quota and the disk's reserve."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import shutil
import zlib
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable

from . import folders, manifest, unchanged

CHUNK = 4 * 2**20
#: Saving a notebook matters more than a snapshot does.
DISK_RESERVE = 2 * 2**30
DISK_FULL = "the disk of snapshot_dir has less than 2 GiB free"
UNWRITABLE = "snapshot_dir cannot be written"

INLINE = 512
_ZEROS = bytes(CHUNK)
#: Other kernels write at the same time, so their share is counted again this often.
_RECOUNT = 16 * CHUNK


class OverQuota(Exception):
    """Costs one variable."""


class NoSnapshot(Exception):
    """Costs the whole snapshot. The message is shown in health."""


@dataclass
class Written:
    """What saves have put on the disk, so that one that gave way need not be done all over."""

    #: The CRC of each chunk that no manifest may name yet.
    chunks: dict[str, int] = field(default_factory=dict)
    #: Each variable's chunks, as far as they are known.
    latest: dict[str, list[str]] = field(default_factory=dict)


class ChunkStore:
    """Use it under `folders.locked`. It adds a snapshot, and removes none."""

    def __init__(
        self,
        folder: str,
        quota: int,
        *,
        sync: bool,
        tick: Callable[[], None],
        written: Written | None = None,
    ) -> None:
        """`sync` keeps dirty pages from piling up under a memory limit. `tick` marks progress."""
        self._folder, self._chunks = folder, os.path.join(folder, manifest.CHUNKS)
        self.quota, self._sync, self.tick = quota, sync, tick
        #: For each variable that lacked only room, the bytes that it takes. Known at the commit.
        self.wanted: list[int] = []
        self._left_out: list[dict[str, int]] = []
        #: The sizes of this variable's chunks: all of them, and those that were written for it.
        self._its_chunks: dict[str, int] = {}
        self._fresh: dict[str, int] = {}
        self._its_bytes, self._has_room = 0, True
        self._written = written or Written()
        self._known = _take_stock(folder, self._written)
        #: What this variable's chunks were last time, and which of them is likely to come next.
        self._before: list[str] = []
        self._name, self._next, self._place = "", 0, 0
        self._is_in_file = unchanged.Comparer().is_in_file
        self._room = self._since_count = 0
        self._count()

    @property
    def lacks_room(self) -> bool:
        return bool(self._left_out)

    def begin_again(self) -> None:
        """All variables will be saved once more."""
        self._left_out.clear()

    def begin_variable(self, name: str) -> None:
        self._before = self._written.latest.get(name, [])[:]
        self._name, self._next, self._place = name, 0, 0
        self._its_chunks, self._fresh, self._its_bytes, self._has_room = {}, {}, 0, True

    def end_variable(self) -> None:
        if not self._has_room:
            self._left_out.append(self._its_chunks)
            raise OverQuota

    def abandon_variable(self) -> None:
        for digest, size in self._fresh.items():
            del self._known[digest], self._written.chunks[digest]
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self._chunks, digest))
                self._room += size

    def put(self, data: memoryview) -> dict[str, Any]:
        """Store a blob, and return its entry for the manifest."""
        if len(data) <= INLINE:
            return {"inline": base64.b64encode(data).decode()}
        return {"chunks": [self.put_chunk(data[i : i + CHUNK]) for i in range(0, len(data), CHUNK)]}

    def put_pieces(self, pieces: Iterable[memoryview]) -> dict[str, Any]:
        return {"chunks": [self.put_chunk(piece) for piece in pieces]}

    def put_chunk(self, data: memoryview) -> list[Any]:
        self.tick()
        if _ZEROS.startswith(data):
            return [None, len(data), 0]
        digest, latest = self._digest(data), self._written.latest.setdefault(self._name, [])
        latest[self._place : self._place + 1] = [digest]
        self._place += 1
        if digest not in self._its_chunks:
            self._its_chunks[digest] = len(data)
            self._its_bytes += len(data)
        if digest not in self._known:
            self._has_room = self._has_room and self._take_room(len(data))
            if not self._has_room:
                # It goes on without writing, so that the server learns how much room it takes.
                if self._its_bytes > self.quota:
                    raise OverQuota
                return [digest, len(data), 0]
            try:
                manifest.write_file(os.path.join(self._chunks, digest), data, sync=self._sync)
            except OSError as error:
                raise NoSnapshot(f"{UNWRITABLE} ({error.strerror})") from None
            self._known[digest] = self._written.chunks[digest] = zlib.crc32(data)
            self._fresh[digest] = len(data)
        return [digest, len(data), self._known[digest]]

    def commit(self, body: dict[str, Any]) -> None:
        self._written.chunks.clear()
        self._written.latest.clear()
        saved = {digest: size for digest, size, _ in manifest.chunks_of(body)}
        body["bytes"] = sum(saved.values())
        # What it shares with an older snapshot counts, since that one may be what makes the room.
        for chunks in self._left_out:
            self.wanted.append(sum(size for digest, size in chunks.items() if digest not in saved))
        content = manifest.render(body)
        self._check_disk(0)
        if len(content) > self._room + folders.MANIFEST_ROOM:
            self.wanted.insert(0, len(content) + body["bytes"])
            raise NoSnapshot("it does not fit in snapshot_quota")
        manifest.write(self._folder, content)

    def _digest(self, data: memoryview) -> str:
        """The place only says where to look. Equal bytes are the proof."""
        likely = "".join(self._before[self._next : self._next + 1])
        self._next += 1
        if likely in self._known and self._is_in_file(data, os.path.join(self._chunks, likely)):
            return likely
        digest = hashlib.sha256(data).hexdigest()
        if digest != likely and digest in self._before:
            self._next = self._before.index(digest) + 1
        return digest

    def _count(self) -> None:
        self._room, self._since_count = folders.free_room(self._folder, self.quota), 0

    def _check_disk(self, size: int) -> None:
        if shutil.disk_usage(self._folder).free - size < DISK_RESERVE:
            raise NoSnapshot(DISK_FULL)

    def _take_room(self, size: int) -> bool:
        self._check_disk(size)
        if self._since_count > _RECOUNT:
            self._count()
        if size > self._room:
            return False
        self._room -= size
        self._since_count += size
        return True


def _take_stock(folder: str, written: Written) -> dict[str, int]:
    """The CRC of each chunk that a new snapshot may refer to. Clears what a killed writer left."""
    # Only what the last try came to is worth its room.
    wanted = {digest for digests in written.latest.values() for digest in digests}
    written.chunks = {digest: crc for digest, crc in written.chunks.items() if digest in wanted}
    used, all_read = dict(written.chunks), True
    for name in manifest.names(folder):
        try:
            outline = manifest.read_outline(folder, name)
        except manifest.Refused:
            all_read = False
            continue
        for variable, chunks in outline.items():
            used.update((digest, crc) for digest, _, crc in chunks)
            written.latest.setdefault(variable, [digest for digest, _, _ in chunks])
    if all_read:
        folders.remove_unused(folder, used)
    present = os.listdir(os.path.join(folder, manifest.CHUNKS))
    return {digest: used[digest] for digest in present if digest in used}


class BlobWriter:
    """A file for a pickler to write to, which never holds more than a chunk."""

    def __init__(self, store: ChunkStore) -> None:
        self._store = store
        self._pending = bytearray()
        self._chunks: list[list[Any]] = []

    def write(self, data: Any) -> None:
        """It keeps no view of `data` while it is at the disk: a bytearray could not be resized."""
        self._store.tick()
        done = 0
        while True:
            wanted = CHUNK - len(self._pending)
            self._pending += memoryview(data).cast("B")[done : done + wanted]
            if len(self._pending) < CHUNK:
                return
            self._chunks.append(self._store.put_chunk(memoryview(self._pending)))
            self._pending, done = bytearray(), done + wanted

    def finish(self) -> dict[str, Any]:
        """The pickle is the last part of its variable."""
        last, store = memoryview(self._pending), self._store
        if self._chunks and len(last):
            self._chunks.append(store.put_chunk(last))
        blob = {"chunks": self._chunks} if self._chunks else store.put(last)
        store.end_variable()
        return blob


def blob_size(blob: dict[str, Any], *, zeros: bool = True) -> int:
    if "inline" in blob:
        return len(base64.b64decode(blob["inline"]))
    return sum(size for digest, size, _ in blob["chunks"] if zeros or digest)
