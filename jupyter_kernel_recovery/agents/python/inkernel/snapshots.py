"""Decides when a snapshot is taken, and starts it. Runs on the kernel's main thread."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import threading
import time
from datetime import datetime, timezone
from typing import Any, Callable

from . import folders, fork, procfs, room, worker, writer
from .channel import Channel, start_thread
from .chunks import ChunkStore
from .namespace import Namespace
from .process_state import ProcessState
from .protocol import Cgroup, Saved, SaveNow, SaveTo, Writing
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
        self._target: SaveTo | None = None
        self.cgroup: Cgroup | None = None
        #: The tickets of the last snapshot that was demanded, and of the last that was begun.
        self._demanded = self._served = 0
        self._forker = fork.Forker() if cloudpickle else None
        self._harms = Harms()
        #: Its pid, until it is reaped and may come to mean another process.
        self._writer: int | None = None
        self._reaping = threading.Lock()
        self._due: float | None = None
        self.writing = self._timer_set = self._has_state = False
        self._credit, self._credit_at = _SAVINGS, time.monotonic()

    def try_again(self, names: set[str]) -> None:
        """A cell has named these variables, so they may no longer crash or hang a writer."""
        for name in names:
            self._harms.variables.pop(name, None)

    def aim(self, target: SaveTo | None) -> None:
        self._target = target
        if target and target.is_empty and self._due is None and self._has_state:
            self._due = time.monotonic()
        self._later(0, self.consider)

    def limit_to(self, cgroup: Cgroup | None) -> None:
        self.cgroup = cgroup

    def demand(self, order: SaveNow) -> None:
        self._demanded = order.ticket
        with self._reaping:
            if order.is_last and self._writer and self._due is not None and self._is_idle():
                os.kill(self._writer, signal.SIGKILL)
        self.changed(at_once=True)

    def restored(self) -> None:
        """The kernel holds what its newest snapshot does."""
        self._has_state = True

    def changed(self, *, at_once: bool) -> None:
        self._has_state = True
        self._due = time.monotonic() + (0 if at_once else QUIET)
        self.consider()

    def consider(self) -> None:
        target = self._target
        if self._due is None or target is None or self.writing or not self._is_idle():
            return
        now = time.monotonic()
        self._credit = min(_SAVINGS, self._credit + (now - self._credit_at) * _SHARE)
        self._credit_at = now
        wait = max(self._due - now, -self._credit / _SHARE)
        if wait <= 0 or target.eager or self._demanded > self._served:
            self._due, self._served = None, self._demanded
            self._take(target)
        elif not self._timer_set:
            self._timer_set = True
            self._later(wait, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        self.consider()

    def _take(self, target: SaveTo) -> None:
        own = procfs.read_counters("/proc/self/status").get("RssAnon", 0) * 1024
        try:
            if not (self._forker and self._forker.is_possible):
                self._write_plain(self._job(target, plain=True))
            elif room.may_fork(self.cgroup, own):
                self._start_writer(self._forker, self._job(target, plain=False))
            else:
                self._report(target.folder, writer.NO_ROOM)
        except fork.Unlucky:
            self._report(target.folder, "other threads were too busy allocating memory")
            self.changed(at_once=False)
        except Exception as error:
            self._report(target.folder, worker.failure(error))

    def _job(self, target: SaveTo, *, plain: bool) -> worker.Job:
        namespace, cloudpickle = self._namespace, self._cloudpickle
        taken = datetime.now(timezone.utc).isoformat(timespec="microseconds")[:-6] + "Z"
        return worker.Job(
            folder=target.folder,
            quota=target.quota,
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
            self._channel.send(Writing(pid, job.folder, self._namespace.as_of, self._served))
            self.writing, self._writer = True, pid
            unless_started.callback(setattr, self, "writing", False)
            start_thread("snapshot", lambda: self._reap(pid, outcome, job.folder))
            unless_started.pop_all()

    def _reap(self, pid: int, outcome: int, folder: str) -> None:
        """The server ends a writer that stands still, so this wait ends too."""
        said, error, poller = b"", writer.KILLED, select.poll()
        poller.register(outcome, select.POLLIN)
        with contextlib.suppress(OSError, ValueError):
            ended = None
            # A process that another thread forked just then may hold the pipe open for ever.
            while not said.endswith(b"\n"):
                if not poller.poll(1000):
                    with self._reaping:
                        if ended := fork.wait(pid, block=False):
                            self._writer = None
                            break
                elif data := os.read(outcome, 2**16):
                    said += data
                else:
                    break
            os.close(outcome)
            with self._reaping:
                self._writer = None
            self._credit -= (ended or fork.wait(pid) or (0, 0))[1]
            result = json.loads(said)
            self._harms.variables.update(result["variables"])
            self._harms.classes.update(result["classes"])
            error = result["error"]
        self._writer = None
        self._report(folder, error)
        self.writing = False
        self._later(0, self.consider)

    def _write_plain(self, job: worker.Job) -> None:
        budget = _Budget()
        with folders.locked(job.folder, budget.tick):
            store = ChunkStore(job.folder, job.quota, sync=False, tick=budget.tick)
            try:
                store.commit({**job.saver(store, budget).save(self._harms), **job.known})
            finally:
                # The kernel cannot wait for room, so it is the next snapshot that gains by it.
                folders.ask_for_room(job.folder, store.wanted)
        self._credit -= time.monotonic() - budget.began
        self._report(job.folder, None)

    def _report(self, folder: str, error: str | None) -> None:
        self._channel.send(Saved(folder, self._served, error))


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
