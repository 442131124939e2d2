"""A kernel's life as a state machine. All that decides what happens next is in `State`.

Only NEW, STOPPED and `Gone` lead to STARTING, so two interpreters never overlap. No request leads
out of EXAMINING, ENDING or STUCK, so none can cancel the answers or the proof.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from . import explain
from .enums import Phase
from .tables import IllegalEvent, look_up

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
    #: They were killed, and have not gone.
    STUCK = auto()
    STOPPED = auto()
    CLOSED = auto()


class Finding(Enum):
    """What an exit turned out to be."""

    DIED = auto()
    FAILED_TO_START = auto()
    PORT_TAKEN = auto()
    #: A variable crashed or hung its restore. That costs no automatic restart.
    RESTORE_RUINED = auto()
    #: A client sent a shutdown_request, or the server is stopping. That is no incident.
    ASKED_FOR = auto()


@dataclass(frozen=True)
class StopRequest:
    """How the user, or the server, wants the current generation to end."""

    now: bool = False
    new_ports: bool = False
    #: The kernel was `unverifiable`, so its replacement need not wait for proof.
    overrule: bool = False
    #: It did not come by Jupyter's own route, so the kernel's clients have to be told.
    announce: bool = False
    #: For a shutdown: a start will follow.
    restart: bool = False
    #: For a shutdown: it was not the user's own, so their snapshot is kept.
    keep_snapshot: bool = False


@dataclass(frozen=True)
class Start:
    pass


@dataclass(frozen=True)
class Restart:
    stop: StopRequest = StopRequest()


@dataclass(frozen=True)
class Shutdown:
    stop: StopRequest = StopRequest()


@dataclass(frozen=True)
class UserCell:
    #: It did not pass through us, and is already running.
    direct: bool = False


@dataclass(frozen=True)
class Restore:
    pass


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Exited:
    generation: int


@dataclass(frozen=True)
class Examined:
    finding: Finding


@dataclass(frozen=True)
class Stuck:
    pass


@dataclass(frozen=True)
class Gone:
    #: The host has said so. Otherwise we have only stopped waiting.
    proven: bool


@dataclass(frozen=True)
class StepFailed:
    """Our own code raised."""

    error: str


Event = (
    Start | Restart | Shutdown | UserCell | Restore | Ready | Exited | Examined | Stuck | Gone
) | StepFailed

NEW, STARTING, RESTORING, RUNNING, EXAMINING, ENDING, STUCK, STOPPED, CLOSED = Stage

_ASKED_TO_END: dict[type, tuple[Stage, ...]] = {Restart: (ENDING,), Shutdown: (ENDING,)}
_AFTER_THE_END: dict[type, tuple[Stage, ...]] = {
    Gone: (STARTING, STOPPED, CLOSED),
    StepFailed: (STOPPED, CLOSED),
}


def _stay(stage: Stage, *events: type) -> dict[type, tuple[Stage, ...]]:
    return dict.fromkeys(events, (stage,))


#: Where each event leads. Among several stages, `State.then` picks.
TABLE: dict[Stage, dict[type, tuple[Stage, ...]]] = {
    NEW: {Start: (STARTING,), Shutdown: (CLOSED,)},
    STARTING: {
        Ready: (RUNNING,),
        Restore: (RESTORING,),
        Exited: (EXAMINING,),
        StepFailed: (ENDING,),
        **_ASKED_TO_END,
        **_stay(STARTING, UserCell),
    },
    RESTORING: {
        Ready: (RUNNING,),
        Exited: (EXAMINING,),
        StepFailed: (RUNNING,),
        **_ASKED_TO_END,
        **_stay(RESTORING, UserCell),
    },
    RUNNING: {
        Restore: (RESTORING,),
        Exited: (EXAMINING,),
        **_ASKED_TO_END,
        **_stay(RUNNING, UserCell, StepFailed),
    },
    EXAMINING: {
        Examined: (ENDING,),
        StepFailed: (ENDING,),
        **_stay(EXAMINING, Restart, Shutdown, UserCell, Exited),
    },
    ENDING: {
        Stuck: (STUCK,),
        **_AFTER_THE_END,
        **_stay(ENDING, Restart, Shutdown, UserCell, Exited),
    },
    STUCK: {**_AFTER_THE_END, **_stay(STUCK, Restart, Shutdown, UserCell, Exited)},
    STOPPED: {
        Restart: (STARTING,),
        Shutdown: (CLOSED,),
        UserCell: (STARTING, STOPPED),
        **_stay(STOPPED, Exited, StepFailed),
    },
    CLOSED: _stay(CLOSED, StepFailed),
}


@dataclass(frozen=True)
class Policy:
    auto_restart: bool = True
    restart_limit: int = 1


@dataclass(frozen=True)
class State:
    stage: Stage = NEW
    generation: int = 0
    #: Automatic restarts since the last user's cell.
    spent: int = 0
    port_retries: int = 0
    #: What follows once this generation is gone: STARTING, STOPPED or CLOSED.
    then: Stage | None = None
    stop: StopRequest = StopRequest()
    #: This generation may not take its predecessor's ports.
    new_ports: bool = False
    #: Why we gave up, while `then` is STOPPED.
    reason: str | None = None
    #: Some generation has answered.
    was_ready: bool = False

    @property
    def settled(self) -> bool:
        """Nothing more happens until someone asks, or the kernel dies."""
        return self.stage in (RUNNING, STOPPED, CLOSED)

    @property
    def closing(self) -> bool:
        return self.then is CLOSED

    @property
    def needs_proof(self) -> bool:
        """Promise 5. With no replacement to come there is nothing to hold back."""
        return not (self.stop.overrule or self.closing)

    @property
    def phase(self) -> Phase:
        if self.stage is STOPPED or self.closing:
            return Phase.STOPPED
        if self.stage in (RUNNING, RESTORING):
            return Phase.RUNNING if self.stage is RUNNING else Phase.RESTORING
        return Phase.RESTARTING if self.was_ready else Phase.STARTING


def step(state: State, event: Event, policy: Policy) -> State:
    if isinstance(event, Exited) and event.generation != state.generation:
        return state
    stages = look_up(TABLE, state.stage, type(event))
    noted = _note(state, event, policy)
    stage = stages[0] if len(stages) == 1 else noted.then
    assert stage in stages and stage
    if stage is STARTING and state.stage is not STARTING:
        ports, number = noted.stop.new_ports, state.generation + 1
        noted = replace(noted, then=None, stop=StopRequest(), reason=None)
        return replace(noted, stage=stage, generation=number, new_ports=ports)
    return noted if stage is state.stage else replace(noted, stage=stage)


def _note(state: State, event: Event, policy: Policy) -> State:
    """What an event changes besides the stage."""
    match event:
        case Restart(stop) | Shutdown(stop) if not state.closing:
            stop = replace(stop, overrule=stop.overrule or state.stop.overrule)
            then = STARTING if isinstance(event, Restart) else CLOSED
            return replace(state, then=then, stop=stop, reason=None)
        case UserCell() if state.then is STOPPED and policy.auto_restart:
            return replace(state, spent=0, then=STARTING, reason=None)
        case UserCell() if state.spent:
            return replace(state, spent=0)
        case Ready() | Restore():
            return replace(state, was_ready=True, port_retries=0)
        case Examined(finding) if state.then is None:
            return _decide(state, finding, policy)
        case Gone(proven=False) if state.needs_proof:
            raise IllegalEvent("a generation cannot be left behind without proof or an overrule")
        case StepFailed() if state.stage is EXAMINING and state.then is None:
            return _decide(state, Finding.DIED, policy)
        case StepFailed(error) if state.stage in (STARTING, ENDING, STUCK) and not state.closing:
            return replace(state, then=STOPPED, reason=explain.step_failed(error))
    return state


def _decide(state: State, finding: Finding, policy: Policy) -> State:
    if finding is Finding.PORT_TAKEN and state.port_retries < PORT_RETRIES:
        stop, retries = StopRequest(new_ports=True), state.port_retries + 1
        return replace(state, then=STARTING, stop=stop, port_retries=retries)
    if finding in (Finding.PORT_TAKEN, Finding.FAILED_TO_START):
        return replace(state, then=STOPPED, reason=explain.START_FAILED, port_retries=0)
    if not policy.auto_restart:
        return replace(state, then=STOPPED, reason=explain.AUTO_RESTART_OFF)
    if finding is not Finding.DIED:
        return replace(state, then=STARTING)
    if state.spent >= policy.restart_limit:
        return replace(state, then=STOPPED, reason=explain.BUDGET_SPENT)
    return replace(state, then=STARTING, spent=state.spent + 1)
