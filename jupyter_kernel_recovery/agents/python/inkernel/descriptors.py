"""The kernel's open files, of which a fork has only the numbers.

A variable that holds such a number must not come to mean some other file.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from typing import Any, Iterator, NamedTuple

if sys.platform == "win32":
    fcntl: Any = None
else:
    import fcntl

#: Numbers that are recorded; and those that are held back though no variable is one of them.
_MOST_RECORDED, _MOST_HELD = 1024, 32
_DEAD: int = getattr(os, "O_PATH", os.O_RDONLY)
#: Python has the name only from 3.9.
_F_GETPATH = 50
_TELLING_NAME = re.compile(r"(^|_)(fd\d*|fileno|descriptor|handle)(_|$)", re.IGNORECASE)


class OpenFile(NamedTuple):
    path: str
    status: os.stat_result
    position: int
    is_read_only: bool


_regular: dict[int, OpenFile] = {}


def open_now() -> set[int]:
    return set(filter(_status, _listed()))


def opened_since(before: set[int]) -> dict[str, list[int]]:
    """Sockets are listed apart, because the kernel's own come and go with its clients.

    It also renews `regular_files`. Beside a busy thread each system call costs a turn of the GIL,
    so the descriptors are gone through only once.
    """
    found: dict[str, list[int]] = {"files": [], "sockets": []}
    _regular.clear()
    for number in sorted(_listed() - before)[:_MOST_RECORDED]:
        if status := _status(number):
            found["sockets" if stat.S_ISSOCK(status.st_mode) else "files"].append(number)
            if stat.S_ISREG(status.st_mode):
                _note_regular(number, status)
    return found


def regular_files() -> dict[int, OpenFile]:
    """Those that the kernel had opened, as they were when the snapshot was taken."""
    return _regular


def regular_file(number: int, name: object, *, is_read_only: bool) -> OpenFile | None:
    """Windows does not tell a descriptor's path, so there the name that it was opened by counts."""
    if sys.platform == "win32" and isinstance(name, (str, os.PathLike)):
        with contextlib.suppress(OSError):
            status, position = os.fstat(number), os.lseek(number, 0, os.SEEK_CUR)
            if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(name)):
                return OpenFile(os.path.realpath(name), status, position, is_read_only)
    return _regular.get(number)


@contextlib.contextmanager
def replaced(numbers: list[int], by: int) -> Iterator[None]:
    """For a fork: these numbers stand for another file meanwhile. It closes `by`."""
    dead = os.dup(numbers[0]) if numbers else None
    try:
        for number in numbers:
            os.dup2(by, number)
        yield
    finally:
        os.close(by)
        if dead is not None:
            for number in numbers:
                os.dup2(dead, number)
            os.close(dead)


def failing_quietly() -> contextlib.AbstractContextManager[None]:
    """For a fork: to use a file of the kernel's still fails, but does not cost the variable."""
    return replaced(list(_regular), os.open(os.devnull, _DEAD))


class StaleNumbers:
    """Takes the numbers that were open at a snapshot, so that using one fails as if closed."""

    def __init__(self, recorded: dict[str, list[int]]) -> None:
        self._files = recorded.get("files", [])
        self._all = {*self._files, *recorded.get("sockets", [])}
        self._held = set(filter(_hold, self._files[:_MOST_HELD]))

    def why_lost(self, name: str, value: Any) -> str | None:
        if type(value) is not int or value not in self._all:
            return None
        if value not in self._held and _hold(value):
            self._held.add(value)
        if _TELLING_NAME.search(name):
            return "the descriptor of an open file or socket"
        if value in self._files and value not in self._held:
            return "it may be the descriptor of an open file, and another file now has that number"
        return None


def _listed() -> set[int]:
    if sys.platform == "win32":
        # They are dealt out from the lowest, and sockets are not among them.
        return set(range(_MOST_HELD * 4))
    with contextlib.suppress(OSError):
        return set(map(int, os.listdir("/dev/fd")))
    return set()


def _status(number: int) -> os.stat_result | None:
    try:
        return os.fstat(number)
    except OSError:
        return None


def _note_regular(number: int, status: os.stat_result) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            path, position = _path_of(number), os.lseek(number, 0, os.SEEK_CUR)
            access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            _regular[number] = OpenFile(path, status, position, access == os.O_RDONLY)


def _path_of(number: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(number, _F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{number}")


def _hold(number: int) -> bool:
    with contextlib.suppress(OSError):
        dead = os.open(os.devnull, _DEAD)
        if dead == number:
            return True
        try:
            got = _copy_at_or_above(dead, number)
        finally:
            os.close(dead)
        if got == number:
            return True
        os.close(got)
    return False


def _copy_at_or_above(descriptor: int, number: int) -> int:
    if sys.platform == "win32":
        return os.dup(descriptor) if _status(number) else os.dup2(descriptor, number, False)
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, number)
