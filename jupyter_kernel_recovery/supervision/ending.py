"""Sees a generation out: ends it, retires its orphans, and waits for proof that it is gone."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from ..core import explain
from ..core.enums import Cause
from ..core.incident import Incident
from ..core.lifecycle import State
from ..relay.relay import Relay
from ..relay.replies import Refusal
from ..tasks import Tasks
from .casebook import Casebook
from .generation import Generation
from .services import Services

#: Seconds that a killed process gets to go: before it is called stuck, and once a user overrules.
_STUCK_AFTER, _OVERRULED_AFTER = 5.0, 1.0


@dataclass
class Wish:
    """How the user, or the server, wants the current generation to end."""

    now: bool = False
    new_ports: bool = False
    #: The kernel was `unverifiable`, so its replacement need not wait for proof.
    overrule: bool = False
    #: For a shutdown: a start will follow; the snapshot is to be kept.
    restart: bool = False
    keep_snapshot: bool = False


class Supervised(Protocol):
    state: State
    relay: Relay
    casebook: Casebook

    def on_change(self) -> None: ...


class Ending:
    def __init__(self, services: Services, kernel: Supervised, tasks: Tasks) -> None:
        self._services, self._kernel, self._tasks = services, kernel, tasks
        self._relay, self._casebook = kernel.relay, kernel.casebook
        #: It may be replaced while an ending is under way.
        self.wish = Wish()
        #: The old process was killed but has not gone, and blocks its replacement.
        self.stuck = False

    async def run(self, generation: Generation, death: Incident | None, *, asked: bool) -> None:
        faults, gone = self._services.faults, False
        with faults.contained("ending a kernel"):
            retiring = await self._retire_orphans(death, generation) if death else None
            gone = await self._end(generation, asked=asked) or await self._wait(generation)
            if retiring and death and death.cause is Cause.OUT_OF_MEMORY:
                await retiring
        if not gone or (generation.remote and generation.lost_contact):
            self._casebook.add_news(explain.OLD_MAY_RUN)
        with faults.contained("cleaning up after a kernel"):
            self._relay.disconnect()
            await generation.close(reap=gone, tidy=not self._kernel.state.closing)

    async def _end(self, generation: Generation, *, asked: bool) -> bool:
        wish = self.wish
        restart = wish.restart or not self._kernel.state.closing
        if asked and generation.was_ready and not (wish.now or wish.overrule):
            await generation.ask_to_end(restart=restart)
        if generation.lost_contact:
            self._relay.send_own("control", "shutdown_request", {"restart": False})
        await generation.kill(whole_group=asked, restart=restart)
        gone = await generation.gone(_OVERRULED_AFTER if wish.overrule else _STUCK_AFTER)
        if asked:
            await self._relay.drain()
            generation.catch_up()
            words = f"The kernel was {'restarted' if restart else 'shut down'}."
            self._casebook.ended_as_asked(generation.proof(), words)
        return gone

    async def _retire_orphans(
        self, death: Incident, generation: Generation
    ) -> "asyncio.Task[None] | None":
        """They are listed before the replacement starts, whose children would look the same."""
        if (family := generation.family) is None:
            return None
        with self._services.faults.contained("looking for orphans"):
            await self._services.off_loop(lambda: self._services.processes.complete(family))
        kernel = [family.root.pid, generation.pid or 0]
        work = self._casebook.retire_orphans(death.id, family, kernel)
        return self._tasks.spawn("retiring orphans", work)

    async def _wait(self, generation: Generation) -> bool:
        gone = False
        while not (gone or self.wish.overrule or self._kernel.state.closing):
            if not self.stuck:
                self.stuck = True
                self._relay.refuse(Refusal("KernelStuck", explain.STUCK))
                self._kernel.on_change()
            gone = await generation.gone(0.1)
        self.stuck = False
        return gone
