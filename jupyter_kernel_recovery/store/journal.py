"""The incident journal: one file for each incident, and no more than a few hundred."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from ..agents.python.inkernel.manifest import remove_file
from ..core.incident import Incident
from .disk import Disk, make_private, make_root, write_record

MOST_INCIDENTS = 500
MOST_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Entry:
    #: The folder that the incident's paths are relative to.
    root: str
    incident: Incident


class Journal:
    """Several servers may share the folder. Ours are in memory too, in case the disk fails."""

    def __init__(self, state_dir: Path, disk: Disk) -> None:
        self._folder, self._disk = state_dir / "incidents", disk
        self._unsaved: dict[str, Entry] = {}
        self._read: dict[str, tuple[tuple[int, int], Entry | None]] = {}

    @property
    def problem(self) -> str | None:
        return self._disk.problem

    def put(self, entry: Entry) -> None:
        """Returns at once."""
        key = entry.incident.id
        self._unsaved[key] = entry
        if len(self._unsaved) > MOST_INCIDENTS:
            self._unsaved.pop(next(iter(self._unsaved.copy())), None)
        self.save()

    def save(self) -> None:
        """Write what is only in memory. Returns at once."""
        if self._unsaved:
            self._disk.write("state_dir", self._save_all)

    async def entries(self) -> list[Entry]:
        """Newest first. If the disk is slow, the last listing stands in for it."""
        ours = self._unsaved.copy()
        self._disk.later("state_dir", self.scan)
        await self._disk.flush(1)
        return self._merged({**ours, **self._unsaved.copy()})

    def scan(self) -> list[Entry]:
        """Blocks. Reads only the files that have changed."""
        read = {}
        for name, status in self._files().items():
            stamp = (status.st_mtime_ns, status.st_ino)
            known = self._read.get(name)
            fresh = known is not None and known[0] == stamp
            entry = known[1] if known and fresh else self._disk.read(Entry, self._folder / name)
            read[name] = (stamp, entry)
        self._read = read
        return self._merged({})

    def _merged(self, unsaved: dict[str, Entry]) -> list[Entry]:
        stored = {entry.incident.id: entry for _, entry in self._read.values() if entry}
        entries = {**stored, **unsaved}.values()
        return sorted(entries, key=lambda entry: entry.incident.time, reverse=True)

    def _save_all(self) -> None:
        for key, entry in self._unsaved.copy().items():
            self._save(key, entry)

    def _save(self, key: str, entry: Entry) -> None:
        make_root(self._folder.parent)
        make_private(self._folder)
        path = self._folder / f"{key}.json"
        is_new = not path.exists()
        write_record(path, entry)
        status = path.stat()
        self._read = {**self._read, path.name: ((status.st_mtime_ns, status.st_ino), entry)}
        if self._unsaved.get(key) is entry:
            del self._unsaved[key]
        if is_new:
            self._trim()

    def _trim(self) -> None:
        files = sorted(self._files().items(), key=lambda pair: -pair[1].st_mtime_ns)
        size = 0
        for count, (name, status) in enumerate(files, 1):
            size += status.st_size
            over = count > MOST_INCIDENTS or size > MOST_BYTES
            # What we cannot read may be a newer release's, and is not ours to remove.
            if over and self._disk.read(Entry, self._folder / name) is not None:
                remove_file(self._folder / name)
                self._read = {other: known for other, known in self._read.items() if other != name}

    def _files(self) -> dict[str, os.stat_result]:
        files = {}
        with contextlib.suppress(OSError), os.scandir(self._folder) as found:
            for file in found:
                with contextlib.suppress(OSError):
                    if file.name.endswith(".json"):
                        files[file.name] = os.stat(file.path)
        return files
