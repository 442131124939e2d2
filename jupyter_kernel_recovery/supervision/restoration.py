"""One attempt to load a snapshot into a kernel, watched in case it hangs."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import replace

from ..agents.protocol import Loaded, Loading, Report, Restore, Restored, SkipRestore
from ..core.health import Progress
from ..host import processes
from ..tasks import happens
from .generation import Generation
from .saving import SnapshotTaker

#: Seconds without progress before a restore is interrupted, and more before its kernel is killed.
_STALL, _UNWIND = 10.0, 3.0
_LOOK = 0.25


def nothing_restored(why: str | None) -> Restored:
    return Restored({"note": why}, None, [], [])


class Restoration:
    def __init__(self, generation: Generation, taker: SnapshotTaker, *, automatic: bool) -> None:
        """One that is not `automatic` is of an offer, into a kernel with work of its own."""
        self._generation, self._taker, self.automatic = generation, taker, automatic
        self.progress: Progress | None = None
        #: The variable that the kernel began to load last.
        self.loading: str | None = None
        self.skipped = False
        #: It hung, so we killed its kernel.
        self.hung = False
        self._ordered = False
        self._outcome, self._done = nothing_restored(None), asyncio.Event()
        self._sign: object = None
        #: Seconds without progress, counted in our own wakings: the server may have been stopped.
        self._stalled = 0.0

    async def wait_for_writers(self) -> None:
        """A writer that hangs is ended. A disk that hangs cannot be, so that is timed."""
        waited, is_offer = 0.0, not self.automatic
        while not self.skipped and not await self._taker.settles(_LOOK, ended_lines_only=is_offer):
            waited = 0 if self._taker.has_writer else waited + _LOOK
            self.skipped |= waited > _STALL

    async def load(
        self, order: Restore, ceiling: int | None, is_busy: Callable[[], bool]
    ) -> Restored:
        """The kernel may fill memory up to `ceiling`, or as far as leaves its user room to work."""
        agent, readings = self._generation.agent, self._generation.readings
        if agent.runtime is None:
            return nothing_restored("The new kernel could not load a snapshot.")
        memory = None if self.skipped else await readings.fresh_memory()
        if self.skipped:
            return nothing_restored("The restore was skipped.")
        used = memory.used_bytes if memory else 0
        room = min(readings.room, ceiling - used) if ceiling else readings.room
        self._ordered = True
        agent.send(replace(order, room=room))
        await self._watch(is_busy)
        return self._outcome

    def skip(self) -> None:
        """A writer that is being waited for goes on: its snapshot will be on offer."""
        self.skipped, self._stalled = True, _STALL
        if self._ordered:
            self._generation.agent.send(SkipRestore())

    def on_report(self, report: Report) -> None:
        match report:
            case Loading(name):
                self.loading = name
                self._note_progress(report)
            case Loaded(done, total):
                self.progress = Progress(done, total)
                self._note_progress((self.loading, report))
            case Restored():
                self._outcome = report
                self._done.set()

    async def _watch(self, is_busy: Callable[[], bool]) -> None:
        generation, interrupted = self._generation, False
        while not await happens(self._done, _LOOK):
            excused = generation.readings.doubt or is_busy()
            self._stalled = 0 if excused else self._stalled + _LOOK
            generation.agent.catch_up()
            stalled = 0 if self._done.is_set() else self._stalled
            if stalled > _STALL and not interrupted:
                generation.process.signal(signal.SIGINT)
            interrupted = stalled > _STALL
            # Only its user may end a kernel that has work of its own.
            if stalled > _STALL + _UNWIND and self.automatic:
                self.hung = True
                generation.process.signal(processes.KILL)

    def _note_progress(self, sign: object) -> None:
        if sign != self._sign and not self.skipped:
            self._sign, self._stalled = sign, 0
