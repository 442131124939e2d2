"""Windows."""

import importlib
import os
import signal
from pathlib import Path
from typing import BinaryIO

from .contract import Host


class Windows(Host):
    exit_watch = "process handle"
    #: psutil turns it into TerminateProcess.
    kill_signal = signal.SIGTERM
    interrupts_by_signal = False
    has_unix_sockets = False
    longest_socket_path = None
    #: Here the option would let us take a port that is in use.
    reuses_addresses = False

    def cache_folder(self) -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local")

    def make_private(self, folder: Path) -> None:
        """Modes mean nothing here. The folder has the access list of its parent."""

    def lock(self, file: BinaryIO) -> None:
        msvcrt = importlib.import_module("msvcrt")
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def session_of(self, pid: int) -> int | None:
        return None

    def file_size_limit(self) -> int | None:
        return None
