"""The flow of one kernel: a single task that does what the lifecycle says. Start at `_recover`.

Mail is read in one place, `_attend`, while a step is awaited. A letter that changes the stage ends
that step, and `run` goes on with the new stage's.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from ..core import explain, lifecycle
from ..core.causes.server_stopped import is_no_part_of_a_stop
from ..core.classify import port_was_taken
from ..core.enums import Cause
from ..core.incident import Incident
from ..core.lifecycle import Finding, Stage, StopRequest
from ..core.runs import Recall
from ..core.timeline import Standing
from ..core.wire import from_json
from ..tasks import Tasks
from . import events
from .examination import Examiner, Findings
from .mailbox import Mailbox
from .requests import Requests
from .stages import Parts, Stages
from .troubles import Troubles

T = TypeVar("T")


class _Overtaken(Exception):
    """A letter has changed the stage."""


class Flow:
    def __init__(self, parts: Parts, stages: Stages, mailbox: Mailbox, troubles: Troubles) -> None:
        self._services, self._options = parts.wiring.services, parts.options
        self._relay, self._incidents, self._planner = parts.relay, parts.incidents, parts.planner
        self._publish, self._on_change = parts.stream.publish, parts.wiring.on_change
        self._stages, self._mailbox, self._requests = (
            stages,
            mailbox,
            Requests(parts, stages, troubles),
        )
        self._examiner = Examiner(parts.wiring.backend, self._services, self._relay)
        self._tasks = Tasks(self._services.errors)
        #: The last generation whose launch is over, and the error if the first one raised.
        self.launched = 0
        self.start_error: Exception | None = None

    async def run(self) -> None:
        steps = {
            Stage.STARTING: self._start,
            Stage.RESTORING: self._restore_and_open,
            Stage.EXAMINING: self._recover,
            Stage.ENDING: self._see_gone,
        }
        while self._stages.stage is not Stage.CLOSED:
            try:
                await steps.get(self._stages.stage, self._rest)()
            except _Overtaken:
                pass
            except Exception as error:
                await self._fail(error)
        self._mailbox.close()
        await self._close()

    async def _recover(self) -> None:
        """A death, from its exit to the notice."""
        stages, dead = self._stages, self._stages.generation
        # Evidence, and the incident that follows from it.
        examining = self._examiner.examine(dead, restore_hung=self._planner.restore_hung)
        findings = await self._attend(examining)
        incident = self._examiner.describe(dead, findings)
        # The decision: what kind of end this is, and whether a new kernel follows.
        finding = self._judge(incident, findings)
        stages.apply(lifecycle.Examined(finding))
        # Answers to all that it cut short, and proof that it is gone.
        filed = self._answer(incident, findings, finding)
        await self._see_gone(filed, asked=False)
        if stages.stage is not Stage.STARTING:
            return
        # The replacement, and its variables.
        await self._launch()
        await self._restore()
        # The notice is given as cells are let in, by `Stages._give_notice_and_open`.
        stages.apply(lifecycle.Ready())

    async def _start(self) -> None:
        await self._launch()
        await self._restore_and_open()

    async def _restore_and_open(self) -> None:
        await self._restore()
        self._stages.apply(lifecycle.Ready())

    async def _rest(self) -> None:
        await self._attend(asyncio.Event().wait())

    # The steps, in the order of a death

    def _judge(self, incident: Incident, findings: Findings) -> Finding:
        if self._services.stopping:
            self._stages.apply(lifecycle.Shutdown(StopRequest(keep_snapshot=True)))
            is_death = self._services.server_stops and is_no_part_of_a_stop(incident)
            return Finding.DIED if is_death else Finding.ASKED_FOR
        if self._relay.progress.asked_to_shut_down and not incident.signal:
            return Finding.ASKED_FOR
        if self._planner.blame_restore(incident):
            return Finding.RESTORE_RUINED
        if port_was_taken(findings.evidence):
            return Finding.PORT_TAKEN
        return Finding.FAILED_TO_START if incident.cause is Cause.FAILED_TO_START else Finding.DIED

    def _answer(self, incident: Incident, findings: Findings, finding: Finding) -> Incident | None:
        """Returns the incident as it was filed, if this end is one."""
        goes_on, filed = self._stages.state.then is Stage.STARTING, None
        if finding is Finding.PORT_TAKEN and goes_on:
            return None
        if finding is Finding.ASKED_FOR:
            words = "A client asked the kernel to shut down."
            stopping = self._services.stopping
            self._relay.answer_sent(findings.proof, explain.SERVER_STOPPED if stopping else words)
            if not stopping:
                self._planner.start_clean(self._stages.generation, Standing.RESTARTED)
                self._incidents.forget_cells()
        else:
            keep = finding is Finding.RESTORE_RUINED
            filed = self._incidents.open(incident, findings, goes_on=goes_on, keep=keep)
            self._planner.after_death(incident, findings.evidence, self._relay.progress.last_count)
        self._publish(events.Ended(filed or self._services.why_shut_down, findings.proof))
        self._announce_end()
        return filed

    def _announce_end(self) -> None:
        """After the answers, since JupyterLab forgets its pending cells when it hears this."""
        if self._relay.progress.opened and not self._stages.state.closing:
            self._relay.announce_restart()
        if self._stages.state.then is Stage.STARTING:
            self._publish(events.Replacing())

    async def _see_gone(self, death: Incident | None = None, *, asked: bool = True) -> None:
        """Also the whole step for a restart or a shutdown, which is `asked`."""
        stages, generation, retiring = self._stages, self._stages.generation, None
        if death:
            orphans, retiring = await self._attend(generation.retire_orphans(self._tasks))
            self._incidents.update(death.id, orphans=orphans)
        gone = await self._end(asked=asked) or await self._outwait()
        if retiring and death and death.cause is Cause.OUT_OF_MEMORY:
            # They hold the memory that the replacement needs.
            await self._attend(retiring)
        elif stages.state.closing and self._options.retire_orphans_at_shutdown and not death:
            await self._attend(generation.retire_orphans(self._tasks))
        if not gone or generation.may_run_elsewhere:
            self._incidents.add_to_notice(explain.OLD_MAY_RUN)
        await self._attend(generation.close(reap=gone, tidy=not stages.state.closing))
        stages.apply(lifecycle.Gone(proven=gone))

    async def _end(self, *, asked: bool) -> bool:
        generation, stop = self._stages.generation, self._stages.state.stop
        restart = stop.restart or not self._stages.state.closing
        gone = await self._attend(generation.end(stop, asked=asked, restart=restart))
        if asked:
            words = explain.RESTARTED if restart else self._services.why_shut_down
            self._relay.answer_sent(generation.agent.proof(), words)
        if asked and stop.announce:
            self._announce_end()
        return gone

    async def _outwait(self) -> bool:
        """It was killed, and has not gone. False if we stop waiting before it does."""
        stages, gone = self._stages, False
        if stages.state.needs_proof:
            stages.apply(lifecycle.Stuck())
        while not gone and stages.state.needs_proof:
            gone = await self._attend(stages.generation.process.gone(0.1))
        return gone

    async def _launch(self) -> None:
        """No mail is read until the launch is over, so that there is a process to end."""
        generation = self._stages.generation
        try:
            # A flow that was cancelled and is run again must not launch twice.
            if self.launched < generation.number:
                await generation.launch(new_ports=self._stages.state.new_ports)
        except Exception as error:
            if generation.number > 1:
                raise
            self.start_error = error
            self._mailbox.post(lifecycle.Shutdown(StopRequest(now=True)))
        finally:
            self.launched = generation.number
            self._on_change()
        await self._attend(generation.greet())
        if self._planner.restores_now(generation, cell_waits=self._relay.users_cell_waits):
            self._stages.apply(lifecycle.Restore())

    async def _restore(self) -> None:
        """`_launch`, or a letter, has moved to RESTORING if there is anything to restore."""
        if self._stages.stage is not Stage.RESTORING:
            return
        restoration = self._planner.begin_restore(self._stages.generation)
        with self._stages.generation.growing():
            outcome = await self._attend(self._planner.load(restoration))
        is_fresh = not self._relay.progress.began_a_cell
        variables = self._planner.finish_restore(outcome, into_fresh_kernel=is_fresh)
        recall = from_json(Recall, outcome.recall)
        self._incidents.restored(variables, recall, automatic=restoration.automatic)

    async def _close(self) -> None:
        stop = self._stages.state.stop
        await self._tasks.finish()
        with self._services.errors.contained("leaving a kernel's snapshots"):
            await self._planner.close(by_user=not stop.keep_snapshot, restart=stop.restart)
        await self._stages.generation.tidy(restart=stop.restart)

    # Waiting, and failing

    async def _attend(self, step: Awaitable[T]) -> T:
        """Wait for a step, and read the mail meanwhile."""
        stage, task = self._stages.stage, asyncio.ensure_future(step)
        task.add_done_callback(lambda _: self._mailbox.wake())
        try:
            while self._mailbox or not task.done():
                if self._mailbox:
                    self._mailbox.read_next(self._requests.obey, self._stages.state.generation)
                else:
                    await self._mailbox.wait()
                if self._stages.stage is not stage:
                    raise _Overtaken
            return task.result()
        finally:
            task.cancel()

    async def _fail(self, error: Exception) -> None:
        """A bug of ours. The table says where that leads. It costs no snapshot and no reply."""
        stage, generation = self._stages.stage, self._stages.generation
        errors = self._services.errors
        errors.report_current(f"in the stage {stage.name}")
        if stage in (Stage.EXAMINING, Stage.ENDING, Stage.STARTING):
            self._planner.assume_death()
        if stage in (Stage.ENDING, Stage.STUCK):
            with errors.contained("abandoning a kernel"):
                self._relay.answer_sent(generation.agent.proof(), explain.step_failed(repr(error)))
                await generation.process.kill(whole_group=False, restart=True)
                await generation.close(reap=await generation.process.gone(1), tidy=False)
        with errors.contained("going on after a failed step"):
            self._stages.apply(lifecycle.StepFailed(repr(error)))
