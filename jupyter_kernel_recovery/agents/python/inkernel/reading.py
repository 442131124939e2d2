"""Reads a snapshot's bytes into memory, checks them, and counts the progress."""

from __future__ import annotations

import base64
import io
import os
import threading
import zlib
from typing import Any, Callable

from . import manifest
from .chunks import blob_size
from .libraries import table
from .reasons import describe

_READERS = 2


class Reader:
    def __init__(self, folder: str, is_skipped: Callable[[], bool]) -> None:
        self._folder, self._is_skipped = folder, is_skipped
        self.done_bytes = self.total_bytes = 0

    def read(self, entries: list[dict[str, Any]], snapshot: str) -> dict[str, list[Any] | str]:
        """For each variable, its pickle and buffers, or why there is no room for them."""
        jobs: list[tuple[list[Any], memoryview]] = []
        data: dict[str, list[Any] | str] = {}
        for entry in entries:
            try:
                blobs = (entry["pickle"], *entry["buffers"])
                data[entry["name"]] = [_allocate(blob, jobs) for blob in blobs]
            except (MemoryError, ImportError) as error:
                data[entry["name"]] = f"it could not be loaded: {describe(error)}"
        pickles = sum(blob_size(entry["pickle"]) for entry in entries)
        self.done_bytes, self.total_bytes = 0, pickles + sum(len(target) for _, target in jobs)
        failures: list[str] = []

        def work(share: list[tuple[list[Any], memoryview]]) -> None:
            for chunk, target in share:
                if self._is_skipped() or failures:
                    return
                if problem := self._read_chunk(chunk, target):
                    failures.append(problem)
                self.done_bytes += len(target)

        step = len(jobs) // _READERS + 1
        shares = [jobs[start : start + step] for start in range(0, len(jobs), step)]
        readers = [threading.Thread(target=work, args=(share,)) for share in shares]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
        if failures:
            raise manifest.Refused(f"{snapshot} is damaged: {failures[0]}")
        return data

    def as_file(self, pickle: bytearray) -> _MemoryFile:
        return _MemoryFile(pickle, self._count)

    def _read_chunk(self, chunk: list[Any], target: memoryview) -> str | None:
        digest, size, crc = chunk
        path = os.path.join(self._folder, manifest.CHUNKS, digest)
        try:
            with open(path, "rb") as file:
                manifest.check_private(path, os.fstat(file.fileno()))
                if file.readinto(target) == size and zlib.crc32(target) == crc:
                    return None
        except (OSError, manifest.Refused) as error:
            return f"chunk {digest[:12]}: {getattr(error, 'strerror', None) or error}"
        return f"chunk {digest[:12]} fails its check"

    def _count(self, size: int) -> None:
        self.done_bytes += size


class _MemoryFile(io.RawIOBase):
    """Reads a pickle out of memory without a second copy of it, and counts that as progress."""

    def __init__(self, data: bytearray, count: Callable[[int], None]) -> None:
        self._rest, self._count = memoryview(data), count

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        size = min(len(target), len(self._rest))
        target[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        self._count(size)
        return size


def _allocate(blob: dict[str, Any], jobs: list[tuple[list[Any], memoryview]]) -> Any:
    """Make the zeroed memory that a blob is read into, and add the reads that fill it."""
    if made := table.allocate(blob):
        buffer, target = made
    else:
        buffer = bytearray(blob_size(blob))
        target = memoryview(buffer)
    if "inline" in blob:
        target[:] = base64.b64decode(blob["inline"])
    offset = 0
    for chunk in blob.get("chunks", ()):
        if chunk[0] is not None:
            jobs.append((chunk, target[offset : offset + chunk[1]]))
        offset += chunk[1]
    return buffer
