"""Asks the state machine what to do with a kernel, and does it."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..core import explain, lifecycle
from ..core.classify import port_was_taken
from ..core.enums import Cause, Verdict
from ..core.evidence import Evidence
from ..core.health import Health
from ..core.incident import Incident, Variables
from ..core.lifecycle import Action, Event, Stage
from ..core.message import Json, Message
from ..process.ports import free_ports
from ..process.upstream import HookedKernelManager
from ..relay.relay import Relay
from ..relay.replies import Refusal
from ..relay.zeromq import KernelSockets
from ..store.servers import this_program
from ..store.snapshots import Owner
from ..tasks import Tasks
from .casebook import Casebook
from .ending import Ending, Wish
from .examination import investigate
from .generation import Generation
from .keeper import Keeper
from .listener import Listener
from .services import Services
from .vitals import Vitals


class NothingToRestore(Exception):
    """The message says why, for the user."""


class Supervisor:
    def __init__(
        self, manager: HookedKernelManager, listener: Listener, services: Services, kernel_id: str
    ) -> None:
        spec, settings = manager.kernel_spec, services.settings
        self.manager, self.kernel_id = manager, kernel_id
        self._listener, self._services = listener, services
        self.language = spec.language if spec else ""
        auto_restart = settings.auto_restart and manager.autorestart
        self._policy = lifecycle.Policy(auto_restart, settings.restart_limit)
        self.loop = asyncio.get_running_loop()
        self.state = lifecycle.State()
        self.relay = Relay(self, self.language)
        self.casebook = Casebook(services, self.relay, self.language)
        server = services.observer.server_id
        owner = Owner(kernel_id, manager.kernel_name, server, None if server else this_program())
        self.keeper = Keeper(services, owner, spec.metadata if spec else {}, self.on_change)
        self.generation = Generation(0, manager, services, self)
        self.vitals = Vitals(self.generation, self.relay, self._on_reading)
        self._tasks = Tasks(services.faults)
        self._first_arguments: dict[str, Any] = {}
        self._launching: asyncio.Task[None] | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._launched = 0
        self._first_error: Exception | None = None
        self._ending = Ending(services, self, self._tasks)
        self._death: Incident | None = None
        self._closed = False
        self._changed = asyncio.Event()
        self._published: Health | None = None

    # What others ask for

    async def start(self, arguments: dict[str, Any]) -> None:
        """Return once the process is launched, as stock does."""
        self._first_arguments = arguments
        self._dispatch(Event.START)
        await self.until(lambda: self._launched > 0)
        if self._first_error:
            await self.shutdown(now=True)
            raise self._first_error

    async def restart(self, *, now: bool = False, new_ports: bool = False) -> None:
        """Start clean. Restarts that are asked for together share one new kernel."""
        wanted, verdict = self.state.generation + 1, self._verdict()[0]
        if not self.state.closing:
            running = self.state.stage is Stage.RUNNING
            healthy = running and verdict is Verdict.LIVE
            self._ending.wish = Wish(now, new_ports, overrule=verdict is Verdict.UNVERIFIABLE)
            self.keeper.start_clean(self.generation, offer=not healthy or self.keeper.deferred)
            self.casebook.restart_asked(running=running)
            self._dispatch(Event.RESTART)
        await self.until(
            lambda: (
                self._launched >= wanted
                or self.state.closing
                or (self._ending.stuck and not self._ending.wish.overrule)
            )
        )
        if self._launched < wanted:
            raise RuntimeError("The kernel was shut down." if self.state.closing else explain.STUCK)

    async def shutdown(
        self, *, now: bool = False, restart: bool = False, keep_snapshot: bool = False
    ) -> None:
        if not self.state.closing:
            now |= self._verdict()[0] is Verdict.UNVERIFIABLE
            self._ending.wish = Wish(now, restart=restart, keep_snapshot=keep_snapshot)
            self._dispatch(Event.SHUTDOWN)
            self._services.observer.closing(self)
        await self.until(lambda: self._closed)

    async def interrupt(self) -> None:
        if self.state.stage is Stage.RUNNING:
            await self.generation.interrupt()
        else:
            self.casebook.recall(self.relay.abort_waiting())

    async def restore_offer(self) -> Variables:
        await self.until(lambda: self.state.stage is not Stage.STARTING)
        if self.keeper.offer is None:
            raise NothingToRestore("No snapshot is on offer for this kernel.")
        if self.state.stage is not Stage.RUNNING or self.relay.busy or self.vitals.doubt:
            raise NothingToRestore("The kernel must be running and idle to restore a snapshot.")
        generation = self.generation
        self._dispatch(Event.RESTORE)
        await self.until(lambda: self.state.stage is not Stage.RESTORING)
        if self.generation is not generation or self.state.stage is not Stage.RUNNING:
            raise NothingToRestore("The kernel ended during the restore.")
        return self.casebook.last_restore

    def decline_snapshot(self) -> None:
        """Skip the restore that is under way, or else discard what is on offer."""
        if self.state.stage is Stage.RESTORING:
            self.keeper.skip_restore()
        elif self.state.stage is Stage.RUNNING:
            self.keeper.decline_offer(self.generation)
            self.casebook.offer_changed(None)
            self.on_change()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def health(self) -> Health:
        (verdict, detail), keeper = self._verdict(), self.keeper
        present = verdict is not Verdict.EXITED
        limitations = (self.generation.limitation, self._services.observer.limitation())
        return Health(
            kernel_id=self.kernel_id,
            verdict=verdict,
            detail=detail,
            phase=self.state.phase,
            generation=self.state.generation,
            pid=self.generation.pid if present else None,
            memory=self.vitals.memory if present else None,
            snapshot=keeper.snapshot,
            snapshot_detail=keeper.detail,
            offer=keeper.offer,
            restore=keeper.progress,
            incident_id=self.casebook.latest_id,
            notice=self.casebook.news,
            limitations=tuple(filter(None, limitations)),
        )

    # What the generation and the relay report

    def on_exit(self, generation: Generation) -> None:
        self._dispatch(Event.EXITED, generation)

    def on_news(self, generation: Generation, news: Json) -> None:
        if news["kind"] == "fault":
            self._services.faults.report("running inside a kernel", news["traceback"])
        elif news["kind"] == "stopped" and news["first"]:
            self._services.observer.cell_stopped()
        elif generation is self.generation:
            self.keeper.on_news(generation, news)
            self.on_change()

    def on_users_cell(self, *, direct: bool) -> None:
        """`direct`: it did not pass through us, and is already running."""
        self._dispatch(Event.USER_CELL)
        if self.keeper.deferred and direct:
            self.keeper.start_clean(self.generation, offer=True)
            self.keeper.begin(self.generation)
        elif self.keeper.deferred:
            self._dispatch(Event.RESTORE)
        if self.casebook.news:
            self.casebook.news = None
            self.on_change()

    def on_activity(self) -> None:
        self.vitals.follow_cells()
        self._services.monitor.look_soon(self.vitals)
        with self._services.faults.contained("recording a kernel"):
            self._services.observer.activity(self)

    def on_iopub(self, message: Message) -> None:
        self._listener.saw_iopub(message)

    def on_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        gist = self.health().gist
        if gist != self._published and not self.state.closing:
            self._published = gist
            with self._services.faults.contained("publishing health"):
                self._services.observer.health_changed(self)

    # The state machine's actions

    def _dispatch(self, event: Event, generation: Generation | None = None) -> None:
        before = self.state
        number = generation.number if generation else None
        self.state, action = lifecycle.step(before, event, self._policy, number)
        if action in (Action.EXAMINE, Action.END, Action.CLOSE):
            self.relay.hold(capped=action is Action.EXAMINE)
            if self._preparing:
                self._preparing.cancel()
        if action is Action.LAUNCH:
            self._begin_generation(reviving=before.stage is Stage.STOPPED)
        elif action is Action.RESTORE:
            self.relay.hold(capped=True)
            self._preparing = self._tasks.spawn("restoring", self._restore(self.generation))
        elif action is Action.OPEN:
            self._open()
        elif action is Action.EXAMINE:
            self._tasks.spawn("examining a death", self._examine(self.generation))
        elif action is Action.END:
            asked = before.alive
            self._tasks.spawn("ending a kernel", self._end(self.generation, asked=asked))
        elif action is Action.STOP:
            self.keeper.stopped()
            self.casebook.give_up(self.state.reason)
        elif action is Action.CLOSE:
            self._tasks.spawn("shutting down", self._close())
        if self.state.stage is not before.stage:
            self._listener.stage_changed(self.state.stage, self.state.reason)
        if self.state.stage is not before.stage or self.state.then is not before.then:
            self.on_change()

    def _begin_generation(self, *, reviving: bool) -> None:
        self.relay.begin_generation()
        self.relay.hold(capped=reviving)
        if reviving:
            self.casebook.reopen()
        self.generation = Generation(self.state.generation, self.manager, self._services, self)
        self.vitals = Vitals(self.generation, self.relay, self._on_reading)
        self._launching = self._tasks.spawn("launching a kernel", self._launch(self.generation))

    async def _launch(self, generation: Generation) -> None:
        first, new_ports = generation.number == 1, self._ending.wish.new_ports
        if self.state.alive:
            self._ending.wish = Wish()
        try:
            if not first:
                await self._services.starts.take(generation)
                await free_ports(self.manager, always=new_ports)
            arguments = self._first_arguments if first else self.manager.launch_arguments
            await generation.launch(arguments, snapshots=self.keeper.why_off is None)
            if generation.launch_error is None:
                context = self._services.context
                self.relay.connect(KernelSockets(self.manager, context, self.relay.on_message))
                self._services.monitor.add(self.vitals)
            if generation.launch_error is None and self.state.alive:
                self._preparing = self._tasks.spawn("greeting a kernel", self._greet(generation))
        except Exception as error:
            if first:
                self._first_error = error
            else:
                generation.fail(f"{type(error).__name__}: {error}")
        finally:
            self._launched = generation.number
            self.on_change()

    async def _greet(self, generation: Generation) -> None:
        await self.relay.shake_hands()
        self._services.starts.end(generation)
        with self._services.faults.contained("finding the interpreter"):
            await generation.identify()
        self._services.monitor.look_soon(self.vitals)
        cells_wait = any(request.message.is_users_cell for request in self.relay.ledger.waiting)
        owed = self.keeper.owed or (self.keeper.deferred and cells_wait)
        self._dispatch(Event.READY_TO_RESTORE if owed else Event.READY, generation)

    async def _restore(self, generation: Generation) -> None:
        automatic, variables = self.keeper.owed or self.keeper.deferred, Variables()
        self.vitals.restoring = True
        self._services.monitor.look_soon(self.vitals)
        with self._services.faults.contained("restoring"):
            variables = await self.keeper.restore(self.vitals)
        self.vitals.restoring = False
        self.casebook.restored(variables, automatic=automatic)
        self._dispatch(Event.RESTORED, generation)

    def _open(self) -> None:
        generation, keeper = self.generation, self.keeper
        with self._services.faults.contained("closing an incident"):
            self.casebook.recovered(keeper.hint)
            keeper.begin(generation)
        if generation.number > 1:
            self.relay.broadcast_status("idle")
        self._listener.about_to_open()
        self.relay.open(one_at_a_time=generation.proof() is None)

    async def _examine(self, generation: Generation) -> None:
        await self._launch_done()
        with self._services.faults.contained("examining a death"):
            await self._report_death(generation)
        # This changes nothing unless the above failed before it had a finding.
        self._dispatch(Event.DIED, generation)

    async def _report_death(self, generation: Generation) -> None:
        services, relay = self._services, self.relay
        incident, evidence, proof = await investigate(self.vitals, services, self.manager)
        asked = services.stopping or (relay.progress.asked_to_shut_down and not incident.signal)
        if services.stopping and not self.state.closing:
            self._ending.wish = Wish(keep_snapshot=True)
            self._dispatch(Event.SHUTDOWN)
        finding = self._finding(incident, evidence, asked=asked)
        self._dispatch(finding, generation)
        goes_on = self.state.then is Action.LAUNCH
        if finding is Event.PORT_TAKEN and goes_on:
            self._ending.wish.new_ports = True
            return
        if asked:
            self.casebook.ended_as_asked(proof, "A client asked the kernel to shut down.")
            if not services.stopping:
                self.keeper.start_clean(generation, offer=False)
        else:
            self._death = self.casebook.open(
                incident, proof, goes_on=goes_on, keep_waiting=finding is Event.EXCUSED
            )
            self.keeper.after_death(generation, incident, evidence, relay.progress.last_count)
        with services.faults.contained("telling direct clients"):
            self._listener.died(self._death or "The kernel was shut down.", proof)
        if relay.progress.opened and not self.state.closing:
            relay.announce_restart()
        if goes_on:
            self._listener.restarting_unasked()

    def _finding(self, incident: Incident, evidence: Evidence, *, asked: bool) -> Event:
        if asked or self.keeper.blame_restore(incident):
            return Event.EXCUSED
        if port_was_taken(evidence):
            return Event.PORT_TAKEN
        return Event.FAILED_TO_START if incident.cause is Cause.FAILED_TO_START else Event.DIED

    async def _end(self, generation: Generation, *, asked: bool) -> None:
        await self._launch_done()
        self._services.starts.end(generation)
        death, self._death = self._death, None
        self._services.monitor.remove(self.vitals)
        self.manager.shutting_down = asked
        await self._ending.run(generation, death, asked=asked)
        self._dispatch(Event.GONE, generation)

    async def _close(self) -> None:
        try:
            self.casebook.give_up("The kernel was shut down.", refusal=False)
            self.relay.refuse(Refusal("KernelStopped", "The kernel was shut down."))
            await self._tasks.finish()
            await self.keeper.close(keep=self._ending.wish.keep_snapshot)
            await self.generation.tidy(restart=self._ending.wish.restart)
            self._services.observer.closed(self)
        finally:
            self._closed = True
            self.on_change()

    async def _launch_done(self) -> None:
        if self._launching:
            await asyncio.wait([self._launching])

    def _on_reading(self) -> None:
        self.on_change()
        with self._services.faults.contained("recording a kernel"):
            self._services.observer.activity(self)
        if self.state.stage is Stage.RUNNING:
            self.keeper.tend(self.generation)
        ceiling = self._services.settings.recycle_above
        free = self.state.stage is Stage.RUNNING and not self.keeper.writing
        if ceiling and free and (used := self.vitals.idle_above(ceiling)):
            self.keeper.carry_over(int(ceiling * 0.75), self.relay.progress.last_count)
            self.casebook.recycling(explain.recycled(used, ceiling))
            self._dispatch(Event.RESTART)
            self.relay.announce_restart()
            self._listener.restarting_unasked()

    def _verdict(self) -> tuple[Verdict, str | None]:
        if self._ending.stuck:
            return Verdict.UNVERIFIABLE, explain.STUCK
        if self.generation.exited or self.state.stage in (Stage.STOPPED, Stage.CLOSED):
            return Verdict.EXITED, self.state.reason
        doubt = self.vitals.doubt
        return (Verdict.UNVERIFIABLE if doubt else Verdict.LIVE), doubt
