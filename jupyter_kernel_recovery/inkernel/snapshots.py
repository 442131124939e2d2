"""Decides when a snapshot is taken, and starts it. Runs on the kernel's main thread."""

from __future__ import annotations

import contextlib
import json
import os
import time
from datetime import datetime, timezone
from typing import Any, Callable

from . import fork, procfs, room, writer
from .channel import Channel, start_thread
from .chunks import ChunkStore
from .namespace import Namespace
from .process_state import ProcessState
from .reducers import CannotSave
from .saver import Saver

#: A cell this long is saved at once; a shorter one after this much quiet. Both are under the
#: promised second, because the kernel and the user do not start the clock at the same instant.
LONG_CELL, QUIET = 0.9, 0.7
#: Writers earn this share of a core, and may save up this many seconds of it.
_SHARE, _SAVINGS = 0.24, 15.0
#: Seconds that a snapshot may take where it has to be written in the kernel itself.
_PLAIN_BUDGET = 0.25


class Snapshots:
    def __init__(
        self,
        namespace: Namespace,
        channel: Channel,
        cloudpickle: Any,
        *,
        is_idle: Callable[[], bool],
        later: Callable[[float, Callable[[], None]], None],
    ) -> None:
        self._namespace, self._channel, self._cloudpickle = namespace, channel, cloudpickle
        self._is_idle, self._later = is_idle, later
        self.process = ProcessState()
        #: Set by the supervisor: the folder and quota, and the cgroup whose limit applies.
        self.target: dict[str, Any] | None = None
        self.cgroup: dict[str, Any] | None = None
        #: Variables that crashed or hung a writer. They are tried again once a cell names them.
        self.harmful: dict[str, str] = {}
        self._due: float | None = None
        self._writing = self._timer_set = False
        self._credit, self._credit_at = _SAVINGS, time.monotonic()

    def changed(self, *, at_once: bool) -> None:
        self._due = time.monotonic() + (0 if at_once else QUIET)
        self.consider()

    def consider(self) -> None:
        if self._due is None or self.target is None or self._writing or not self._is_idle():
            return
        now = time.monotonic()
        self._credit = min(_SAVINGS, self._credit + (now - self._credit_at) * _SHARE)
        self._credit_at = now
        wait = max(self._due - now, -self._credit / _SHARE)
        if wait <= 0 or self.target["eager"]:
            self._due = None
            self._take(self.target)
        elif not self._timer_set:
            self._timer_set = True
            self._later(wait, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        self.consider()

    def _take(self, target: dict[str, Any]) -> None:
        own = procfs.read_counters("/proc/self/status").get("RssAnon", 0) * 1024
        try:
            if not fork.is_safe():
                self._write_plain(target)
            elif room.may_fork(self.cgroup, own):
                self._start_writer(target)
            else:
                self._channel.send("snapshot", error=writer.NO_ROOM)
        except Exception as error:
            self._channel.send("snapshot", error=writer.failure(error))

    def _saver(self, target: dict[str, Any], *, plain: bool) -> writer.Save:
        # Captured before the fork, which reseeds `random` in the child.
        process = self.process.capture(self._namespace.opted_out())
        taken = datetime.now(timezone.utc).isoformat(timespec="microseconds")[:-6] + "Z"

        def save(
            skip: dict[str, str], on_variable: Callable[[int], None], tick: Callable[[], None]
        ) -> None:
            sync = bool(self.cgroup) and not plain
            # The last snapshot may go only once a newer one stands, so its room takes two steps.
            for _ in range(1 if plain else 2):
                store = ChunkStore(target["folder"], target["quota"], sync=sync, tick=tick)
                saver = Saver(self._namespace, store, self._cloudpickle, plain=plain)
                body = saver.save({**self.harmful, **skip}, on_variable)
                store.commit({**body, "process": process, "time": taken})
                if not store.needs_room_of_last:
                    break

        return save

    def _start_writer(self, target: dict[str, Any]) -> None:
        save = self._saver(target, plain=False)
        outcome, report = os.pipe()
        try:
            pid = fork.spawn(lambda: writer.write(report, save, self._namespace, self.cgroup))
        except OSError as error:
            os.close(outcome)
            raise ValueError(f"the kernel could not fork ({error.strerror})") from None
        finally:
            os.close(report)
        self._writing = True
        self._channel.send("writer", pid=pid)
        start_thread("snapshot", lambda: self._reap(pid, outcome))

    def _reap(self, pid: int, outcome: int) -> None:
        result: dict[str, Any] = {"error": "its writer was killed", "harmful": {}}
        with contextlib.suppress(OSError, ValueError):
            result = json.loads(os.read(outcome, 2**16))
        os.close(outcome)
        # The user's own os.wait() may have taken it.
        with contextlib.suppress(ChildProcessError):
            usage = os.wait4(pid, 0)[2]
            self._credit -= usage.ru_utime + usage.ru_stime
        self.harmful.update(result["harmful"])
        self._channel.send("snapshot", error=result["error"])
        self._writing = False
        self._later(0, self.consider)

    def _write_plain(self, target: dict[str, Any]) -> None:
        began = time.monotonic()
        limit = began + _PLAIN_BUDGET

        def begin_variable(_index: int) -> None:
            # One large variable must not use up the time of all that follow.
            nonlocal limit
            now = time.monotonic()
            limit = now + (began + _PLAIN_BUDGET - now) / 2

        def tick() -> None:
            if time.monotonic() > limit:
                raise CannotSave("it is too large to save quickly, and a fork was not safe")

        self._saver(target, plain=True)({}, begin_variable, tick)
        self._credit -= time.monotonic() - began
        self._channel.send("snapshot", error=None)
