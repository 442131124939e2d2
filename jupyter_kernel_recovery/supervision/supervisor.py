"""The façade: all that the server, a program or the command line can ask of one kernel."""

import asyncio
from collections.abc import Callable, Sequence

from ..agents.protocol import (
    CellStopped,
    Failure,
    Loading,
    NoReply,
    Report,
    Saved,
    WorkerEnded,
    Writing,
)
from ..core import explain, lifecycle
from ..core.cell_states import CellStates
from ..core.enums import Verdict
from ..core.health import Health, SnapshotInfo, Trouble, VariableSize
from ..core.incident import Cells, Incident, MemoryUse, Variables
from ..core.language import language_of
from ..core.lifecycle import Stage, State, StopRequest
from ..core.message import Message
from ..core.notebook import Notebook
from ..core.plan.rows import PageCell, Plan
from ..core.stack import Stack
from ..memory.readings import Subject
from ..relay.inbound import RelayCallbacks
from ..relay.relay import Relay
from ..relay.replies import Replies
from ..relay.sessions import ClientSessions
from ..store.servers import this_program
from ..store.snapshots import Owner
from ..tasks import Changes
from . import events
from .backend import Backend
from .carrying_on import CarryingOn
from .clients import Clients
from .errors import CannotDo, NotReady
from .generation import Generation, Wiring
from .incidents import IncidentTracker
from .mailbox import Decline, Mailbox, Recycle, RestartRequest, RestoreOffer
from .planner import RestorePlanner
from .recovery import Flow
from .saving import SnapshotTaker
from .services import Options, Services
from .snapshots import SnapshotCommands
from .stages import Parts, Stages
from .troubles import Troubles
from .view import Footprint, KernelView

#: Seconds that a stopping server waits for a kernel that is already on its way out.
_EXIT_WAIT = 10.0


