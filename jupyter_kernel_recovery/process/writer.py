"""A snapshot's writer. It outlives its kernel, so the host has to say when it is done."""

import contextlib
from typing import Protocol

import psutil

from ..agents.python.inkernel.layout import FORK_NAMES
from ..host import processes
from ..host.exits import watch_exit
from ..host.processes import Family
from ..tasks import happens

#: Seconds that a writer may stand still, may take to leave its kernel behind, and may take in all.
_STILL, _DETACH, _LONGEST = 5.0, 10.0, 1800.0
#: Seconds between looks at it, and for it to go once it is killed.
_LOOK, _KILLED = 0.5, 5.0


class Writer(Protocol):
    async def wait(self) -> None:
        """Until it is done. One that is stuck is killed."""

    def kill(self) -> None: ...


class WriterProcess:
    def __init__(self, pid: int, family: Family | None) -> None:
        self._pid, self._family, self._process = pid, family, processes.find_process(pid)
        if family and self._process:
            family.writers[pid] = self._process

    async def wait(self) -> None:
        watch = watch_exit(self._pid, lambda: None)
        try:
            # A writer bounds its own workers, waking many times a second. This bounds the writer.
            # Time is counted in our own wakings, so that a suspended machine is no hang.
            waited = still = 0.0
            sign: object = None
            while still < _STILL and waited < _LONGEST and not await happens(watch.exited, _LOOK):
                waited, before = waited + _LOOK, sign
                if waited >= _DETACH and processes.title_of(self._pid) not in FORK_NAMES:
                    break
                sign = self._sign_of_life() or object()
                still = still + _LOOK if sign == before else 0
            if not watch.exited.is_set():
                self.kill()
                # One that is stuck in a disk does not even die. Nothing more may wait for it.
                await happens(watch.exited, _KILLED)
        finally:
            watch.close()
            if self._family:
                self._family.writers.pop(self._pid, None)

    def kill(self) -> None:
        processes.send_signal(filter(None, [self._process]), processes.KILL)

    def _sign_of_life(self) -> object:
        """None while it waits for a core, as with its low priority it may, or for a slow disk."""
        waiting = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        with contextlib.suppress(psutil.Error):
            if self._process and self._process.status() not in waiting:
                return self._process.cpu_times(), self._process.num_ctx_switches()
        return None
