"""Numbers of open files. A variable that holds one must not come to mean some other file."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from typing import Any

if sys.platform != "win32":
    import fcntl

#: Numbers that are recorded; and those that are held back though no variable is one of them.
_MOST_RECORDED, _MOST_HELD = 1024, 32
_TELLING_NAME = re.compile(r"(^|_)(fd\d*|fileno|descriptor|handle)(_|$)", re.IGNORECASE)


def open_now() -> set[int]:
    with contextlib.suppress(OSError):
        return set(filter(_mode, map(int, os.listdir("/dev/fd"))))
    return set()


def opened_since(before: set[int]) -> dict[str, list[int]]:
    """Sockets are listed apart, because the kernel's own come and go with its clients."""
    numbers = sorted(open_now() - before)[:_MOST_RECORDED]
    sockets = [number for number in numbers if stat.S_ISSOCK(_mode(number))]
    return {"files": sorted(set(numbers) - set(sockets)), "sockets": sockets}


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


def _mode(number: int) -> int:
    try:
        return os.fstat(number).st_mode or 1
    except OSError:
        return 0


def _hold(number: int) -> bool:
    with contextlib.suppress(OSError):
        dead = os.open(os.devnull, getattr(os, "O_PATH", os.O_RDONLY))
        if dead == number:
            return True
        try:
            got = fcntl.fcntl(dead, fcntl.F_DUPFD_CLOEXEC, number)
        finally:
            os.close(dead)
        if got == number:
            return True
        os.close(got)
    return False
