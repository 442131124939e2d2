"""Writing content-addressed chunks, within the quota and the disk's reserve."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import shutil
import zlib
from typing import Any, Callable

from . import manifest

CHUNK = 4 * 2**20
#: Saving a notebook matters more than a snapshot does.
DISK_RESERVE = 2 * 2**30

_INLINE = 512
#: Other kernels write at the same time, so their share is counted again this often.
_RECOUNT = 16 * CHUNK
#: Room that is held back for the manifest.
_MANIFEST_ROOM = 64 * 1024


class OverQuota(Exception):
    """Costs one variable."""


class NoSnapshot(Exception):
    """Costs the whole snapshot. The message is shown in health."""


class ChunkStore:
    def __init__(self, folder: str, quota: int, *, sync: bool, tick: Callable[[], None]) -> None:
        """`sync` keeps dirty pages from piling up under a memory limit. `tick` marks progress."""
        self._folder, self._chunks = folder, os.path.join(folder, manifest.CHUNKS)
        self.quota, self._sync, self.tick = quota, sync, tick
        self._zeros = bytes(CHUNK)
        #: A variable was left out that would have fitted but for the last snapshot.
        self.needs_room_of_last = False
        #: The sizes of the chunks of the snapshot that is being written.
        self._in_use: dict[str, int] = {}
        self._fresh: list[str] = []
        self._known: dict[str, int] = {}
        #: Bytes in this folder, and in those of other kernels.
        self._own = self._others = self._since_count = 0
        self.collect(keep=2)

    @property
    def _used(self) -> int:
        return self._own + self._others

    def begin_variable(self) -> None:
        self._fresh = []

    def abandon_variable(self) -> None:
        for digest in self._fresh:
            del self._in_use[digest]
            del self._known[digest]
            path = os.path.join(self._chunks, digest)
            with contextlib.suppress(OSError):
                self._own -= os.path.getsize(path)
                os.unlink(path)

    def put(self, data: memoryview) -> dict[str, Any]:
        """Store a blob, and return its entry for the manifest."""
        if len(data) <= _INLINE:
            return {"inline": base64.b64encode(data).decode()}
        return {"chunks": [self.put_chunk(data[i:]) for i in range(0, len(data), CHUNK)]}

    def put_chunk(self, rest: memoryview) -> list[Any]:
        """Store the first chunk of what is left of a blob."""
        self.tick()
        data = rest[:CHUNK]
        if self._zeros.startswith(data):
            return [None, len(data), 0]
        digest = hashlib.sha256(data).hexdigest()
        if digest not in self._known:
            self._make_room(len(data), rest)
            try:
                manifest.write_file(os.path.join(self._chunks, digest), data, sync=self._sync)
            except OSError as error:
                raise NoSnapshot(f"snapshot_dir cannot be written ({error.strerror})") from None
            self._known[digest] = zlib.crc32(data)
            self._fresh.append(digest)
        self._in_use[digest] = len(data)
        return [digest, len(data), self._known[digest]]

    def commit(self, body: dict[str, Any]) -> None:
        body["bytes"] = sum({digest: size for digest, size, _ in manifest.chunks_of(body)}.values())
        self._check_disk(0)
        manifest.write(self._folder, body)
        for keep in (2, 1):
            self.collect(keep)
            if self._used <= self.quota:
                return
        self._in_use.clear()
        self.collect(keep=0)
        raise NoSnapshot("it does not fit in snapshot_quota")

    def collect(self, keep: int) -> None:
        """Remove all but the newest manifests, and the chunks that nothing refers to."""
        wanted = {digest: self._known[digest] for digest in self._in_use}
        for age, name in enumerate(manifest.names(self._folder)):
            if age >= keep:
                os.unlink(os.path.join(self._folder, name))
                continue
            with contextlib.suppress(manifest.Refused):
                chunks = manifest.chunks_of(manifest.read(self._folder, name))
                wanted.update((digest, crc) for digest, _, crc in chunks)
        self._known = {}
        for name in os.listdir(self._chunks):
            if name in wanted:
                self._known[name] = wanted[name]
            else:
                os.unlink(os.path.join(self._chunks, name))
        self._own = manifest.folder_size(self._folder)
        self._count_others()

    def _count_others(self) -> None:
        folders = set(_folders(os.path.dirname(self._folder))) - {self._folder}
        self._others = sum(map(manifest.folder_size, folders))
        self._since_count = 0

    def _check_disk(self, size: int) -> None:
        if shutil.disk_usage(self._folder).free - size < DISK_RESERVE:
            raise NoSnapshot("the disk of snapshot_dir has less than 2 GiB free")

    def _make_room(self, size: int, rest: memoryview) -> None:
        self._check_disk(size)
        if self._since_count > _RECOUNT:
            self._count_others()
        allowed = self.quota - _MANIFEST_ROOM - size
        if self._used > allowed:
            self.collect(keep=1)
        if self._used > allowed:
            retired = retired_folders(os.path.dirname(self._folder))
            # Other notebooks' snapshots do not go for the sake of a blob that can never fit.
            staying = self._others - sum(map(manifest.folder_size, retired))
            to_come = (rest[i : i + CHUNK] for i in range(CHUNK, len(rest), CHUNK))
            needed = sum(len(chunk) for chunk in to_come if not self._zeros.startswith(chunk))
            if staying + sum(self._in_use.values()) + needed > allowed:
                raise OverQuota
            for folder in retired:
                if self._used > allowed:
                    shutil.rmtree(folder, ignore_errors=True)
                    self._count_others()
        if self._used > allowed:
            self.needs_room_of_last = True
            raise OverQuota
        self._own += size
        self._since_count += size


def _folders(root: str) -> list[str]:
    paths = (os.path.join(root, name) for name in os.listdir(root))
    return [path for path in paths if os.path.isdir(os.path.join(path, manifest.CHUNKS))]


def retired_folders(root: str) -> list[str]:
    """Those that no kernel uses, oldest first."""
    retired = {}
    for folder in _folders(root):
        with contextlib.suppress(OSError):
            retired[folder] = os.path.getmtime(os.path.join(folder, manifest.RETIRED))
    return sorted(retired, key=retired.__getitem__)


class BlobWriter:
    """A file for a pickler to write to, which never holds more than a chunk."""

    def __init__(self, store: ChunkStore) -> None:
        self._store = store
        self._pending = bytearray()
        self._chunks: list[list[Any]] = []

    def write(self, data: Any) -> None:
        self._store.tick()
        rest = memoryview(data).cast("B")
        while len(self._pending) + len(rest) >= CHUNK:
            cut = CHUNK - len(self._pending)
            self._chunks.append(self._store.put_chunk(memoryview(self._pending + rest[:cut])))
            self._pending, rest = bytearray(), rest[cut:]
        self._pending += rest

    def finish(self) -> dict[str, Any]:
        last = memoryview(self._pending)
        if not self._chunks:
            return self._store.put(last)
        return {"chunks": self._chunks + ([self._store.put_chunk(last)] if len(last) else [])}


def blob_size(blob: dict[str, Any], *, zeros: bool = True) -> int:
    if "inline" in blob:
        return len(base64.b64decode(blob["inline"]))
    return sum(size for digest, size, _ in blob["chunks"] if zeros or digest)
