"""One attempt to load a snapshot into a kernel, watched in case it hangs."""

import asyncio
import signal

from ..core.health import Progress
from ..core.incident import Variables
from ..core.message import Json
from ..core.wire import from_json
from ..host import processes
from ..tasks import happens
from .shelf import Shelf
from .vitals import Vitals

#: Seconds without progress before a restore is interrupted, and more before its kernel is killed.
_STALL, _UNWIND = 10.0, 3.0
_LOOK = 0.25


class Restoration:
    def __init__(self, shelf: Shelf, vitals: Vitals, *, automatic: bool) -> None:
        """One that is not `automatic` is of an offer, into a kernel with work of its own."""
        self.shelf, self._vitals, self._automatic = shelf, vitals, automatic
        self.generation = vitals.generation
        self.progress: Progress | None = None
        #: The variable that the kernel began to load last.
        self.loading: str | None = None
        self.skipped = False
        self._ordered = False
        self._variables, self._done = Variables(), asyncio.Event()
        self._sign: object = None
        #: Seconds without progress, counted in our own wakings: the server may have been stopped.
        self._stalled = 0.0

    async def wait_for_writer(self) -> None:
        """A writer that hangs is ended. A disk that hangs cannot be, so that is timed."""
        waited = 0.0
        while not self.skipped and not await happens(self.shelf.settled, _LOOK):
            waited = 0 if self.shelf.has_writer else waited + _LOOK
            self.skipped |= waited > _STALL

    async def load(self, *, ceiling: int | None, last_count: int) -> Variables:
        """The kernel may fill memory up to `ceiling`, and numbers cells on from `last_count`."""
        link = self.generation.link
        if self.skipped:
            return Variables(note="The restore was skipped.")
        if link is None or link.python is None:
            return Variables(note="The new kernel could not load a snapshot.")
        self._ordered = True
        link.send(
            "restore",
            folder=str(self.shelf.folder),
            automatic=self._automatic,
            skip=self.shelf.skip,
            room=await self._room(ceiling),
            count=last_count if self._automatic else 0,
        )
        if self.skipped:
            # Asked for while the room was being read, before the kernel had anything to skip.
            link.send("skip")
        await self._watch()
        return self._variables

    def skip(self) -> None:
        if link := self.generation.link:
            self.skipped = True
            if self._automatic and not self._ordered:
                self.shelf.end_writers()
            link.send("skip")
            self._stalled = _STALL

    def on_news(self, news: Json) -> None:
        kind = news["kind"]
        if kind == "loading":
            self.loading = news["name"]
            self._note_progress(news)
        elif kind == "progress":
            self.progress = Progress(news["done"], news["total"])
            self._note_progress((self.loading, news))
        elif kind == "restored":
            self._variables = from_json(Variables, news["variables"])
            self._done.set()

    async def _room(self, ceiling: int | None) -> int:
        """What a restore may fill, leaving the user room to work."""
        memory = await self._vitals.fresh_memory()
        used, room = memory.used_bytes if memory else 0, self._vitals.room
        return min(room, ceiling - used) if ceiling else room

    async def _watch(self) -> None:
        generation, interrupted = self.generation, False
        while not await happens(self._done, _LOOK):
            excused = self._vitals.doubt or self._vitals.relay.busy
            self._stalled = 0 if excused else self._stalled + _LOOK
            generation.catch_up()
            stalled = 0 if self._done.is_set() else self._stalled
            if stalled > _STALL and not interrupted:
                generation.signal_interpreter(signal.SIGINT)
            interrupted = stalled > _STALL
            # Only its user may end a kernel that has work of its own.
            if stalled > _STALL + _UNWIND and self._automatic:
                generation.restore_hung = True
                generation.signal_interpreter(processes.KILL)

    def _note_progress(self, sign: object) -> None:
        if sign != self._sign and not self.skipped:
            self._sign, self._stalled = sign, 0
