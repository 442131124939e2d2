"""Holds a kernel's place in the lifecycle, and does what entering each stage calls for."""

from dataclasses import dataclass

from ..core import explain, lifecycle
from ..core.enums import Verdict
from ..core.gate import GateEvent
from ..core.lifecycle import Stage
from ..relay.relay import Relay
from ..relay.replies import Refusal
from . import events
from .generation import Generation, Wiring
from .incidents import IncidentTracker
from .planner import RestorePlanner
from .services import Options


@dataclass(frozen=True)
class Parts:
    """Of one kernel's supervisor."""

    options: Options
    wiring: Wiring
    relay: Relay
    incidents: IncidentTracker
    planner: RestorePlanner
    stream: events.EventStream


class Stages:
    def __init__(self, parts: Parts) -> None:
        self._wiring, self._options = parts.wiring, parts.options
        self._publish = parts.stream.publish
        self._relay, self._incidents, self._planner = parts.relay, parts.incidents, parts.planner
        facts, services = parts.wiring.backend.facts, parts.wiring.services
        self._errors, settings = services.errors, services.settings
        auto_restart = settings.auto_restart and facts.may_restart
        self._policy = lifecycle.Policy(auto_restart, settings.restart_limit)
        self.state = lifecycle.State()
        self.generation = Generation(0, self._wiring)

    @property
    def stage(self) -> Stage:
        return self.state.stage

    @property
    def verdict(self) -> tuple[Verdict, str | None]:
        if self.stage is Stage.STUCK:
            return Verdict.UNVERIFIABLE, explain.STUCK
        if self.generation.process.exited or self.stage in (Stage.STOPPED, Stage.CLOSED):
            return Verdict.EXITED, self.state.reason
        doubt = self.generation.readings.doubt
        return (Verdict.UNVERIFIABLE if doubt else Verdict.LIVE), doubt

    def apply(self, event: lifecycle.Event) -> None:
        """Only the flow's own task calls this."""
        before, self.state = self.state, lifecycle.step(self.state, event, self._policy)
        if self.state.closing and not before.closing:
            self._publish(events.Closing())
        if self.stage is not before.stage:
            self._publish(events.StageChanged(self.state))
            self._enter(self.stage, before.stage)
        if self.state is not before:
            self._wiring.on_change()

    def let_cells_in(self) -> None:
        deferred = self._planner.is_deferred
        self._publish(events.Opening(deferred))
        one_at_a_time = self._options.one_cell_at_a_time or not self.generation.agent.proof()
        self._relay.open(one_at_a_time=one_at_a_time, until_cell=deferred)

    def _enter(self, stage: Stage, before: Stage) -> None:
        match stage:
            case Stage.STARTING:
                self._relay.hold(recovering=False)
                self._relay.begin_generation()
                self.generation = Generation(self.state.generation, self._wiring)
                if before is Stage.STOPPED:
                    self._incidents.reopen()
            case Stage.RESTORING | Stage.EXAMINING | Stage.ENDING:
                self._relay.hold(recovering=stage is not Stage.ENDING)
            case Stage.RUNNING:
                self._give_notice_and_open()
            case Stage.STUCK:
                self._relay.refuse(Refusal("KernelStuck", explain.STUCK), GateEvent.REFUSE)
            case Stage.STOPPED:
                self._planner.stopped()
                how = GateEvent.REFUSE_UNTIL_CELL if self._policy.auto_restart else GateEvent.REFUSE
                self._relay.refuse(self._incidents.give_up(self.state.reason), how)
            case Stage.CLOSED:
                self._incidents.give_up(why := self._wiring.services.why_shut_down)
                self._relay.refuse(Refusal("KernelStopped", why), GateEvent.CLOSE)

    def _give_notice_and_open(self) -> None:
        # A working kernel matters more than either.
        with self._errors.contained("beginning to save"):
            self._planner.begin_saving(self.generation)
        with self._errors.contained("giving the notice"):
            self._incidents.give_notice(self._planner.hint)
        if self.generation.number > 1:
            self._relay.broadcast_status("idle")
        self.let_cells_in()
