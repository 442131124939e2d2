"""All that differs between operating systems. `system.HOST` is the one that we run on.

What only Linux has, such as /proc and cgroups, needs no member: elsewhere it reads as absent.
"""

import socket
import tempfile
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
    """The caller opens `path` as often as it needs, then closes `descriptor`."""

    descriptor: int
    path: str
    must_be_unlinked: bool


class Host(ABC):
    #: The name of the back end in `exits` to try first.
    exit_watch: str
    #: It ends a process, which cannot refuse.
    kill_signal: int
    #: SIGINT can be sent to one process, as Ctrl-C would.
    interrupts_by_signal: bool
    #: And named pipes.
    has_unix_sockets: bool
    #: In bytes. None if there is no such limit.
    longest_socket_path: int | None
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

    def cpu_limit(self, process: psutil.Process) -> int | None:
        """The seconds of processor time at which it is killed."""
        return None

    def peer_pid(self, connection: socket.socket) -> int | None:
        """The process at the other end of a Unix socket, as we know it."""
        return None

    def boot(self) -> Boot:
        return Boot(f"{uuid.getnode()} {psutil.boot_time():.0f}")

    def moment(self) -> tuple[int, int]:
        """Hundredths of a second since boot, and a pid. Processes that start later sort after."""
        return int((time.time() - psutil.boot_time()) * 100) + 1, 0

    def scratch_file(self, name: str) -> ScratchFile:
        """In memory if it can be, so that no disk can be full. Raises OSError."""
        return ScratchFile(*tempfile.mkstemp(prefix=name), must_be_unlinked=True)
