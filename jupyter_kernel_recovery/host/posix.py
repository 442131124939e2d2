"""What Linux and macOS share. It also serves for the BSDs."""

import os
from pathlib import Path
from typing import BinaryIO

from .contract import Host


class Posix(Host):
    # Every system imports this file, so what Windows lacks is imported or named only when used.
    exit_watch = "kqueue"
    kill_signal = 9
    interrupts_by_signal = True
    has_unix_sockets = True
    longest_socket_path: int | None = 103
    reuses_addresses = True

    def cache_folder(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")

    def make_private(self, folder: Path) -> None:
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)

    def lock(self, file: BinaryIO) -> None:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def session_of(self, pid: int) -> int | None:
        try:
            return os.getsid(pid)
        except OSError:
            return None

    def file_size_limit(self) -> int | None:
        import resource

        soft = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        return None if soft < 0 or soft == resource.RLIM_INFINITY else soft
