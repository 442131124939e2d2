"""All that differs between operating systems. `system.HOST` is the one that we run on.

What only Linux has, such as /proc and cgroups, needs no member: elsewhere it reads as absent.
"""

import socket
import time
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil


@dataclass(frozen=True)
class Boot:
    #: The same for all processes since the machine started, and for no others.
    id: str
    #: Processes that also share this mean the same thing by a pid.
    pid_namespace: str = ""


@dataclass(frozen=True)
class ScratchFile:
    """Two descriptors of a file that goes once nobody has it open."""

    #: It can also truncate.
    reader: int
    #: It always writes at the end, in whichever process inherits it.
    appender: int


class Host(ABC):
    #: The name of the back end in `exits` to try first.
    exit_watch: str
    #: It ends a process, which cannot refuse.
    kill_signal: int
    #: A kill leaves only an exit code, which the process could have chosen itself.
    kills_look_like_exits: bool
    #: It has a Python kernel raise MemoryError. SIGINT would look like the user's own interrupt.
    stop_signal: int | None
    #: SIGINT can be sent to one process, as Ctrl-C would.
    interrupts_by_signal: bool
    #: And FIFOs.
    has_unix_sockets: bool
    #: In bytes. None if there is no such limit.
    longest_socket_path: int | None
    #: The next process may get the pid of one that has just ended.
    reuses_pids_at_once: bool
    #: Whether a test of a port must set SO_REUSEADDR, to bind as ZeroMQ does.
    reuses_addresses: bool

    @abstractmethod
    def cache_folder(self) -> Path:
        """The user's own. It may begin with a tilde."""

    @abstractmethod
    def make_private(self, folder: Path) -> None:
        """Keep other users out of a folder that exists."""

    @abstractmethod
    def lock(self, file: BinaryIO) -> None:
        """Until the file is closed. Raises BlockingIOError or PermissionError if another has it."""

    @abstractmethod
    def session_of(self, pid: int) -> int | None:
        """None if the process is gone, or there are no sessions."""

    @abstractmethod
    def file_size_limit(self) -> int | None:
        """Ours, which a kernel inherits."""

    @abstractmethod
    def scratch_file(self, name: str) -> ScratchFile:
        """In memory if it can be, so that no disk can be full. Raises OSError."""

    def may_have_detached(self, pid: int) -> bool:
        """For a system with no sessions: nothing shows that this descendant is tied to us."""
        return False

    def status_of(self, process: psutil.Process) -> str:
        """One of psutil's. Raises psutil.Error or OSError."""
        return process.status()

    def cpu_limit(self, process: psutil.Process) -> int | None:
        """The seconds of processor time at which it is killed."""
        return None

    def release_memory(self, pid: int) -> None:  # noqa: B027
        """Begin to take back the memory of a process that has been killed. Never waits."""

    def make_pipe(self, path: Path) -> int:
        """Only with `has_unix_sockets`. Returns its reading end, which never waits."""
        raise NotImplementedError

    def peer_pid(self, connection: socket.socket, claimed: int) -> int | None:
        """The process at the other end, which says that it is `claimed`, as we know it."""
        return claimed

    def boot(self) -> Boot:
        return Boot(f"{uuid.getnode()} {self.booted():.0f}")

    def booted(self) -> float:
        """As a Unix time."""
        return psutil.boot_time()

    def moment(self) -> tuple[int, int]:
        """Hundredths of a second since boot, and a pid. Processes that start later sort after."""
        return int((time.time() - self.booted()) * 100) + 1, 0
