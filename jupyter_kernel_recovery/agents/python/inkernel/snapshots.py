"""Decides when a snapshot is taken, and starts it. Runs on the kernel's main thread."""

from __future__ import annotations

import contextlib
import json
import os
import select
import time
from datetime import datetime, timezone
from typing import Any, Callable

from . import fork, procfs, room, worker, writer
from .channel import Channel, start_thread
from .chunks import ChunkStore
from .namespace import Namespace
from .process_state import ProcessState
from .reducers import CannotSave
from .saver import Harms, Saver, Watcher, order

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
        self._forker = fork.Forker() if cloudpickle else None
        self._harms = Harms()
        self._due: float | None = None
        self.writing = self._timer_set = self._has_state = False
        self._credit, self._credit_at = _SAVINGS, time.monotonic()

    def try_again(self, names: set[str]) -> None:
        """A cell has named these variables, so they may no longer crash or hang a writer."""
        for name in names:
            self._harms.variables.pop(name, None)

    def aim(self, target: dict[str, Any] | None, *, is_empty: bool) -> None:
        """`is_empty`: what was saved there is gone, or was never written."""
        self.target = target
        if is_empty and self._due is None and self._has_state:
            self._due = time.monotonic()

    def restored(self) -> None:
        """The kernel holds what its newest snapshot does."""
        self._has_state = True

    def changed(self, *, at_once: bool) -> None:
        self._has_state = True
        self._due = time.monotonic() + (0 if at_once else QUIET)
        self.consider()

    def consider(self) -> None:
        if self._due is None or self.target is None or self.writing or not self._is_idle():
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
            if not (self._forker and self._forker.is_possible):
                self._write_plain(self._job(target, plain=True))
            elif room.may_fork(self.cgroup, own):
                self._start_writer(self._forker, self._job(target, plain=False))
            else:
                self._channel.send("snapshot", error=writer.NO_ROOM)
        except fork.Unlucky:
            self._channel.send("snapshot", error="other threads were too busy allocating memory")
            self.changed(at_once=False)
        except Exception as error:
            self._channel.send("snapshot", error=worker.failure(error))

    def _job(self, target: dict[str, Any], *, plain: bool) -> worker.Job:
        namespace, cloudpickle = self._namespace, self._cloudpickle
        taken = datetime.now(timezone.utc).isoformat(timespec="microseconds")[:-6] + "Z"
        return worker.Job(
            folder=target["folder"],
            quota=target["quota"],
            sync=bool(self.cgroup) and not plain,
            names=lambda: order(namespace.variables()),
            saver=lambda store, watcher: Saver(namespace, store, cloudpickle, watcher, plain=plain),
            known={"process": self.process.capture(namespace.opted_out()), "time": taken},
        )

    def _start_writer(self, forker: fork.Forker, job: worker.Job) -> None:
        outcome, report = os.pipe()
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(os.close, outcome)
            try:
                pid = writer.Writer(forker, job, self._harms, self.cgroup).start(report)
            except OSError as error:
                raise ValueError(f"the kernel could not fork ({error.strerror})") from None
            finally:
                os.close(report)
            self._channel.send("writer", pid=pid)
            self.writing = True
            unless_started.callback(setattr, self, "writing", False)
            start_thread("snapshot", lambda: self._reap(pid, outcome))
            unless_started.pop_all()

    def _reap(self, pid: int, outcome: int) -> None:
        """The server ends a writer that stands still, so this wait ends too."""
        said, error, poller = b"", writer.KILLED, select.poll()
        poller.register(outcome, select.POLLIN)
        with contextlib.suppress(OSError, ValueError):
            ended = None
            # A process that another thread forked just then may hold the pipe open for ever.
            while not said.endswith(b"\n"):
                if not poller.poll(1000):
                    if ended := fork.wait(pid, block=False):
                        break
                elif data := os.read(outcome, 2**16):
                    said += data
                else:
                    break
            os.close(outcome)
            self._credit -= (ended or fork.wait(pid) or (0, 0))[1]
            result = json.loads(said)
            self._harms.variables.update(result["variables"])
            self._harms.classes.update(result["classes"])
            error = result["error"]
        self._channel.send("snapshot", error=error)
        self.writing = False
        self._later(0, self.consider)

    def _write_plain(self, job: worker.Job) -> None:
        budget = _Budget()
        store = ChunkStore(job.folder, job.quota, sync=False, tick=budget.tick)
        store.commit({**job.saver(store, budget).save(self._harms), **job.known})
        self._credit -= time.monotonic() - budget.began
        self._channel.send("snapshot", error=None)


class _Budget(Watcher):
    """The time for a snapshot that has to be written in the kernel itself."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self._limit = self.began + _PLAIN_BUDGET

    def begin_variable(self, index: int) -> None:
        # One large variable must not use up the time of all that follow.
        now = time.monotonic()
        self._limit = now + (self.began + _PLAIN_BUDGET - now) / 2

    def tick(self) -> None:
        if time.monotonic() > self._limit:
            raise CannotSave("it is too large to save quickly, and a fork was not safe")
