"""The forked writer. It forks a worker to do the pickling, and watches it.

If a variable crashes or hangs the worker, the writer still has the untouched state, and forks
another worker that leaves that variable out.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import select
import signal
import struct
import time
from typing import Any, Callable

from . import fork, room
from .chunks import NoSnapshot
from .namespace import Namespace
from .procfs import read_stat
from .saver import describe, order

NO_ROOM = "there is not enough free memory to take one"

#: Without progress: seconds asleep, seconds of CPU, and seconds in any state, that mean a hang.
_ASLEEP, _SPINNING, _STALLED = 2.0, 10.0, 120.0
_MOST_WORKERS = 12
_PROGRESS = struct.Struct("qq")

#: Takes the variables to skip, a callback for each variable's index, and one for any progress.
Save = Callable[["dict[str, str]", Callable[[int], None], Callable[[], None]], None]


def write(report: int, save: Save, namespace: Namespace, cgroup: dict[str, Any] | None) -> None:
    """Runs in the child. Writes to `report` the error, if any, and the variables that did harm."""
    fork.detach(keep=report)
    harmful: dict[str, str] = {}
    error: str | None = "too many variables crash or hang when they are pickled"
    for _ in range(_MOST_WORKERS):
        worker = _Worker(save, harmful)
        outcome, words = worker.watch(cgroup)
        if outcome != "harmed" or worker.index < 0:
            error = words or None
            break
        harmful[order(namespace.variables())[worker.index]] = words
    with contextlib.suppress(OSError):
        os.write(report, json.dumps({"error": error, "harmful": harmful}).encode())


def failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"snapshot_dir cannot be written ({error.strerror})"
    return str(error) if isinstance(error, (NoSnapshot, ValueError)) else describe(error)


class _Worker:
    def __init__(self, save: Save, skip: dict[str, str]) -> None:
        self._shared = mmap.mmap(-1, _PROGRESS.size)
        self._index, self._ticks = -1, 0
        self._tick()
        self._result, result = os.pipe()
        self._pid = fork.spawn(lambda: self._work(save, skip, result))
        os.close(result)

    @property
    def index(self) -> int:
        return int(_PROGRESS.unpack(self._shared)[0])

    def watch(self, cgroup: dict[str, Any] | None) -> tuple[str, str]:
        """Returns `done` or `harmed`, and the words for what went wrong."""
        poller = select.poll()
        poller.register(self._result, select.POLLIN)
        progress = b""
        while not poller.poll(20):
            now, stat = time.monotonic(), read_stat(self._pid)
            state, cpu = (stat.state, stat.cpu_seconds) if stat else ("", 0.0)
            if self._shared[:] != progress:
                progress, moved_at, awake_at, cpu_then = self._shared[:], now, now, cpu
            if state != "S":
                awake_at = now
            if room.spare(cgroup) < 0:
                return self._end("done", NO_ROOM)
            if now - awake_at > _ASLEEP or cpu - cpu_then > _SPINNING or now - moved_at > _STALLED:
                return self._end("harmed", "pickling it hangs")
        result = os.read(self._result, 4096).decode(errors="replace")
        _, status = os.waitpid(self._pid, 0)
        if result:
            return "done", result[1:]
        if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            return "done", "its writer was killed"
        return "harmed", "pickling it ends the process"

    def _end(self, outcome: str, words: str) -> tuple[str, str]:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        return outcome, words

    def _work(self, save: Save, skip: dict[str, str], result: int) -> None:
        fork.die_with_parent()
        words = ""
        try:
            save(skip, self._begin_variable, self._tick)
        except Exception as error:
            words = failure(error)
        os.write(result, b"." + words.encode(errors="replace"))

    def _begin_variable(self, index: int) -> None:
        self._index = index
        self._tick()

    def _tick(self) -> None:
        self._ticks += 1
        _PROGRESS.pack_into(self._shared, 0, self._index, self._ticks)
