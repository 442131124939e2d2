"""What each letter in the mailbox does. None of them waits, so each is done whole."""

from dataclasses import replace

from ..core import explain, lifecycle
from ..core.enums import Verdict
from ..core.lifecycle import Stage, StopRequest
from ..core.restore_plan import CarryOver
from ..core.timeline import Standing
from .errors import CannotDo
from .mailbox import Decline, Letter, Recycle, RestartRequest, RestoreOffer
from .stages import Parts, Stages
from .troubles import Troubles

#: Seconds of idleness before `recycle_above` applies.
_RECYCLE_IDLE = 2.0


class Requests:
    def __init__(self, parts: Parts, stages: Stages, troubles: Troubles) -> None:
        self._stages, self._troubles, self._services = stages, troubles, parts.wiring.services
        self._relay, self._incidents, self._planner = parts.relay, parts.incidents, parts.planner
        self._on_change = parts.wiring.on_change

    def obey(self, letter: Letter) -> None:
        match letter:
            case lifecycle.Start() | lifecycle.Exited():
                self._stages.apply(letter)
            case lifecycle.UserCell():
                self._on_users_cell(letter)
            case lifecycle.Shutdown(stop):
                self._shut_down(stop)
            case RestartRequest():
                self._restart(letter)
            case RestoreOffer():
                self._restore_offer()
            case Decline():
                self._decline()
            case Recycle():
                self._recycle(letter)

    def _shut_down(self, stop: StopRequest) -> None:
        stages, cell = self._stages, self._relay.current_cell
        if self._services.server_stops and not stages.state.closing:
            self._incidents.server_stops()
            if cell and stages.verdict[0] is Verdict.LIVE:
                # It is interrupted first, and would show only a KeyboardInterrupt.
                self._relay.note(cell, explain.SERVER_STOPPED)
        in_doubt = stages.verdict[0] is Verdict.UNVERIFIABLE
        stages.apply(lifecycle.Shutdown(replace(stop, now=stop.now or in_doubt)))

    def _on_users_cell(self, cell: lifecycle.UserCell) -> None:
        stages = self._stages
        stages.apply(cell)
        if self._planner.is_deferred and stages.stage is Stage.RUNNING:
            if cell.direct:
                self._go_on_without_variables(Standing.EARLIER)
            else:
                stages.apply(lifecycle.Restore())
        if self._incidents.take_back_notice():
            self._on_change()

    def _restart(self, request: RestartRequest) -> None:
        stages, (verdict, _) = self._stages, self._stages.verdict
        if stages.state.closing:
            raise CannotDo(explain.SHUT_DOWN)
        running = stages.stage is Stage.RUNNING
        if not running or verdict is Verdict.EXITED:
            standing = Standing.EARLIER
        elif self._relay.busy or self._troubles.current or verdict is Verdict.UNVERIFIABLE:
            standing = Standing.INTERRUPTED
        else:
            standing = Standing.RESTARTED
        self._planner.note_finished(self._relay.progress.finished)
        line, undone = self._planner.line, self._planner.line_ending_with(request.base)
        if request.restore:
            event = CarryOver(self._relay.progress.last_count, request.base)
            self._planner.carry_over(stages.generation, event, standing)
            words = explain.RESTARTED if running else ""
            self._incidents.restart_with_variables(words)
            if request.base:
                unsaved = self._relay.progress.finished if request.is_stand_in else range(0)
                around = self._planner.finished_around(request.base)
                self._incidents.go_back(around, line, undone, unsaved)
        else:
            self._planner.start_clean(stages.generation, standing)
            self._incidents.restart_clean(line, running=running)
        overrule = verdict is Verdict.UNVERIFIABLE
        now = request.now or self._troubles.is_stuck
        stop = StopRequest(now, request.new_ports, overrule, request.announce)
        stages.apply(lifecycle.Restart(stop))

    def _restore_offer(self) -> None:
        stages = self._stages
        if self._planner.offer is None:
            raise CannotDo("No snapshot is on offer for this kernel.")
        if not self._is_idle():
            raise CannotDo("The kernel must be running and idle to restore a snapshot.")
        stages.apply(lifecycle.Restore())

    def _decline(self) -> None:
        if self._stages.stage is Stage.RESTORING:
            self._planner.skip_restore()
        elif self._stages.stage is Stage.RUNNING:
            if self._planner.is_deferred:
                self._go_on_without_variables(Standing.DISCARDED)
            else:
                self._planner.decline_offer()
            self._incidents.offer_changed(None)
            self._on_change()

    def _recycle(self, request: Recycle) -> None:
        relay, generation = self._relay, self._stages.generation
        # Only after a cell: a kernel that starts out too large would be recycled for ever.
        finished = relay.progress.finished_count
        if not (finished and self._is_idle() and relay.idle_for(_RECYCLE_IDLE)):
            return
        if not self._planner.has_saved(generation, finished):
            return
        event = CarryOver(relay.progress.last_count, ceiling=int(request.ceiling * 0.75))
        self._planner.carry_over(generation, event, Standing.RESTARTED)
        self._incidents.restart_with_variables(explain.recycled(request.used, request.ceiling))
        self._stages.apply(lifecycle.Restart(StopRequest(announce=True)))

    def _go_on_without_variables(self, standing: Standing) -> None:
        self._planner.give_up_deferred(self._stages.generation, standing)
        self._stages.let_cells_in()

    def _is_idle(self) -> bool:
        is_live = self._stages.verdict[0] is Verdict.LIVE
        return self._stages.stage is Stage.RUNNING and is_live and not self._relay.busy
