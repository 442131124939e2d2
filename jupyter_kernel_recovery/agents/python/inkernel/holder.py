"""The life of a fork. It holds one state of the kernel, and writes it unless a newer one comes.

A fork costs a few milliseconds and writing may take a minute. So the kernel forks after each cell,
and dismisses the fork before, whose state is then never written.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import signal
import sys
import time
from dataclasses import dataclass
from functools import partial

from . import layout, linux, room
from .boards import Gauge, Slot
from .copying import CopyMeter
from .detach import detach
from .fork import Step
from .procfs import read_stat
from .protocol import Cgroup
from .worker import failure
from .writer import NO_ROOM, Writer

TOO_DEAR = "it would have slowed the running cell by more than the work that it saves is worth"
#: It ends a holder. One that has begun to write has blocked it.
DISMISS = signal.SIGUSR2 if sys.platform != "win32" else signal.SIGTERM
#: Seconds without a newer fork that mean that the kernel is quiet, or is in a long cell.
HOLD = 0.7
#: Writers earn this share of a core, and may save up this many seconds of it.
_SHARE, _SAVINGS = 0.24, 15.0
_LOOK, _DOZE = 0.02, 0.015


@dataclass(frozen=True)
class Terms:
    #: Seconds for which it waits to be replaced.
    hold: float
    #: Seconds that it may keep cells waiting. With no limit, someone is waiting for it.
    limit: float
    is_partial: bool = False


@dataclass(frozen=True)
class Elder:
    """An older fork. Its snapshot must not be written after this one."""

    pid: int
    started: float

    @property
    def is_alive(self) -> bool:
        stat = read_stat(self.pid)
        return bool(stat and stat.started == self.started and stat.state not in "ZX")


def rested_at(before: float, cpu_seconds: float) -> float:
    return max(before, time.monotonic() - _SAVINGS / _SHARE) + cpu_seconds / _SHARE


def first_steps() -> list[Step]:
    libc = linux.libc
    return [
        partial(libc.prctl, linux.SET_NAME, layout.HOLDER_NAME.encode()),
        partial(libc.signal, int(DISMISS), ctypes.c_void_p(0)),
        partial(libc.sigrelse, int(DISMISS)),
    ]


def doze() -> Step:
    """In a run of quick cells, most forks are dismissed before they have used any CPU."""
    return partial(linux.libc.usleep, int(_DOZE * 10**6))


class Holder:
    """Made in the kernel. `run` is for the fork."""

    def __init__(
        self, writer: Writer, terms: Terms, elders: list[Elder], gauge: Gauge, cgroup: Cgroup | None
    ) -> None:
        self._writer, self._terms, self._elders = writer, terms, elders
        self._gauge, self._cgroup, self.slot = gauge, cgroup, Slot.shared()
        self._kernel, self._made_at = os.getpid(), time.monotonic()

    def run(self) -> None:
        self._writer.audit.trust_this_thread()
        slot, gauge = self.slot, self._gauge
        try:
            detach(keep_writable=(slot, gauge))
            while not slot.is_known:
                if self._is_orphan and not slot.is_known:
                    return
                time.sleep(0.001)
            meter = CopyMeter(self._kernel, gauge, slot)
            error = self._hold(meter)
            if not error:
                signal.pthread_sigmask(signal.SIG_BLOCK, [DISMISS])
                linux.prctl(linux.SET_NAME, layout.WRITER_NAME.encode())
                error = self._writer.write(partial(self._why_give_up, meter))
        except Exception as problem:
            error = failure(problem)
        gauge.rested_at = rested_at(gauge.rested_at, sum(os.times()[:4]))
        slot.say({"error": error, **self._writer.lessons()})

    @property
    def _is_orphan(self) -> bool:
        return os.getppid() != self._kernel

    def _hold(self, meter: CopyMeter) -> str | None:
        """Until it is time to write. Returns why it is not going to, if so."""
        at_first = room.spare(self._cgroup)
        while True:
            spare = room.spare(self._cgroup)
            if why := NO_ROOM if spare < 0 else self._why_give_up(meter):
                return why
            self._elders = [elder for elder in self._elders if elder.is_alive]
            if self._is_orphan:
                self._overtake()
            # A cell that is filling memory will soon leave none for this.
            if not self._elders and (spare < 0.75 * at_first or self._is_due()):
                return None
            time.sleep(_LOOK)

    def _is_due(self) -> bool:
        now, terms, cell_began = time.monotonic(), self._terms, self._gauge.cell_began
        in_long_cell = 0 < cell_began <= now - HOLD
        may_work = now >= self._gauge.rested_at or in_long_cell or terms.limit == math.inf
        return self._is_orphan or (may_work and now >= self._made_at + terms.hold)

    def _overtake(self) -> None:
        """A restore is waiting, and has no use for an older state."""
        for elder in self._elders if not self._terms.is_partial else ():
            with contextlib.suppress(OSError):
                os.kill(elder.pid, signal.SIGKILL)

    def _why_give_up(self, meter: CopyMeter) -> str | None:
        if self._is_orphan:
            return None
        meter.look()
        return TOO_DEAR if self.slot.cost > self._terms.limit else None
