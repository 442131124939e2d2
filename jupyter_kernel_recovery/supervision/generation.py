"""One start of a kernel: its process, its agent and its readings, from the launch to the end."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ..agents.base import Agent
from ..agents.none import NoAgent
from ..agents.protocol import Queued, Report
from ..agents.python.inkernel.layout import FORK_NAMES
from ..agents.python.inkernel.procfs import read_text
from ..core.incident import Orphans
from ..core.lifecycle import StopRequest
from ..core.text import plain, redact, tail
from ..core.traceback import SourceOf
from ..host import processes
from ..memory.readings import KernelReadings, Subject
from ..process.base import Callbacks, Command, KernelProcess
from ..process.unstarted import Unstarted
from ..relay.connection import KernelConnection
from ..tasks import Tasks
from .backend import Backend
from .services import Services
from .view import Footprint

#: Seconds that a killed process gets to go: before it is called stuck, and once a user overrules.
_STUCK_AFTER, _OVERRULED_AFTER = 5.0, 1.0
_MOST_PROCESSES = 256
#: Seconds between two reports to the kernel of what is queued for it.
_QUEUE_NEWS = 0.02


@dataclass(frozen=True)
class Wiring:
    """The same for every generation of a kernel."""

    backend: Backend
    services: Services
    subject: Subject
    snapshots: bool
    #: Given the path of the notebook, if that is known.
    hash_seed: Callable[[str | None], int]
    on_exit: Callable[[int], None]
    on_change: Callable[[], None]
    on_report: Callable[["Generation", Report], None]


class Generation:
    def __init__(self, number: int, wiring: Wiring) -> None:
        self.number, self._wiring = number, wiring
        self._backend, self._services = wiring.backend, wiring.services
        self._relay = wiring.subject.relay
        self._callbacks = Callbacks(lambda: wiring.on_exit(number), wiring.on_change)
        self.process: KernelProcess = Unstarted(Command(), self._callbacks)
        self.agent: Agent = NoAgent()
        self.readings = KernelReadings(wiring.subject, self.process, self.agent, None)
        self._connection: KernelConnection | None = None
        self._queued = Queued(None)
        self._queue_timer: asyncio.TimerHandle | None = None

    @property
    def may_run_elsewhere(self) -> bool:
        return self.process.is_remote and self.process.lost_contact is not None

    async def launch(self, *, new_ports: bool) -> None:
        """Only a first launch raises, as stock's does. A later one that fails is a death."""
        if self.number > 1:
            await self._services.starts.take(self)
        elif self._wiring.snapshots:
            await self._services.application.read_catalog()
        try:
            self.process = await self._backend.launch(
                self._make_agent, self._callbacks, new_ports=new_ports
            )
        except Exception as error:
            if self.number == 1:
                raise
            self.process = Unstarted(Command(), self._callbacks, f"{type(error).__name__}: {error}")
        if self.process.launch_error is None:
            self._connection = self._relay.connect(self._backend.connect)
        transport = self._connection.transport if self._connection else None
        self.readings = KernelReadings(self._wiring.subject, self.process, self.agent, transport)
        if transport:
            self._services.monitor.add(self.readings)

    async def greet(self) -> None:
        """Return once the kernel answers, which one that could not be launched never does."""
        await (self._connection.shake_hands() if self._connection else asyncio.Event().wait())
        self._services.starts.end(self)
        self.agent.catch_up()
        if self.agent.runtime is None and (connection := self._connection):
            with self._services.errors.contained("getting into a kernel"):
                await self.agent.get_in_late(connection.implementation, connection.evaluate)
        with self._services.errors.contained("finding the interpreter"):
            self.process = await self.process.identify(self.agent.pid)
        self.readings.follow(self.process)
        self._services.monitor.look_soon(self.readings)

    def follow_cells(self) -> None:
        self.readings.follow_cells()
        self._services.monitor.look_soon(self.readings)
        if self._queue_timer is None and self._relay.last_queued != self._queued.last:
            self._queued = Queued(self._relay.last_queued)
            self.agent.send(self._queued)
            self._queue_timer = asyncio.get_running_loop().call_later(_QUEUE_NEWS, self._look_again)

    def _look_again(self) -> None:
        self._queue_timer = None
        self.follow_cells()

    @contextlib.contextmanager
    def growing(self) -> Iterator[None]:
        """It is read as often as if a cell ran."""
        self.readings.expect_growth(restoring=True)
        self._services.monitor.look_soon(self.readings)
        try:
            yield
        finally:
            self.readings.expect_growth(restoring=False)

    def footprint(self) -> Footprint:
        family, readings = self.process.family, self.readings
        members = filter(family.is_attached, family.processes()[:_MOST_PROCESSES]) if family else ()
        memory, near_limit = readings.memory, readings.near_shared_limit
        return Footprint(self.process.pid, tuple(members), self.agent.folder, memory, near_limit)

    def clean(self, text: bytes | str) -> str:
        """The end of the kernel's text, safe to store and to show."""
        decoded = text if isinstance(text, str) else text.decode(errors="replace")
        secrets = (*self._services.application.secrets, self._backend.secret)
        return tail(redact(plain(decoded), secrets, self.process.command.arguments.get("env", {})))

    def source_reader(self, cells: Mapping[str, str]) -> SourceOf:
        """What it returns blocks."""

        @functools.cache
        def source_of(file: str, line: int) -> str:
            is_file = file not in cells and file.endswith(".py") and os.path.isfile(file)
            text = read_text(file) if is_file else cells.get(file, "")
            return self.clean("".join(text.split("\n")[line - 1 : line]))

        return source_of

    async def drain(self) -> None:
        """Take in all that the kernel had sent."""
        if self._connection:
            await self._connection.transport.drain()
        self.agent.catch_up()

    async def end(self, stop: StopRequest, *, asked: bool, restart: bool) -> bool:
        """True if the host has said that it is gone."""
        process = self.process
        self._services.starts.end(self)
        self._services.monitor.remove(self.readings)
        self._backend.expect_end(asked=asked)
        if asked and process.was_ready and not (stop.now or stop.overrule):
            await process.ask_to_end(restart=restart)
        if process.lost_contact and self._connection:
            self._connection.send_own("control", "shutdown_request", {"restart": False})
        await process.kill(whole_group=asked, restart=restart)
        gone = await process.gone(_OVERRULED_AFTER if stop.overrule else _STUCK_AFTER)
        if asked:
            await self.drain()
        return gone

    async def retire_orphans(self, tasks: Tasks) -> "tuple[Orphans, asyncio.Task[None]]":
        """They are listed before the replacement starts, whose children would look the same."""
        found, doomed = [], []
        with self._services.errors.contained("looking for orphans"):
            if family := self.process.family:
                await self._services.off_loop(lambda: self._services.processes.complete(family))
                kernel = (family.root.pid, self.process.pid)
                policy = self._services.settings.orphans
                found = [p for p in family.processes() if p.pid not in kernel]
                # A fork that its kernel had no time to announce ends by itself.
                found = [p for p in found if processes.title_of(p.pid) not in FORK_NAMES]
                found = list(filter(processes.is_alive, found))
                doomed = [process for process in found if family.is_doomed(process, policy)]
        spared = [process for process in found if process not in doomed]
        orphans = Orphans(processes.as_orphans(doomed), processes.as_orphans(spared))
        return orphans, tasks.spawn("retiring orphans", processes.retire(doomed))

    async def close(self, *, reap: bool, tidy: bool) -> None:
        if self._queue_timer:
            self._queue_timer.cancel()
        self._relay.disconnect()
        self.agent.close()
        await self.process.close(reap=reap)
        if tidy:
            await self.tidy(restart=True)

    async def tidy(self, *, restart: bool) -> None:
        await self._backend.tidy(restart=restart, in_doubt=bool(self.process.lost_contact))

    def _make_agent(self, environment: Mapping[str, str]) -> Mapping[str, str]:
        self.agent = self._backend.make_agent(self._on_report, snapshots=self._wiring.snapshots)
        if self.agent.limitation:
            self._services.errors.warn("temp folder", self.agent.limitation)
        session_name = environment.get("JPY_SESSION_NAME", "")
        notebook = self._services.application.notebook_at(self._backend.facts.id, session_name)
        seed = self._wiring.hash_seed(notebook)
        return self.agent.environment(environment, seed if self._wiring.snapshots else None)

    def _on_report(self, report: Report) -> None:
        with self._services.errors.contained("taking a kernel's report"):
            self._wiring.on_report(self, report)
