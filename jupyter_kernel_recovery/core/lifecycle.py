"""A kernel's life as a state machine: (state, event) -> (state, action).

A launch is ordered only from NEW, from STOPPED, or by GONE, so two interpreters never overlap.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from . import explain
from .enums import Phase

#: Starts that may fail on a taken port before that counts as a failure.
PORT_RETRIES = 3


class Stage(Enum):
    NEW = auto()
    STARTING = auto()
    RESTORING = auto()
    RUNNING = auto()
    #: It has died, and the evidence is being collected.
    EXAMINING = auto()
    #: Waiting for proof that the generation's processes are gone.
    ENDING = auto()
    STOPPED = auto()
    CLOSED = auto()


class Event(Enum):
    # What someone asked for.
    START = auto()
    RESTART = auto()
    SHUTDOWN = auto()
    RESTORE = auto()
    USER_CELL = auto()
    # News of a generation.
    READY = auto()
    READY_TO_RESTORE = auto()
    RESTORED = auto()
    EXITED = auto()
    GONE = auto()
    # What the examination found.
    DIED = auto()
    FAILED_TO_START = auto()
    PORT_TAKEN = auto()
    #: An end that costs no budget: a client's shutdown_request, or a restore that went wrong.
    EXCUSED = auto()


class Action(Enum):
    LAUNCH = auto()
    RESTORE = auto()
    OPEN = auto()
    EXAMINE = auto()
    END = auto()
    STOP = auto()
    CLOSE = auto()


@dataclass(frozen=True)
class Policy:
    auto_restart: bool = True
    restart_limit: int = 1


@dataclass(frozen=True)
class State:
    stage: Stage = Stage.NEW
    generation: int = 0
    #: Automatic restarts since the last user's cell.
    spent: int = 0
    port_retries: int = 0
    #: What follows once this generation is gone: LAUNCH, STOP or CLOSE.
    then: Action | None = None
    #: Why we gave up, while `then` is STOP or the stage is STOPPED.
    reason: str | None = None
    was_ready: bool = False

    @property
    def alive(self) -> bool:
        return self.stage in (Stage.STARTING, Stage.RESTORING, Stage.RUNNING)

    @property
    def settled(self) -> bool:
        """Nothing more happens until someone asks, or the kernel dies."""
        return self.stage in (Stage.RUNNING, Stage.STOPPED, Stage.CLOSED)

    @property
    def closing(self) -> bool:
        return self.stage is Stage.CLOSED or self.then is Action.CLOSE

    @property
    def phase(self) -> Phase:
        if self.stage is Stage.STOPPED or self.closing:
            return Phase.STOPPED
        if self.stage is Stage.RUNNING:
            return Phase.RUNNING
        if self.stage is Stage.RESTORING:
            return Phase.RESTORING
        return Phase.RESTARTING if self.was_ready else Phase.STARTING


Step = tuple[State, Action | None]

_MOVES = {
    (Stage.STARTING, Event.READY): (Stage.RUNNING, Action.OPEN),
    (Stage.STARTING, Event.READY_TO_RESTORE): (Stage.RESTORING, Action.RESTORE),
    (Stage.RUNNING, Event.RESTORE): (Stage.RESTORING, Action.RESTORE),
    (Stage.RESTORING, Event.RESTORED): (Stage.RUNNING, Action.OPEN),
}
_FINDINGS = (Event.DIED, Event.FAILED_TO_START, Event.PORT_TAKEN, Event.EXCUSED)


def step(state: State, event: Event, policy: Policy, generation: int | None = None) -> Step:
    """News carries the generation that it is about; that of an old one changes nothing."""
    stage = state.stage
    if stage is Stage.CLOSED or generation not in (None, state.generation):
        return state, None
    if move := _MOVES.get((stage, event)):
        return replace(state, stage=move[0], was_ready=True, port_retries=0), move[1]
    if event is Event.START and stage is Stage.NEW:
        return _proceed(state, Action.LAUNCH)
    if event is Event.RESTART:
        return _ask(state, Action.LAUNCH)
    if event is Event.SHUTDOWN:
        return _ask(state, Action.CLOSE)
    if event is Event.USER_CELL:
        refilled = replace(state, spent=0) if state.spent else state
        given_up = stage is Stage.STOPPED or state.then is Action.STOP
        return (
            _ask(refilled, Action.LAUNCH) if given_up and policy.auto_restart else (refilled, None)
        )
    if event is Event.EXITED and state.alive:
        return replace(state, stage=Stage.EXAMINING), Action.EXAMINE
    if event in _FINDINGS and stage is Stage.EXAMINING:
        decided = state if state.then else _decide(state, event, policy)
        return replace(decided, stage=Stage.ENDING), Action.END
    if event is Event.GONE and stage is Stage.ENDING and state.then:
        return _proceed(state, state.then)
    return state, None


def _ask(state: State, wish: Action) -> Step:
    if state.stage in (Stage.NEW, Stage.STOPPED):
        return _proceed(state, wish)
    if state.alive:
        return replace(state, stage=Stage.ENDING, then=wish), Action.END
    if state.then is Action.CLOSE:
        return state, None
    return replace(state, then=wish, reason=None), None


def _decide(state: State, finding: Event, policy: Policy) -> State:
    if finding is Event.PORT_TAKEN and state.port_retries < PORT_RETRIES:
        return replace(state, then=Action.LAUNCH, port_retries=state.port_retries + 1)
    if finding in (Event.PORT_TAKEN, Event.FAILED_TO_START):
        return replace(state, then=Action.STOP, reason=explain.START_FAILED, port_retries=0)
    if not policy.auto_restart:
        return replace(state, then=Action.STOP, reason=explain.AUTO_RESTART_OFF)
    if finding is Event.EXCUSED:
        return replace(state, then=Action.LAUNCH)
    if state.spent >= policy.restart_limit:
        return replace(state, then=Action.STOP, reason=explain.BUDGET_SPENT)
    return replace(state, then=Action.LAUNCH, spent=state.spent + 1)


def _proceed(state: State, action: Action) -> Step:
    state = replace(state, then=None)
    if action is Action.LAUNCH:
        started = replace(state, stage=Stage.STARTING, generation=state.generation + 1, reason=None)
        return started, action
    return replace(state, stage=Stage.STOPPED if action is Action.STOP else Stage.CLOSED), action
