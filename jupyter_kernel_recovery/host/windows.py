"""Windows."""

import importlib
import os
import signal
import socket
import tempfile
from pathlib import Path
from typing import BinaryIO

import psutil

from ..agents.python.inkernel import access_lists
from . import win32
from .contract import Boot, Host, ScratchFile


class Windows(Host):
    exit_watch = "process handle"
    #: psutil turns it into TerminateProcess.
    kill_signal = signal.SIGTERM
    kills_look_like_exits = True
    stop_signal = None
    interrupts_by_signal = False
    has_unix_sockets = False
    longest_socket_path = None
    reuses_pids_at_once = True
    #: Here the option would let us take a port that is in use.
    reuses_addresses = False

    def cache_folder(self) -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local")

    def make_private(self, folder: Path) -> None:
        if access_lists.read(str(folder)).users:
            access_lists.make_private(str(folder))

    def lock(self, file: BinaryIO) -> None:
        msvcrt = importlib.import_module("msvcrt")
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def session_of(self, pid: int) -> int | None:
        return None

    def file_size_limit(self) -> int | None:
        return None

    def scratch_file(self, name: str) -> ScratchFile:
        # Here it has a name, and the system removes it as its last handle is closed.
        with tempfile.TemporaryFile(prefix=name) as file:
            appender = win32.open_to_append(file.name)
            return ScratchFile(os.dup(file.fileno()), appender)

    def may_have_detached(self, pid: int) -> bool:
        """It has left our console, or its Ctrl-C. A program with windows never has a console."""
        try:
            is_here = pid in win32.on_our_console()
            return not is_here or win32.ignores_ctrl_c(pid) > win32.ignores_ctrl_c(os.getpid())
        except OSError:
            return True

    def status_of(self, process: psutil.Process) -> str:
        """psutil goes by what each thread waits for, which Wine does not show."""
        return psutil.STATUS_STOPPED if win32.is_suspended(process.pid) else process.status()

    def boot(self) -> Boot:
        return Boot(f"{socket.gethostname()} {self.booted():.0f}")

    def booted(self) -> float:
        return win32.booted()
