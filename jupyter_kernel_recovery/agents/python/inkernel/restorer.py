"""Loads a snapshot into the namespace. Every byte is checked before the first is unpickled."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import pickle
import threading
import zlib
from typing import Any, Callable

from . import manifest, outside, process_state
from .chunks import blob_size
from .descriptors import StaleNumbers
from .libraries import table
from .namespace import Namespace
from .reducers import CannotSave
from .saver import describe

_READERS = 2
_SKIPPED = "the restore was skipped"
_ENDS_IN_A_NAME = pickle.STACK_GLOBAL + pickle.MEMOIZE + pickle.STOP


class Restorer:
    def __init__(
        self, namespace: Namespace, order: dict[str, Any], on_variable: Callable[[str], None]
    ) -> None:
        """`on_variable` is told each name before it is loaded, so that a crash can be blamed."""
        self._namespace, self._order, self._on_variable = namespace, order, on_variable
        self._folder: str = order["folder"]
        self._loaded: dict[str, tuple[Any, dict[int, Any]]] = {}
        self._notes: list[str] = []
        self.done_bytes = self.total_bytes = 0
        self.skipped = False
        #: An interrupt may be raised now; at other times it would tear our own records.
        self.interruptible = False

    def run(self) -> dict[str, Any]:
        """Returns the `variables` of an incident."""
        result: dict[str, Any] = {}
        for name in manifest.names(self._folder):
            try:
                body = manifest.read(self._folder, name)
                if body["python"] != manifest.PYTHON:
                    raise manifest.Refused(f"{name} was written by {body['python']}")
                result = self._restore(body, name)
                break
            except manifest.Refused as refusal:
                self._notes.append(f"A snapshot was refused: {refusal}.")
        return {**result, "note": " ".join(self._notes) or None}

    def _restore(self, body: dict[str, Any], name: str) -> dict[str, Any]:
        entries = {entry["name"]: entry for entry in body["variables"]}
        lost = self._leave_out(entries)
        # The first release recorded no descriptors, and saved objects that write as they close.
        numbers = StaleNumbers(body["process"].get("descriptors", {}))
        unpickler = _Unpickler if "descriptors" in body["process"] else _WaryUnpickler
        process_state.apply_imports(body["process"])
        data = self._read([entries[n] for n in entries if n not in lost], name)
        untouched = self._namespace.as_of == 0
        apply = process_state.apply_surroundings if untouched else process_state.name_differences
        if problem := apply(body["process"]):
            self._notes.append(problem)
        present = {} if self._order["automatic"] else self._namespace.variables()
        for variable, entry in entries.items():
            blobs = data.pop(variable, None)
            reason = lost.get(variable) or self._load(entry, blobs, unpickler)
            reason = reason or numbers.why_lost(variable, self._loaded[variable][0])
            if variable in present:
                reason = "the kernel already has this name, and it was kept"
            if reason:
                lost[variable] = reason
            else:
                self._bind(entry)
        if untouched:
            process_state.apply_libraries(body["process"])
            self._namespace.continue_from(body["as_of"], max(body["as_of"], self._order["count"]))
        origins = {n: {"cell": e["cell"], "cell_id": e["cell_id"]} for n, e in entries.items()}
        return {
            "as_of": body["as_of"],
            "restored": [n for n in entries if n not in lost],
            "lost": body["lost"] + [{"name": n, "reason": lost[n], **origins[n]} for n in lost],
            "copies": [n for n, entry in entries.items() if entry["copy"] and n not in lost],
        }

    def _leave_out(self, entries: dict[str, dict[str, Any]]) -> dict[str, str]:
        lost = {name: why for name, why in self._order["skip"].items() if name in entries}
        sizes = {name: entry["memory"] for name, entry in entries.items() if name not in lost}
        excess = sum(sizes.values()) - self._order["room"]
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            if excess > 0 and sizes[name] >= 2**20:
                excess -= sizes[name]
                lost[name] = f"it would not fit in memory ({sizes[name] / 2**20:.0f} MiB)"
        return lost

    def _read(self, entries: list[dict[str, Any]], snapshot: str) -> dict[str, list[Any] | str]:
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
                if self.skipped or failures:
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

    def _read_chunk(self, chunk: list[Any], target: memoryview) -> str | None:
        digest, size, crc = chunk
        path = os.path.join(self._folder, manifest.CHUNKS, digest)
        try:
            with open(path, "rb") as file:
                manifest.check_private(path, os.fstat(file.fileno()))
                if file.readinto(target) == size and zlib.crc32(target) == crc:
                    return None
            problem = f"chunk {digest[:12]} fails its check"
        except (OSError, manifest.Refused) as error:
            return f"chunk {digest[:12]}: {getattr(error, 'strerror', None) or error}"
        # Otherwise later snapshots would take it for whole, and refer to it.
        with contextlib.suppress(OSError):
            os.unlink(path)
        return problem

    def _load(self, entry: dict[str, Any], blobs: Any, kind: type[_Unpickler]) -> str | None:
        if self.skipped:
            return _SKIPPED
        if isinstance(blobs, str):
            return blobs
        if missing := [name for name in entry["needs"] if name not in self._loaded]:
            return f"it shares an object with `{missing[0]}`, which was lost"
        self._on_variable(entry["name"])
        # A pickle that ends as it names a class has made no object of it.
        kind = _Unpickler if blobs[0].endswith(_ENDS_IN_A_NAME) else kind
        unpickler = kind(_Reader(blobs[0], self), buffers=blobs[1:])
        unpickler.resolve = self._resolve
        try:
            try:
                self.interruptible = True
                value = unpickler.load()
            finally:
                self.interruptible = False
        except KeyboardInterrupt:
            return _SKIPPED if self.skipped else "loading it hangs"
        except CannotSave as reason:
            return str(reason)
        except BaseException as error:
            return f"it could not be loaded: {describe(error)}"
        self._loaded[entry["name"]] = value, (unpickler.memo.copy() if entry["exports"] else {})
        return None

    def _resolve(self, reference: Any) -> Any:
        if isinstance(reference, str):
            return self._namespace.singleton(reference)
        holder, index = reference
        value, memo = self._loaded[holder]
        return value if index is None else memo[index]

    def _bind(self, entry: dict[str, Any]) -> None:
        name, value = entry["name"], self._loaded[entry["name"]][0]
        self._namespace.shell.user_ns[name] = value
        self._namespace.origins[name] = (id(value), entry["cell"], entry["cell_id"])


class _Unpickler(pickle.Unpickler):
    resolve: Callable[[Any], Any]

    def persistent_load(self, reference: Any) -> Any:
        return self.resolve(reference)


class _WaryUnpickler(_Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if isinstance(found, type) and (reason := outside.why_stale(found)):
            raise CannotSave(reason)
        return found


class _Reader(io.RawIOBase):
    """Reads a pickle out of memory without a second copy of it, and counts that as progress."""

    def __init__(self, data: bytearray, restorer: Restorer) -> None:
        self._rest, self._restorer = memoryview(data), restorer

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        size = min(len(target), len(self._rest))
        target[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        self._restorer.done_bytes += size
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
