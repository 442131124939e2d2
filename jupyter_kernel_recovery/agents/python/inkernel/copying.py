"""Measures, from inside a fork, how long the kernel's cells wait for their pages to be copied.

Linux counts no such thing. A page fault that does not grow the kernel may be a copy, or memory that
is freed and taken again. So faults count only as far as the kernel's shared pages have fallen.
"""

from __future__ import annotations

import mmap
import os

from .boards import Gauge, Slot
from .procfs import Stat, read_counters, read_stat

#: Seconds of such faults before they are checked. That walks the kernel's page tables.
_CHECK_AFTER = 0.03


class CopyMeter:
    def __init__(self, kernel: int, gauge: Gauge, slot: Slot) -> None:
        self._kernel, self._gauge, self._slot = kernel, gauge, slot
        self._before: Stat | None = None
        self._was_in_cell = False
        self._newest, self._shared = gauge.newest, gauge.pages
        self._faults, self._seconds = 0, 0.0

    def look(self) -> None:
        gauge, before, now = self._gauge, self._before, read_stat(self._kernel)
        in_cell = bool(gauge.cell_began)
        if self._newest != gauge.newest:
            self._newest, self._shared = gauge.newest, gauge.pages
        if before and now and (in_cell or self._was_in_cell):
            faults = now.faults - before.faults
            if (suspect := faults - max(0, now.pages - before.pages)) > 0:
                self._faults += suspect
                self._seconds += (now.system_seconds - before.system_seconds) * suspect / faults
        self._before, self._was_in_cell = now, in_cell
        if self._seconds >= _CHECK_AFTER:
            self._check()

    def _check(self) -> None:
        rollup = read_counters(f"/proc/{self._kernel}/smaps_rollup")
        shared = rollup.get("Shared_Dirty", 0) * 1024 // mmap.PAGESIZE
        copied = min(self._faults, max(0, self._shared - shared))
        cost = self._seconds * copied / self._faults
        self._shared, self._faults, self._seconds = shared, 0, 0.0
        self._slot.cost += cost
        self._slot.charged += cost if self._gauge.newest == os.getpid() else 0
