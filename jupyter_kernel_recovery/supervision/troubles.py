"""Watches for a kernel that lives and gets nowhere, and tells of it. It never ends one."""

import asyncio
from dataclasses import replace

from ..agents.protocol import NoReply, Wake, WorkerEnded
from ..core import trouble
from ..core.activity import Activity, Doing, Wait
from ..core.enums import TroubleKind, Verdict
from ..core.health import Trouble
from ..core.last_words import last_words
from ..core.ledger import Request
from ..core.lifecycle import Stage
from ..core.stack import Sight
from ..relay.relay import Relay
from ..tasks import Tasks, now
from . import events
from .generation import Generation
from .lookout import cpu_seconds, look_at
from .stages import Parts, Stages
from .suspicions import Suspicion, Suspicions
from .workers import Mark

#: Seconds for a cell's last output to arrive before we reply for it, and for one look.
_OUTPUT_WAIT, _LOOK_WAIT = 0.3, 5.0
#: Seconds for an interrupt to reach the kernel.
_SIGNAL_TAKES = 0.2


class _Watch:
    """What has been found of one generation."""

    def __init__(self, generation: Generation, relay: Relay) -> None:
        self.generation, self.signs = generation, Suspicions(generation, relay)
        self.found: tuple[Suspicion, Trouble] | None = None
        self.told: tuple[Request, TroubleKind] | None = None
        self.judging: asyncio.Task[None] | None = None
        self.looking: asyncio.Future[Sight] | None = None


