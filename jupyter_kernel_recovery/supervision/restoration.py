"""One attempt to load a snapshot into a kernel, watched in case it hangs."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import replace

from ..agents.protocol import Loaded, Loading, Report, Restore, Restored, SkipRestore
from ..core import explain
from ..core.health import Progress
from ..core.ledger import Request
from ..host import processes
from ..relay.relay import Relay
from ..tasks import happens
from .generation import Generation
from .saving import SnapshotTaker

#: Seconds without progress before a restore is interrupted, and more before its kernel is killed.
_STALL, _UNWIND = 10.0, 3.0
_LOOK = 0.25
#: Seconds of waiting for a writer before the cells that wait too are told.
_LONG_WAIT = 2.0


def nothing_restored(why: str | None) -> Restored:
    return Restored({"note": why}, None, [], [])


class Restoration:
    def __init__(
        self, generation: Generation, taker: SnapshotTaker, relay: Relay, *, automatic: bool
    ) -> None:
        """One that is not `automatic` is of an offer, into a kernel with work of its own."""
        self.generation, self._taker, self.automatic = generation, taker, automatic
        self._relay = relay
        self.progress: Progress | None = None
        #: The variable that the kernel began to load last.
        self.loading: str | None = None
        self.skipped = False
        #: It hung, so we killed its kernel.
        self.hung = False
        #: Users have been told that it waits, and how to give up.
        self.is_waiting_openly = False
        self._ordered = False
        self._outcome, self._done = nothing_restored(None), asyncio.Event()
        self._sign: object = None
        #: Seconds without progress, counted in our own wakings: the server may have been stopped.
        self._stalled = 0.0

    async def wait_for_writers(self, on_change: Callable[[], None]) -> None:
        """A writer that hangs is ended. A disk that hangs cannot be, so that is timed."""
        waited, in_all, is_offer = 0.0, 0.0, not self.automatic
        told: dict[str, Request] = {}
        while not self.skipped and not await self._taker.settles(_LOOK, ended_lines_only=is_offer):
            waited = 0 if self._taker.has_writer else waited + _LOOK
            self.skipped |= waited > _STALL
            self.progress, in_all = Progress(0, 0, explain.WRITING), in_all + _LOOK
            on_change()
            if in_all >= _LONG_WAIT and not self.skipped:
                self.is_waiting_openly = True
                self._tell_cells(told)
        self.is_waiting_openly, self.progress = False, None
        on_change()

    def _tell_cells(self, told: dict[str, Request]) -> None:
        """The first of each client's."""
        firsts = {cell.client: cell for cell in reversed(self._relay.waiting_cells)}
        for client, cell in firsts.items():
            if told.get(client) is not cell:
                self._relay.note(cell, explain.CELL_WAITS)
        told.update(firsts)

    def given_up(self) -> Restored:
        is_coming = self._taker.has_writer
        return nothing_restored(explain.WAIT_SKIPPED if is_coming else explain.SKIPPED)

    async def load(self, order: Restore, ceiling: int | None) -> Restored:
        """The kernel may fill memory up to `ceiling`, or as far as leaves its user room to work."""
        agent, readings = self.generation.agent, self.generation.readings
        if agent.runtime is None:
            return nothing_restored("The new kernel could not load a snapshot.")
        memory = None if self.skipped else await readings.fresh_memory()
        if self.skipped:
            return self.given_up()
        used = memory.used_bytes if memory else 0
        room = min(readings.room, ceiling - used) if ceiling else readings.room
        self._ordered = True
        agent.send(replace(order, room=room))
        await self._watch()
        return self._outcome

    def skip(self) -> None:
        """A writer that is being waited for goes on: its snapshot will be on offer."""
        self.skipped, self._stalled = True, _STALL
        if self._ordered:
            self.generation.agent.send(SkipRestore())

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

    async def _watch(self) -> None:
        generation, interrupted = self.generation, False
        while not await happens(self._done, _LOOK):
            excused = generation.readings.doubt or self._relay.busy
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
