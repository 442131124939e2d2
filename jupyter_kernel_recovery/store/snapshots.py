"""The snapshot folder on disk, with a folder in it for each line. It decides nothing."""

import contextlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from ..agents.python.inkernel import chunks, folders, manifest
from ..core.notebook import Notebook
from ..core.timeline import Snapshot, Standing
from .disk import Disk, make_private, make_root, write_record
from .manifests import Manifests
from .servers import ProgramRecord

_OWNER, _ACKNOWLEDGED = "owner.json", "acknowledged"
_UNSUITABLE = (
    "nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs", "glusterfs", "9p", "afpfs",
    "webdav", "fuse.sshfs", "fuse.gcsfuse", "fuse.s3fs", "fuse.glusterfs", "fuse.ceph", "tmpfs",
    "ramfs",
)  # fmt: skip


@dataclass(frozen=True)
class Owner:
    kernel_id: str
    kernel_name: str
    #: Empty for a kernel with no server.
    server: str = ""
    program: ProgramRecord | None = None
    #: Absolute paths of the notebooks that used the kernel.
    notebooks: tuple[str, ...] = ()
    cell_ids: tuple[str, ...] = ()

    @property
    def notebook(self) -> Notebook:
        return Notebook(self.notebooks, self.cell_ids)


@dataclass(frozen=True)
class Line:
    name: str
    owner: Owner
    #: Newest first.
    snapshots: tuple[Snapshot, ...]
    size: int
    standing: Standing = Standing.LIVING
    since: float = 0.0
    #: The room that its writer is asking for.
    wanted: tuple[int, ...] = ()
    #: Seconds since it was last written to or claimed.
    idle: float = field(default=0.0, compare=False)

    def marked(self, standing: Standing, since: float) -> "Line":
        snapshots = tuple(replace(s, standing=standing, since=since) for s in self.snapshots)
        return replace(self, standing=standing, since=since, snapshots=snapshots)


def unsuitable_file_system(folder: Path) -> str | None:
    """The kind of file system that holds the folder, if it is on the network or in memory."""
    real = Path(os.path.realpath(folder))
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if kind.startswith(_UNSUITABLE) else None


def is_short_of_room(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < chunks.DISK_RESERVE


def new_line() -> str:
    return uuid.uuid4().hex


class SnapshotStore:
    """All of these methods block."""

    def __init__(self, root: Path, disk: Disk) -> None:
        self.root, self._disk = root, disk
        self._manifests: dict[str, Manifests] = {}

    def create(self, line: str, owner: Owner) -> str:
        """Returns the folder that a kernel is to write to."""
        make_root(self.root)
        try:
            manifest.check_private(os.path.realpath(self.root))
        except manifest.Refused as refusal:
            raise PermissionError(str(refusal)) from None
        for place in (self.root / line, self.root / line / manifest.CHUNKS):
            make_private(place)
        self.assign(line, owner)
        return os.path.realpath(self.root / line)

    def assign(self, line: str, owner: Owner) -> None:
        with contextlib.suppress(FileNotFoundError):
            write_record(self.root / line / _OWNER, owner)

    def claim(self, line: str) -> None:
        """Say that a living kernel still uses it."""
        with contextlib.suppress(OSError):
            os.utime(self.root / line)
            (self.root / line / manifest.RETIRED).unlink()

    def end(self, line: str, standing: Standing) -> None:
        word = "" if standing is Standing.EARLIER else standing.value
        with contextlib.suppress(FileNotFoundError):
            manifest.write_file(str(self.root / line / manifest.RETIRED), word.encode())

    def acknowledge(self, line: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            manifest.write_file(str(self.root / line / _ACKNOWLEDGED), b"")

    def lines(self) -> list[Line]:
        names = sorted(record.parent.name for record in self.root.glob(f"*/{_OWNER}"))
        self._manifests = {name: self._manifests_of(name) for name in names}
        return list(filter(None, map(self.read, names)))

    def read(self, name: str) -> Line | None:
        folder = self.root / name
        if (owner := self._disk.read(Owner, folder / _OWNER)) is None:
            return None
        seen = _modified(folder / _ACKNOWLEDGED)
        line = Line(
            name,
            owner,
            tuple(replace(s, acknowledged=seen) for s in self._manifests_of(name).snapshots()),
            manifest.folder_size(str(folder)),
            wanted=self.wanted(name),
            idle=time.time() - (_modified(folder) or time.time()),
        )
        if (since := _modified(folder / manifest.RETIRED)) is None:
            return line
        standing = Standing.EARLIER
        with contextlib.suppress(OSError, ValueError):
            standing = Standing((folder / manifest.RETIRED).read_text())
        return line.marked(standing, since)

    def wanted(self, line: str) -> tuple[int, ...]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return tuple(map(int, json.loads((self.root / line / manifest.WANTED).read_bytes())))
        return ()

    def answer_writer(self, line: str) -> None:
        manifest.remove_file(self.root / line / manifest.WANTED)

    def delete(self, line: str, numbers: Iterable[int]) -> None:
        """Their chunks go too, unless a writer is at work. They then go when it has finished."""
        folder = self.root / line
        for number in numbers:
            manifest.remove_file(folder / manifest.name_of(number))
        with contextlib.suppress(FileNotFoundError), folders.locked(str(folder), None) as is_locked:
            if is_locked and (used := self._manifests_of(line).chunks()) is not None:
                folders.remove_unused(str(folder), used)

    def remove(self, line: str) -> None:
        """Manifests go first, so that no snapshot is ever there in part."""
        for name in manifest.names(str(self.root / line)):
            manifest.remove_file(self.root / line / name)
        shutil.rmtree(self.root / line, ignore_errors=True)
        self._manifests.pop(line, None)

    def is_intact(self, line: str) -> bool:
        """It has all its parts, and its newest snapshot, if there is one, has all its chunks."""
        try:
            present = os.listdir(self.root / line / manifest.CHUNKS)
        except OSError:
            return False
        needed = self._manifests_of(line).chunks(newest=1) or set()
        return needed.issubset(present) and (self.root / line / _OWNER).exists()

    def stamp(self, line: str) -> object:
        """Changes whenever a file is added to the line's folder or removed from it."""
        folder = self.root / line
        names = sorted(os.listdir(folder)) if folder.is_dir() else None
        return names, _modified(folder / manifest.CHUNKS)

    def _manifests_of(self, line: str) -> Manifests:
        return self._manifests.setdefault(line, Manifests(self.root / line))


def _modified(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None
