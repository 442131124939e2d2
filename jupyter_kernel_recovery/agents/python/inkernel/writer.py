"""Writes the state that a fork holds. It forks a worker to do the pickling, and watches it.

If a variable crashes or hangs the worker, the writer still has the untouched state, and forks
another worker that leaves that variable out.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import socket
import struct
import time
from json import loads
from typing import Any, Callable

from . import folders, fork, manifest, room
from .procfs import read_counters, read_stat
from .protocol import Cgroup
from .sandbox import policy
from .sandbox.audit import AuditHook
from .sandbox.seccomp import Listener
from .saver import Harms
from .worker import Board, Job, Worker

NO_ROOM = "there is not enough free memory to take one"
KILLED = "its writer was killed"
HANGS = "hangs"

#: Without progress: seconds asleep, seconds of CPU, and seconds in any state, that mean a hang.
_ASLEEP, _SPINNING, _STALLED = 2.0, 10.0, 120.0
#: Seconds of CPU that one variable may take, and as many again for each GiB that the kernel holds.
_ENDLESS = 60.0
_LOOK = 0.02
_MOST_WORKERS, MOST_REQUESTS = 12, 2


class Writer:
    def __init__(self, forker: fork.Forker, job: Job, harms: Harms, cgroup: Cgroup | None) -> None:
        self._forker, self._job, self._harms, self._cgroup = forker, job, harms, cgroup
        self._scratch = os.path.join(job.folder, manifest.SCRATCH)
        self._board, self._asked_for_room = Board(), 0
        self._known_before = set(harms.variables)
        self._why_give_up: Callable[[], str | None] = lambda: None
        self.audit = AuditHook(self._scratch, self._note)

    def write(self, why_give_up: Callable[[], str | None]) -> str | None:
        """Returns why there is no snapshot, if there is none."""
        self._why_give_up = why_give_up
        self._job.prepare()
        try:
            return self._run_workers()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def lessons(self) -> dict[str, Any]:
        """What later writers are to leave out."""
        harms, known = self._harms, self._known_before
        found = {name: why for name, why in harms.variables.items() if name not in known}
        return {"variables": found, "classes": harms.classes, "premature": harms.is_premature}

    def _note(self, attempt: policy.Attempt) -> None:
        self._board.note(attempt)

    def _run_workers(self) -> str | None:
        for _ in range(_MOST_WORKERS):
            outcome = self._run_worker()
            self._harms.classes.update(outcome.get("classes", {}))
            self._harms.is_premature = outcome.get("premature", False)
            if "harm" in outcome and (self._board.index >= 0 or self._board.setting):
                attempt = policy.Attempt(self._board.attempt)
                words = f"would {policy.describe(attempt)}" if attempt else outcome["harm"]
                doing = (
                    "a trial of loading and closing it" if self._board.on_trial else "pickling it"
                )
                name = self._board.setting or self._job.names()[self._board.index]
                self._harms.variables[name] = f"{doing} {words}"
            elif not (outcome.get("again") or self._is_given_room(outcome.get("wanted", []))):
                return outcome.get("error", f"writing it {outcome.get('harm')}")  # type: ignore[no-any-return]
        return "too many variables crash or hang when they are pickled"

    def _is_given_room(self, wanted: list[int]) -> bool:
        job = self._job
        if not wanted or job.is_partial or self._asked_for_room >= MOST_REQUESTS:
            return False
        self._asked_for_room += 1
        return folders.is_given_room(job.folder, job.quota, wanted)

    def _run_worker(self) -> dict[str, Any]:
        shutil.rmtree(self._scratch, ignore_errors=True)
        os.mkdir(self._scratch, 0o700)
        self._board = Board.shared()
        self._board.index = -1
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                worker = Worker(self._job, self._board, self._scratch, theirs)
                try:
                    pid = self._forker.fork(lambda: worker.run(self._harms))
                except OSError as error:
                    return {"error": str(fork.Refused(error))}
            outcome = self._watch(pid, ours)
        if outcome:
            os.kill(pid, signal.SIGKILL)
        status, _ = fork.wait(pid) or (0, 0)
        killed = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL
        return outcome or ({"error": KILLED} if killed else {"harm": "ends the process"})

    def _watch(self, pid: int, worker: socket.socket) -> dict[str, Any] | None:
        """The worker's report, or our own if we give it up. None if it ends without one."""
        poller, watchdog = select.poll(), _Watchdog(pid, self._board)
        poller.register(worker, select.POLLIN)
        said, listener = b"", None
        with contextlib.ExitStack() as opened:
            while not said.endswith(b"\n"):
                ready = dict(poller.poll(1000 * _LOOK))
                if listener and (events := ready.get(listener.descriptor)):
                    if events & select.POLLIN:
                        listener.answer()
                    else:
                        poller.unregister(listener.descriptor)
                if worker.fileno() in ready:
                    data, rights, _, _ = worker.recvmsg(2**16, socket.CMSG_SPACE(4))
                    if not data:
                        return None
                    said += data
                    if rights:
                        (descriptor,) = struct.unpack("i", rights[0][2])
                        opened.callback(os.close, descriptor)
                        listener = Listener(descriptor, self._scratch, self._note)
                        poller.register(descriptor, select.POLLIN)
                elif watchdog.is_due:
                    if room.spare(self._cgroup) < 0:
                        on_trial = self._board.on_trial
                        return {"harm": "needs too much memory"} if on_trial else {"error": NO_ROOM}
                    if why := self._why_give_up():
                        return {"error": why}
                    if harm := watchdog.look():
                        return {"harm": harm}
        return dict(loads(said))


class _Watchdog:
    def __init__(self, pid: int, board: Board) -> None:
        self._pid, self._board = pid, board
        gib = read_counters("/proc/self/status").get("RssAnon", 0) / 2**20
        self._most_cpu = _ENDLESS * (1 + gib)
        self._looked_at = time.monotonic()
        self._index, self._ticks = -1, -1
        self._asleep = self._stalled = self._cpu_at_tick = self._cpu_at_variable = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._looked_at >= _LOOK

    def look(self) -> str | None:
        """What is wrong with the worker, if anything."""
        now, board, stat = time.monotonic(), self._board, read_stat(self._pid)
        # Time in which we did not run either, as in a frozen cgroup, says nothing about it.
        elapsed, self._looked_at = min(now - self._looked_at, 10 * _LOOK), now
        cpu = stat.cpu_seconds if stat else 0.0
        self._stalled += elapsed
        self._asleep = self._asleep + elapsed if self._sleeps() else 0
        if board.index != self._index:
            self._index, self._cpu_at_variable = board.index, cpu
        # A database is copied into the scratch folder by one long call.
        ticks = board.ticks + read_counters(f"/proc/{self._pid}/io").get("wchar", 0) // 2**20
        if ticks != self._ticks:
            self._ticks, self._cpu_at_tick, self._asleep, self._stalled = ticks, cpu, 0, 0
        spins = cpu - self._cpu_at_tick > _SPINNING
        if spins or self._asleep > _ASLEEP or self._stalled > _STALLED:
            return HANGS
        return "takes too long" if cpu - self._cpu_at_variable > self._most_cpu else None

    def _sleeps(self) -> bool:
        threads = os.listdir(f"/proc/{self._pid}/task")
        stats = (read_stat(f"{self._pid}/task/{thread}") for thread in threads)
        return all(stat.state == "S" for stat in stats if stat)
