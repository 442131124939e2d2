"""The snapshot folder as the supervisor sees it. Kernels write the snapshots; this keeps house.

All of these methods block.
"""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..agents.python.inkernel import chunks, manifest
from ..core.health import SnapshotInfo, Unprotected
from .disk import Disk, make_private, make_root, write_record
from .servers import ProgramRecord, has_records

_OWNER = "owner.json"
DAY = 86400
_MOST_NAMED = 200
#: A server claims its folders every few seconds. This covers one whose own records are gone too.
_UNCLAIMED = 3600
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
    #: Ids of cells in those notebooks, which tell them from a new file of the same name.
    cell_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stored:
    folder: Path
    owner: Owner
    info: SnapshotInfo | None
    python: str | None
    #: When its kernel stopped using it, as a Unix time.
    retired: float | None


def unsuitable_file_system(folder: Path) -> str | None:
    """The kind of file system that holds the folder, if it is on the network or in memory."""
    real = Path(os.path.realpath(folder))
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if kind.startswith(_UNSUITABLE) else None


def newest(folder: Path) -> tuple[SnapshotInfo | None, str | None]:
    """The newest snapshot whose manifest is whole, and the Python that wrote it."""
    for name in manifest.names(str(folder)):
        with contextlib.suppress(manifest.Refused):
            body = manifest.read(str(folder), name)
            lost = body["lost"][:_MOST_NAMED]
            left_out = tuple(Unprotected(v["name"], str(v.get("reason"))) for v in lost)
            info = SnapshotInfo(body["as_of"], body["time"], body["bytes"], left_out)
            return info, body["python"]
    return None, None


def is_intact(folder: Path) -> bool:
    """It has all its parts, and its newest snapshot, if there is one, has all its chunks."""
    try:
        present = set(os.listdir(folder / manifest.CHUNKS))
        for name in manifest.names(str(folder))[:1]:
            with contextlib.suppress(manifest.Refused):
                needed = manifest.chunks_of(manifest.read(str(folder), name))
                if not present.issuperset(digest for digest, _, _ in needed):
                    return False
        return (folder / _OWNER).exists()
    except OSError:
        return False


def stamp(folder: Path) -> object:
    """Changes whenever a file is added to the folder or removed from it."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else None
    return names, _modified(folder / manifest.CHUNKS)


class SnapshotStore:
    def __init__(self, root: Path, disk: Disk) -> None:
        self.root, self._disk = root, disk

    def new_folder(self) -> Path:
        return self.root / uuid.uuid4().hex

    def create(self, folder: Path, owner: Owner) -> None:
        make_root(self.root)
        try:
            manifest.check_private(os.path.realpath(self.root))
        except manifest.Refused as refusal:
            raise PermissionError(str(refusal)) from None
        for place in (folder, folder / manifest.CHUNKS):
            make_private(place)
        self.assign(folder, owner)

    def assign(self, folder: Path, owner: Owner) -> None:
        with contextlib.suppress(FileNotFoundError):
            write_record(folder / _OWNER, owner)

    def retire(self, folder: Path, *, even_if_empty: bool = False) -> None:
        """A dead server's writer may still be at work on a folder's first snapshot."""
        if not (even_if_empty or manifest.names(str(folder))):
            self.remove(folder)
        elif not (folder / manifest.RETIRED).exists():
            with contextlib.suppress(FileNotFoundError):
                (folder / manifest.RETIRED).touch(0o600)

    def remove(self, folder: Path) -> None:
        self.empty(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def empty(self, folder: Path) -> None:
        """Manifests go first, so that no snapshot is ever there in part."""
        for name in manifest.names(str(folder)):
            (folder / name).unlink(missing_ok=True)
        for chunk in (folder / manifest.CHUNKS).glob("*"):
            chunk.unlink(missing_ok=True)

    def list(self) -> Iterator[Stored]:
        for record in sorted(self.root.glob(f"*/{_OWNER}")):
            if owner := self._disk.read(Owner, record):
                folder = record.parent
                yield Stored(folder, owner, *newest(folder), _modified(folder / manifest.RETIRED))

    def claim(self, folder: Path) -> None:
        """Say that a living kernel still uses the folder."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(folder)
            (folder / manifest.RETIRED).unlink()

    def sweep(self, days: float) -> None:
        """The part of keeping house that a program with no server may do."""
        for record in self.root.glob(f"*/{_OWNER}"):
            if _is_abandoned(record.parent, self._disk.read(Owner, record), days):
                self.remove(record.parent)

    def keep_house(self, days: float, quota: int, state_dir: Path) -> None:
        """Retire what no one claims, and remove what is too old or takes needed room."""
        size = 0
        for record in self.root.glob(f"*/{_OWNER}"):
            folder, retired = record.parent, _modified(record.parent / manifest.RETIRED)
            owner = self._disk.read(Owner, record)
            if _is_abandoned(folder, owner, days):
                self.remove(folder)
            elif owner and retired is None:
                overdue = owner.server and _age(folder) > _UNCLAIMED
                if overdue and not has_records(state_dir, owner.server):
                    self.retire(folder)
            elif owner and retired and time.time() - retired > days * DAY:
                self.remove(folder)
            size += manifest.folder_size(str(folder))
        for name in chunks.retired_folders(str(self.root)) if size else ():
            if size > quota or is_short_of_room(self.root):
                size -= manifest.folder_size(name)
                self.remove(Path(name))


def is_short_of_room(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < chunks.DISK_RESERVE


def _is_abandoned(folder: Path, owner: Owner | None, days: float) -> bool:
    """A killed program left it. Of another boot or container, only age can tell."""
    if owner is None or owner.program is None:
        return False
    return owner.program.has_ended if owner.program.is_here else _age(folder) > max(days, 1) * DAY


def _age(path: Path) -> float:
    return time.time() - (_modified(path) or time.time())


def _modified(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None
