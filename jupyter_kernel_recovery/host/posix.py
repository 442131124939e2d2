"""What Linux and macOS share. It also serves for the BSDs."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

from .contract import Host, ScratchFile


class Posix(Host):
    # Every system imports this file, so what Windows lacks is imported or named only when used.
    exit_watch = "kqueue"
    kill_signal = 9
    kills_look_like_exits = False
    #: SIGINFO. Only a terminal sends it, and a process that has no handler ignores it.
    stop_signal: int | None = 29
    interrupts_by_signal = True
    has_unix_sockets = True
    longest_socket_path: int | None = 103
    reuses_pids_at_once = False
    reuses_addresses = True

    def cache_folder(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")

    def make_private(self, folder: Path) -> None:
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)

    def make_pipe(self, path: Path) -> int:
        os.mkfifo(path, 0o600)
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def lock(self, file: BinaryIO) -> None:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def scratch_file(self, name: str) -> ScratchFile:
        reader, path = tempfile.mkstemp(prefix=name)
        try:
            return with_appender(reader, path)
        finally:
            os.unlink(path)

    def session_of(self, pid: int) -> int | None:
        try:
            return os.getsid(pid)
        except OSError:
            return None

    def file_size_limit(self) -> int | None:
        import resource

        soft = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        return None if soft < 0 or soft == resource.RLIM_INFINITY else soft


def with_appender(reader: int, path: str) -> ScratchFile:
    try:
        return ScratchFile(reader, os.open(path, os.O_WRONLY | os.O_APPEND))
    except OSError:
        os.close(reader)
        raise
