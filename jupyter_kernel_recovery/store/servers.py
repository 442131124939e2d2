"""What each server records of its live kernels, so that the next one can say what was lost.

Hostnames change and pids repeat, so neither says whether a server lives. A lock that it holds
does; and since a network mount may keep locks to itself, another host also waits for the
server's heartbeat to go stale.
"""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import psutil

from ..agents.python.inkernel.manifest import Refused, check_private, remove_file
from ..core.incident import CellRef, FinishedCell, MemoryUse
from ..host import processes
from ..host.oom_counts import OomCount, own_oom_counts
from ..host.system import HOST
from .disk import Disk, make_private, make_root, write_record

#: Seconds between heartbeats, and the silence after which another host's server is dead.
HEARTBEAT, STALE = 10.0, 45.0
#: Seconds after a server's last heartbeat in which an OOM kill is taken for its own.
_SAME_EVENT = 120.0
_SERVER, _LOCK, _STOPPING = "server.json", "lock", "stopping"


@dataclass(frozen=True)
class ServerRecord:
    boot: str
    #: The same boot and pid namespace mean that the record's pids are ours to look up.
    pid_space: str
    root: str
    #: As of its last heartbeat, its own cgroup's first.
    oom_counts: tuple[OomCount, ...] = ()


@dataclass(frozen=True)
class ProcessRecord:
    pid: int
    #: Seconds after boot, which a change of the clock does not move.
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> "ProcessRecord | None":
        with contextlib.suppress(psutil.Error):
            return cls(process.pid, processes.started_after_boot(process))
        return None

    def find(self) -> psutil.Process | None:
        """Only the very process: its pid may have been reused."""
        process = processes.find_process(self.pid)
        now = self.of(process) if process and processes.is_alive(process) else None
        return process if now and abs(now.started - self.started) < 0.005 else None


@dataclass(frozen=True)
class ProgramRecord:
    """A program that runs kernels with no server."""

    pid_space: str
    pid: int

    @property
    def is_here(self) -> bool:
        return self.pid_space == this_program().pid_space

    @property
    def has_ended(self) -> bool:
        return self.is_here and not psutil.pid_exists(self.pid)


@dataclass(frozen=True)
class KernelRecord:
    kernel_id: str
    kernel_name: str
    generation: int
    time: str
    paths: tuple[str, ...] = ()
    pid: int | None = None
    processes: tuple[ProcessRecord, ...] = ()
    link_folder: str | None = None
    running: CellRef | None = None
    memory: MemoryUse | None = None
    #: The last reading was near a limit that the server shared.
    near_limit: bool = False
    #: Someone had asked for it to be shut down.
    stopping: bool = False
    #: The cells behind the running one. The other two are as in an incident's `Cells`.
    queued: tuple[CellRef, ...] = ()
    as_of: int | None = None
    unsaved: tuple[FinishedCell, ...] = ()


@dataclass(frozen=True)
class DeadServer:
    id: str
    record: ServerRecord
    last_heartbeat: float
    stopped_cleanly: bool
    kernels: tuple[KernelRecord, ...]
    #: The system has killed for memory since its last heartbeat, in its cgroup or beside it.
    after_oom_kill: bool = False


def this_server(root: str) -> ServerRecord:
    boot = HOST.boot()
    return ServerRecord(boot.id, f"{boot.id} {boot.pid_namespace}", root)


def this_program() -> ProgramRecord:
    return ProgramRecord(this_server("").pid_space, os.getpid())


def _lock(file: BinaryIO) -> bool | None:
    """True if we have it now, False if another process does, None if locks do not work here."""
    try:
        HOST.lock(file)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return None
    return True


def has_records(state_dir: Path, server_id: str) -> bool:
    """It lives, or has died and is yet to be found."""
    return bool(server_id) and (state_dir / "servers" / server_id / _SERVER).exists()


class ServerRecords:
    """All of these methods block."""

    def __init__(self, state_dir: Path, disk: Disk, root: str) -> None:
        self.id = uuid.uuid4().hex
        self.record = this_server(root)
        self._servers, self._disk = state_dir / "servers", disk
        self._folder = self._servers / self.id
        self._held: BinaryIO | None = None

    def heartbeat(self) -> bool:
        """True if the folder had to be made: at first, or after we were taken for dead."""
        if missing := self._held is None or not (self._folder / _SERVER).exists():
            self._release()
            make_root(self._servers.parent)
            for folder in (self._servers, self._folder):
                make_private(folder)
            self._held = open(self._folder / _LOCK, "ab")  # noqa: SIM115
            _lock(self._held)
        if (counts := own_oom_counts()) != self.record.oom_counts or missing:
            self.record = replace(self.record, oom_counts=counts)
            write_record(self._folder / _SERVER, self.record)
        os.utime(self._folder / _LOCK)
        return missing

    def write(self, record: KernelRecord) -> None:
        write_record(self._folder / f"kernel-{record.kernel_id}.json", record)

    def remove(self, kernel_id: str) -> None:
        remove_file(self._folder / f"kernel-{kernel_id}.json")

    def mark_stopping(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / _STOPPING).touch()

    def close(self) -> None:
        self._release()
        self.clear(self.id)

    def dead_servers(self) -> Iterator[DeadServer]:
        # The file system's own clock, since the hosts' clocks may differ.
        now = (self._folder / _LOCK).stat().st_mtime
        for folder in self._servers.iterdir():
            if folder != self._folder and folder.is_dir() and (dead := self._if_dead(folder, now)):
                yield dead

    def has_died(self, server_id: str) -> bool:
        return bool(server_id) and self._if_dead(self._servers / server_id, time.time()) is not None

    def _if_dead(self, folder: Path, now: float) -> DeadServer | None:
        record = self._disk.read(ServerRecord, folder / _SERVER)
        with contextlib.suppress(FileNotFoundError), open(folder / _LOCK, "r+b") as file:
            if record is None or (locked := _lock(file)) is False:
                return None
            beat = os.fstat(file.fileno()).st_mtime
            if (locked and record.boot and record.boot == self.record.boot) or now - beat > STALE:
                kernels = tuple(filter(None, map(self._read_kernel, folder.glob("kernel-*"))))
                cleanly = (folder / _STOPPING).exists()
                is_fresh = record.boot == self.record.boot and now - beat < _SAME_EVENT
                rises = (count.rise() for count in record.oom_counts if is_fresh)
                rise = next((rise for rise in rises if rise is not None), 0)
                return DeadServer(folder.name, record, beat, cleanly, kernels, rise > 0)
        return None

    def _read_kernel(self, path: Path) -> KernelRecord | None:
        """One that others could have written names nothing to kill or to remove."""
        record = self._disk.read(KernelRecord, path)
        try:
            check_private(str(path))
        except (Refused, OSError):
            return record and replace(record, processes=(), link_folder=None)
        return record

    def clear(self, server_id: str) -> None:
        folder = self._servers / server_id
        for path in folder.glob("kernel-*"):
            if self._disk.read(KernelRecord, path):
                remove_file(path)
        for path in (
            *folder.glob(".*.partial"),
            *(folder / n for n in (_SERVER, _STOPPING, _LOCK)),
        ):
            remove_file(path)
        with contextlib.suppress(OSError):
            folder.rmdir()

    def _release(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
