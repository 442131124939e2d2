"""An audit hook that refuses what Python itself is asked to do. Native code passes it unseen."""

from __future__ import annotations

import os
from _thread import get_ident
from typing import Any, Callable

from .policy import Attempt, judge_mkdir, judge_open, judge_path

_ALWAYS = {
    **dict.fromkeys(
        (
            "socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg",
            "socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "syslog.syslog",
        ),
        Attempt.CONNECT,
    ),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"),
        Attempt.START,
    ),
    "os.killpg": Attempt.SIGNAL,
}  # fmt: skip
#: For each event, what it attempts, and which arguments are a path and that path's dir_fd.
_ON_PATHS: dict[str, tuple[Attempt, list[tuple[int, int | None]]]] = {
    "os.remove": (Attempt.DESTROY, [(0, 1)]),
    "os.rmdir": (Attempt.DESTROY, [(0, 1)]),
    "os.rename": (Attempt.DESTROY, [(0, 2), (1, 3)]),
    "os.truncate": (Attempt.DESTROY, [(0, None)]),
    "os.link": (Attempt.WRITE, [(0, 2), (1, 3)]),
    "os.symlink": (Attempt.WRITE, [(1, 2)]),
    "os.chmod": (Attempt.WRITE, [(0, 2)]),
    "os.chown": (Attempt.WRITE, [(0, 3)]),
    "os.utime": (Attempt.WRITE, [(0, 3)]),
    "os.setxattr": (Attempt.WRITE, [(0, None)]),
    "os.removexattr": (Attempt.WRITE, [(0, None)]),
    "fcntl.flock": (Attempt.LOCK, [(0, None)]),
    "fcntl.lockf": (Attempt.LOCK, [(0, None)]),
}
_EVENTS = frozenset((*_ALWAYS, *_ON_PATHS, "open", "os.mkdir", "os.kill", "sqlite3.connect"))


class Refused(BaseException):
    """Not an Exception, so that no loop of retries takes it for a passing failure."""


class AuditHook:
    def __init__(self, scratch: str, on_attempt: Callable[[Attempt], None]) -> None:
        self._scratch, self._on_attempt = scratch, on_attempt
        self._trusted: int | None = None

        # A plain function, and a short one: Python calls it for every id().
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                self._check(event, arguments)

        self.hook = hook

    def trust_this_thread(self) -> None:
        self._trusted = get_ident()

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if get_ident() != self._trusted and (attempt := self._judge(event, arguments)):
            self._on_attempt(attempt)
            raise Refused(event)

    def _judge(self, event: str, arguments: tuple[Any, ...]) -> Attempt:
        scratch, first = self._scratch, arguments[0] if arguments else None
        if event in _ALWAYS:
            return _ALWAYS[event]
        if event == "open":
            is_open = isinstance(first, int)
            return Attempt.NONE if is_open else judge_open(scratch, _path(first), arguments[2])
        if event == "os.mkdir":
            return judge_mkdir(scratch, _path(first, arguments[2]))
        if event == "os.kill":
            return Attempt.NONE if first == os.getpid() else Attempt.SIGNAL
        if event == "sqlite3.connect":
            name = _path(first)
            in_memory = not name or ":memory:" in name or "mode=memory" in name
            return Attempt.NONE if in_memory else judge_path(scratch, name, Attempt.DATABASE)
        attempt, places = _ON_PATHS[event]
        paths = (_path(arguments[path], folder and arguments[folder]) for path, folder in places)
        return max(judge_path(scratch, path, attempt) for path in paths)


def _path(path: Any, dir_fd: int | None = None) -> str:
    if isinstance(path, int):
        return f"/proc/self/fd/{path}"
    folder = "" if dir_fd is None or dir_fd < 0 else f"/proc/self/fd/{dir_fd}"
    return os.path.join(folder, os.fsdecode(path))