class Supervisor:
    def __init__(self, backend: Backend, services: Services, options: Options = Options()) -> None:  # noqa: B008
        self.facts, self._services = backend.facts, services
        self.kernel_id, self.replies = self.facts.id, Replies(self.facts.language)
        self._stream, self._mailbox = events.EventStream(services.errors), Mailbox(services.errors)
        self._changes = Changes()
        self._published: Health | None = None
        sessions = ClientSessions(services.errors)
        language = language_of(self.facts.language)
        cells = CellStates(language=language, contained=services.errors.contained)
        callbacks = RelayCallbacks(
            self._on_users_cell, self._on_activity, self._on_iopub, self._on_interrupt
        )
        self._relay = relay = Relay(sessions, cells, self.replies, callbacks)
        self.clients = Clients(relay, sessions)
        self._taker = taker = self._make_taker(options)
        self._planner = RestorePlanner(
            self.kernel_id, taker, services.catalog, relay, self._on_change
        )
        self._incidents = IncidentTracker(
            services.settings,
            relay,
            sessions,
            cells,
            self.facts.language,
            self._stream,
            self._planner,
        )
        self._carrying_on = CarryingOn(cells, relay, self._planner, taker, services)
        subject = Subject(self.kernel_id, relay, sessions, self._on_reading, self._on_cell_stopped)
        wiring = Wiring(
            backend,
            services,
            subject,
            snapshots=taker.why_off is None,
            hash_seed=self._planner.seeds.next,
            on_exit=self._on_exit,
            on_change=self._on_change,
            on_report=self._on_report,
        )
        parts = Parts(options, wiring, relay, self._incidents, self._planner, self._stream)
        self._stages = Stages(parts)
        self._troubles = Troubles(parts, self._stages)
        self._flow = Flow(parts, self._stages, self._mailbox, self._troubles)
        self._snapshots = SnapshotCommands(parts, self._stages, taker, self._troubles)
        self._life: asyncio.Task[None] | None = None

    # What can be known

    @property
    def state(self) -> State:
        return self._stages.state

    def subscribe(self, subscriber: Callable[[events.Event], None]) -> None:
        self._stream.subscribe(subscriber)

    async def until(self, condition: Callable[[KernelView], object]) -> KernelView:
        await self._changes.until(lambda: condition(self.view()))
        return self.view()

    async def settled(self) -> KernelView:
        """Nothing more happens until someone asks, or the kernel dies."""
        while self._mailbox or not self.state.settled:
            await asyncio.sleep(0)
            await self._changes.until(lambda: self.state.settled)
        return self.view()

    def view(self) -> KernelView:
        cell, finished = self._relay.current_cell, self._relay.progress.finished_count
        snapshot, cannot_save = self._planner.snapshot, self._taker.why_off or self._taker.error
        return KernelView(
            state=self.state,
            busy=self._relay.busy,
            running_cell=cell.ref if cell else None,
            finished_count=finished,
            is_saved=bool(cannot_save) or (snapshot.as_of if snapshot else 0) >= finished,
            incident=self._incidents.latest,
        )

    def health(self) -> Health:
        (verdict, detail), generation = self._stages.verdict, self._stages.generation
        present = verdict is not Verdict.EXITED
        application = self._services.application
        limitations = (generation.agent.limitation, application.limitation(), self._planner.refusal)
        return Health(
            kernel_id=self.kernel_id,
            verdict=verdict,
            detail=detail,
            phase=self.state.phase,
            generation=self.state.generation,
            pid=generation.process.pid if present else None,
            memory=generation.readings.memory if present else None,
            snapshot=self._planner.snapshot,
            snapshot_detail=self._taker.why_off or self._taker.error,
            offer=self._planner.offer,
            restore=self._planner.progress,
            incident_id=self._incidents.latest_id,
            notice=self._incidents.notice,
            limitations=tuple(filter(None, limitations)),
            outstanding=self._carrying_on.outstanding,
            trouble=self._troubles.current,
        )

    async def stack(self) -> Stack:
        return (await self._troubles.look()).stack

    async def trouble(self) -> Trouble | None:
        """For a caller whose own patience is over, and who cannot wait for ours."""
        return await self._troubles.judge_now()

    def footprint(self) -> Footprint:
        return self._stages.generation.footprint()

    def follows_oom_kill(self) -> bool:
        """Some process of the kernel's cgroup was killed for memory just now."""
        process = self._stages.generation.process
        return bool(process.probe and not process.is_remote and process.probe.follows_oom_kill())

    def cells_at_stake(self) -> Cells:
        return self._carrying_on.at_stake()

    def memory_use(self) -> MemoryUse | None:
        """With its chart, which is too dear to make at every reading."""
        return self._stages.generation.readings.memory_use()

    def find_incident(self, incident_id: str | None) -> Incident | None:
        return self._incidents.find(incident_id)

    async def with_partial(self, incident: Incident) -> Incident:
        """Only after the restore is it known which is on offer. With none, this does not wait."""
        if self._taker.is_midway:
            await self.settled()
        return self._incidents.find(incident.id) or incident

    async def snapshots(self) -> list[SnapshotInfo]:
        return await self._snapshots.timeline()

    @property
    def before_restart(self) -> str | None:
        """The id of the snapshot that undoes the last restart, as of the last `snapshots`."""
        return self._planner.before_restart

    async def plan(self, page: Sequence[PageCell] | None = None) -> Plan:
        """Only after the restore is it known what is lost."""
        await self.settled()
        return await self._carrying_on.plan(page)

    async def largest(self) -> tuple[VariableSize, ...] | None:
        """None if the kernel cannot say, or does not in time."""
        return await self._stages.generation.readings.ask_largest()

    # What can be asked. Each raises CannotDo if it is refused.

    async def start(self) -> None:
        """Return once the process is launched, as stock does."""
        self._services.catalog.watch(self._on_change)
        self._mailbox.post(lifecycle.Start())
        self._life = self._run_flow()
        await self._changes.until(lambda: self._flow.launched)
        if self._flow.start_error:
            await self.shutdown(StopRequest(now=True))
            raise self._flow.start_error

    async def restart(self, *, now: bool = False, new_ports: bool = False) -> None:
        """Start clean. Restarts that are asked for together share one new kernel."""
        await self._snapshots.keep_last_cell()
        await self._replace(RestartRequest(now, new_ports))

    async def restart_and_restore(self, which: str | None) -> Variables:
        """`which` is "latest", a snapshot's id, or None for a clean kernel. Waits until ready."""
        async with self._snapshots.restart_into(which) as request:
            await self._replace(request)
            view = await self.settled()
        if view.state.closing:
            raise NotReady(explain.SHUT_DOWN)
        if view.state.stage is not Stage.RUNNING:
            why = view.incident.summary if view.incident else view.state.reason
            raise NotReady(f"No kernel is ready. {why}")
        return self._incidents.variables

    async def shutdown(self, stop: StopRequest) -> None:
        if self._services.server_stops and (process := self._stages.generation.process).is_dying:
            # Its death came first, and must be read first.
            await self._changes.within(_EXIT_WAIT, lambda: process.exited)
        self._mailbox.post(lifecycle.Shutdown(stop))
        if self._life and self._life.cancelled():
            # asyncio.run cancels every task when it is interrupted, and the caller then clears up.
            self._life = self._run_flow()
        if self._life:
            await asyncio.wait([self._life])
            if self._life.cancelled():
                await self.shutdown(stop)

    async def interrupt(self) -> None:
        if self.state.stage is Stage.RUNNING:
            await self.interrupt_cell()
        else:
            self._on_interrupt(False)

    async def interrupt_cell(self) -> None:
        self._on_interrupt(True)
        await self._stages.generation.process.interrupt()

    async def save(self) -> SnapshotInfo:
        await self.settled()
        return await self._snapshots.save()

    async def restore_offer(self) -> Variables:
        await self.settled()
        await self._snapshots.read_again()
        generation = await self._mailbox.ask(RestoreOffer())
        view = await self.until(lambda view: view.state.stage is not Stage.RESTORING)
        if (view.state.generation, view.state.stage) != (generation, Stage.RUNNING):
            raise CannotDo("The kernel ended during the restore.")
        return self._incidents.variables

    async def decline_snapshot(self) -> None:
        await self._mailbox.ask(Decline())

    def leave_out_cells(self) -> None:
        self._carrying_on.leave_out()
        self._on_change()

    def identify(self, notebook: Notebook, cell_ids: tuple[str, ...]) -> None:
        """As its file has it now; and the ids to know it by later, with those of unsaved cells."""
        self._taker.identify(notebook, cell_ids)
        self._on_change()

    def introduce(self, lost_server: Incident | None) -> None:
        """The notebook is known, and so is what an earlier server left of it."""
        if lost_server:
            self._incidents.inherit(lost_server)
        if self.state.stage is Stage.RUNNING:
            self._incidents.offer_changed(self._planner.hint)
        self._on_change()

    def amend_incident(self, incident_id: str, **changes: object) -> None:
        self._incidents.update(incident_id, **changes)
        incident = self._incidents.find(incident_id)
        if changes.get("acknowledged") and incident and incident.partial:
            self._planner.acknowledge(incident.partial.id)

    async def _replace(self, request: RestartRequest) -> None:
        def is_refused() -> bool:
            state = self.state
            return state.closing or (state.stage is Stage.STUCK and state.needs_proof)

        def is_over() -> bool:
            return self._flow.launched > before or self.state.stage is Stage.STOPPED

        before = await self._mailbox.ask(request)
        await self._changes.until(lambda: is_over() or is_refused())
        if self._flow.launched <= before:
            raise CannotDo(explain.SHUT_DOWN if self.state.closing else self._stages.verdict[1])

    def _run_flow(self) -> "asyncio.Task[None]":
        async def run() -> None:
            with self._services.errors.contained("closing a kernel"):
                await self._flow.run()
            await self._troubles.close()
            self._services.catalog.unwatch(self._on_change)
            self._stream.publish(events.Closed())

        return asyncio.ensure_future(run())

    def _make_taker(self, options: Options) -> SnapshotTaker:
        server, why_off = self._services.application.server_id, self._services.why_no_snapshots
        if not self.facts.allows_snapshots:
            why_off = "Snapshots are off for this kernelspec (metadata.kernel_recovery)."
        owner = Owner(self.kernel_id, self.facts.name, server, None if server else this_program())
        return SnapshotTaker(
            self._services, owner, self._on_change, why_off=why_off, eager=options.save_every_cell
        )

    # What the parts report. None of it changes the stage, but by way of the mailbox.

    def _on_exit(self, generation: int) -> None:
        if (generation, Stage.RUNNING) == (self.state.generation, self.state.stage):
            # Without waiting for the letter to be read: a cell that is held provably never ran.
            self._relay.hold(recovering=True)
        self._mailbox.post(lifecycle.Exited(generation))

    def _on_users_cell(self, direct: bool) -> None:
        self._mailbox.post(lifecycle.UserCell(direct))

    def _on_interrupt(self, reaches_kernel: bool) -> None:
        if reaches_kernel:
            self._troubles.on_interrupt()
        else:
            self._incidents.abort_waiting()
            self._planner.give_up_waiting()

    def _on_report(self, generation: Generation, report: Report) -> None:
        match report:
            case Failure(traceback):
                self._services.errors.report("running inside a kernel", traceback)
            case CellStopped(is_first=True):
                self._on_cell_stopped()
            case Writing():
                self._taker.on_writing(generation, report)
            case Saved():
                self._taker.on_saved(report)
            case WorkerEnded() | NoReply():
                self._troubles.on_report(generation, report)
            case _ if generation is self._stages.generation:
                self._planner.on_report(report)
                # There is one for each variable, and health does not show it.
                if not isinstance(report, Loading):
                    self._on_change()

    def _on_activity(self) -> None:
        self._stages.generation.follow_cells()
        self._troubles.on_activity()
        self._stream.publish(events.Activity())
        if self._published and self._published.outstanding is not self._carrying_on.outstanding:
            self._on_change()

    def _on_iopub(self, message: Message) -> None:
        self._stream.publish(events.Output(message))

    def _on_cell_stopped(self) -> None:
        self._stream.publish(events.GuardStoppedCell())

    def _on_reading(self) -> None:
        self._troubles.check()
        self._on_change()
        self._stream.publish(events.Activity())
        generation, ceiling = self._stages.generation, self._services.settings.recycle_above
        if self.state.stage is Stage.RUNNING:
            self._taker.tend(generation)
            if ceiling and (used := generation.readings.usage.used) > ceiling:
                self._mailbox.post(Recycle(used, ceiling))

    def _take_back_offer(self) -> None:
        """It may have gone by age or for the quota, while a notice that names it still waits."""
        if self.state.stage is Stage.RUNNING:
            self._incidents.offer_changed(self._planner.hint)

    def _on_change(self) -> None:
        self._planner.check_saved_again()
        self._changes.announce()
        health = self.health()
        if self._published and self._published.offer and not health.offer:
            self._take_back_offer()
        is_news, self._published = health.gist != self._published, health.gist
        if is_news and not self.state.closing:
            self._stream.publish(events.HealthChanged(health))