class Troubles:
    def __init__(self, parts: Parts, stages: Stages) -> None:
        self._stages, self._relay, self._planner = stages, parts.relay, parts.planner
        self._services, self._on_change = parts.wiring.services, parts.wiring.on_change
        self._facts, self._tasks = parts.wiring.backend.facts, Tasks(parts.wiring.services.errors)
        self._watch = _Watch(stages.generation, self._relay)
        parts.stream.subscribe(self._on_event)

    @property
    def current(self) -> Trouble | None:
        found, is_live = self._watch.found, self._stages.verdict[0] is Verdict.LIVE
        return found[1] if found and is_live else None

    @property
    def is_stuck(self) -> bool:
        """It would neither save nor leave if it were asked to."""
        return bool(self.current) and not self._watch.signs.broken

    async def look(self) -> Sight:
        """Those who ask together share one look."""
        watch = self._follow()
        if watch.looking is None or watch.looking.done():
            watch.looking = asyncio.ensure_future(self._look(watch.generation))
        done, _ = await asyncio.wait([watch.looking], timeout=_LOOK_WAIT)
        sight = done.pop().result() if done else Sight()
        is_free = not (watch.signs.work or self._relay.creditors or sight.frames)
        # An interrupt may have ended the prompt, and the cell gone on.
        in_prompt = not sight.frames or any(f.function == "_input_request" for f in sight.frames)
        if self._relay.is_prompting and in_prompt:
            return replace(sight, activity=Activity(Wait(Doing.INPUT)))
        if is_free and self._stages.stage is Stage.RUNNING and (activity := sight.activity):
            is_waiting = activity.wait.doing not in (Doing.COMPUTING, Doing.STOPPED, Doing.DISK)
            wait = Wait(Doing.IDLE) if is_waiting else activity.wait
            return replace(sight, activity=replace(activity, wait=wait))
        return sight

    async def judge_now(self) -> Trouble | None:
        with self._services.errors.contained("looking for trouble"):
            if (suspicion := self._suspect()) and not self._is_found(suspicion):
                return await self._diagnose(suspicion, at_once=True)
        return self.current

    def on_interrupt(self) -> None:
        with self._services.errors.contained("looking for trouble"):
            watch, loop = self._follow(), asyncio.get_running_loop()
            self._relay.progress.saw_interrupt(now())
            if watch.signs.note_interrupt():
                self._tasks.spawn("timing an interrupt", self._check_after(trouble.AFTER_STOP))
            if watch.signs.work:
                loop.call_later(_SIGNAL_TAKES, watch.generation.agent.send, Wake())

    def on_report(self, generation: Generation, report: WorkerEnded | NoReply) -> None:
        if generation is not (watch := self._follow()).generation:
            return
        if isinstance(report, WorkerEnded):
            watch.signs.workers.note(report)
        else:
            self._tasks.spawn("replying for a kernel", self._reply_for(watch, report))

    def on_activity(self) -> None:
        if self._watch.found or self._watch.signs.interrupted:
            self.check()

    def check(self) -> None:
        with self._services.errors.contained("looking for trouble"):
            watch = self._follow()
            suspicion = self._suspect()
            if watch.found and watch.found[0] != suspicion:
                self._publish(watch, None)
            is_judging = watch.judging is not None and not watch.judging.done()
            if suspicion and not is_judging and self._is_due(suspicion):
                watch.judging = self._tasks.spawn("looking for trouble", self._judge(suspicion))
            self._tell(watch)

    async def close(self) -> None:
        if self._watch.looking:
            self._watch.looking.cancel()
        await self._tasks.close()

    def _suspect(self) -> Suspicion | None:
        return self._follow().signs.gravest(self._stages.stage)

    def _is_found(self, suspicion: Suspicion) -> bool:
        return self._watch.found is not None and self._watch.found[0] == suspicion

    def _is_due(self, suspicion: Suspicion) -> bool:
        if self._stages.verdict[0] is not Verdict.LIVE:
            return False
        if suspicion.kind is TroubleKind.WORKER_DIED:
            return self._watch.signs.workers.is_due
        return not self._is_found(suspicion) or self._watch.signs.unreplied is not None

    # What is found

    async def _judge(self, suspicion: Suspicion) -> None:
        watch = self._watch
        found = await self._diagnose(suspicion, at_once=False)
        if watch is not self._follow() or suspicion != self._suspect():
            return
        if not (found and self._is_found(suspicion)):
            self._publish(watch, (suspicion, found) if found else None)
        if found and (cell := watch.signs.unreplied):
            self._relay.answer_for_kernel(cell.sent.msg_id, _in_place_of_reply(found))

    async def _diagnose(self, suspicion: Suspicion, *, at_once: bool) -> Trouble | None:
        watch, generation = self._watch, self._watch.generation
        match suspicion.kind:
            case TroubleKind.IGNORES_INTERRUPT:
                cell = self._relay.current_cell
                code = str(cell.message.content.get("code")) if cell else ""
                sight = await self.look()
                if sight.activity and sight.activity.wait.doing is Doing.INPUT:
                    # It has taken the interrupt, and asks what to do.
                    watch.signs.interrupted = None
                    return None
                return trouble.ignores_interrupt(sight, code, self._way_out)
            case TroubleKind.SLOW_START:
                sight, captures = await self.look(), generation.process.captures.values()
                texts = await self._services.look(lambda: [c.read()[0] for c in captures])
                said = last_words(*map(generation.clean, texts)).text
                return trouble.slow_start(self._facts.name, sight, said)
            case TroubleKind.WORKER_DIED:
                return await self._stranded(watch, at_once=at_once)
        if suspicion.about and watch.signs.broken:
            return self._cannot_reply(watch.signs.broken)
        sight = await self.look()
        # Our own work after a cell, such as the fork of a huge kernel, ends by itself.
        is_ours = any(frame.function == "_end_cell" for frame in sight.frames)
        return None if is_ours else trouble.not_answering(sight, self._way_out)

    async def _stranded(self, watch: _Watch, *, at_once: bool) -> Trouble | None:
        workers, generation, cell = watch.signs.workers, watch.generation, self._relay.current_cell
        if not at_once:
            cpu = await self._services.look(lambda: cpu_seconds(generation.process))
            mark = Mark(generation.readings.cell, now(), cpu, cell.outputs if cell else 0)
            if not workers.has_stood_still(mark):
                return None
        sight, suspects = await self.look(), workers.suspects()
        if at_once and sight.activity and Doing.COMPUTING in sight.activity.children:
            return None
        examined = await self._services.look(lambda: workers.examine(suspects))
        causes = [cause for death, cause in examined if trouble.strands(death, sight)]
        limit = generation.readings.memory.limit_bytes if generation.readings.memory else None
        return trouble.worker_died(causes, limit, sight, self._way_out) if causes else None

    def _cannot_reply(self, report: NoReply) -> Trouble:
        why = self._watch.generation.clean(report.why)
        return trouble.cannot_reply(why, report.repair, self._way_out)

    @property
    def _way_out(self) -> str:
        snapshot = self._planner.snapshot if self._planner.has_variables else None
        is_program = not self._services.application.server_id
        return trouble.way_out(snapshot.as_of if snapshot else None, is_program=is_program)

    async def _look(self, generation: Generation) -> Sight:
        with self._services.errors.contained("looking at a kernel"):
            return await look_at(generation, self._services.look)
        return Sight()

    # Telling

    def _publish(self, watch: _Watch, found: tuple[Suspicion, Trouble] | None) -> None:
        before, watch.found = watch.found, found
        if found:
            name = self._services.application.name_of(self._facts.id)
            self._services.errors.tell(f"Trouble in {name}: {found[1].summary}")
        if found != before:
            self._tell(watch)
            self._on_change()

    def _tell(self, watch: _Watch) -> None:
        """A line in the cell that runs, or else in the first that waits."""
        found = self.current
        if found is None or watch.signs.broken or watch.signs.unreplied:
            return
        cell = self._relay.current_cell or next(iter(self._relay.waiting_cells), None)
        if cell and watch.told != (cell, found.kind):
            watch.told = cell, found.kind
            route = self._services.application.restart_route(self._facts.id)
            how = trouble.how_to_force(route) if route and self._planner.has_variables else ""
            self._relay.note_unless_shown(cell, f"{found.summary} {found.advice} {how}".strip())

    async def _reply_for(self, watch: _Watch, report: NoReply) -> None:
        await asyncio.sleep(_OUTPUT_WAIT)
        if watch is self._follow() and self._stages.stage is Stage.RUNNING:
            words = _in_place_of_reply(self._cannot_reply(report))
            self._relay.answer_for_kernel(report.msg_id, words)
            watch.signs.broken = report
            self.check()

    async def _check_after(self, seconds: float) -> None:
        # A timer may fire a hair early.
        await asyncio.sleep(seconds + 0.005)
        self.check()

    def _follow(self) -> _Watch:
        if self._watch.generation is not self._stages.generation:
            self._watch = _Watch(self._stages.generation, self._relay)
        return self._watch

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.StageChanged):
            self._watch.found = None
            if event.state.stage is Stage.STARTING:
                self._tasks.spawn("timing a start", self._time_start())

    async def _time_start(self) -> None:
        """There are no readings while a provisioner is still launching it."""
        self._follow()
        await self._check_after(trouble.AFTER_LAUNCH)


def _in_place_of_reply(found: Trouble) -> str:
    return f"This cell has ended. {found.summary} {found.advice}"
