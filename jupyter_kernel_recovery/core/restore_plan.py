"""What the next kernel is to get back, and when. Which snapshot that is, the timeline decides."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from .enums import Cause
from .evidence import Evidence
from .incident import Incident
from .sizes import GiB
from .tables import look_up

#: After this many restores in a row have ended their kernel, the next loads only plain types. If
#: that one fails too, we give up, and the snapshot is on offer.
MOST_RUINED = 5


class Debt(Enum):
    #: The kernel holds all that it should.
    NONE = auto()
    #: The next kernel gets the variables back as soon as it answers.
    OWED = auto()
    #: It gets them when a user's cell needs them.
    DEFERRED = auto()
    RESTORING = auto()
    #: An offer is being loaded, beside what the kernel has.
    MERGING = auto()


@dataclass(frozen=True)
class Died:
    #: The last execution count that the dead kernel used.
    last_count: int


@dataclass(frozen=True)
class KilledWhileIdle:
    """It was large, so someone may have wanted the memory."""

    last_count: int


@dataclass(frozen=True)
class Quit:
    """People quit to get a fresh kernel."""

    last_count: int


@dataclass(frozen=True)
class Ruined:
    """The restore itself ended the kernel."""

    #: It ran out of memory, and the next may fill only this much.
    ceiling: int | None = None
    #: We know what to do differently.
    has_lesson: bool = True


@dataclass(frozen=True)
class CarryOver:
    """A restart that keeps the variables."""

    last_count: int
    #: The id of a snapshot to go back to, in place of the kernel's own newest.
    base: str | None = None
    ceiling: int | None = None


@dataclass(frozen=True)
class StartClean:
    pass


@dataclass(frozen=True)
class Stopped:
    """Only a user starts it again, so there is no more reason to wait."""


@dataclass(frozen=True)
class Begin:
    pass


@dataclass(frozen=True)
class Merge:
    pass


@dataclass(frozen=True)
class Finished:
    base: str | None


Event = (
    Died | KilledWhileIdle | Quit | Ruined | CarryOver | StartClean | Stopped | Begin | Merge
) | Finished

NONE, OWED, DEFERRED, RESTORING, MERGING = Debt

_DEATHS: tuple[type, ...] = (Died, KilledWhileIdle, Quit)
_FIRST_DEATH: dict[type, Debt] = {Died: OWED, KilledWhileIdle: DEFERRED, Quit: NONE}
_RESTARTS: dict[type, Debt] = {CarryOver: OWED, StartClean: NONE}

TABLE: dict[Debt, dict[type, Debt]] = {
    NONE: {**_FIRST_DEATH, **_RESTARTS, Stopped: NONE, Merge: MERGING},
    OWED: {**dict.fromkeys((*_DEATHS, Stopped), OWED), **_RESTARTS, Begin: RESTORING},
    DEFERRED: {**dict.fromkeys(_DEATHS, DEFERRED), **_RESTARTS, Stopped: OWED, Begin: RESTORING},
    RESTORING: {**dict.fromkeys((*_DEATHS, Ruined, Stopped), OWED), **_RESTARTS, Finished: NONE},
    MERGING: {**_FIRST_DEATH, **_RESTARTS, Ruined: OWED, Stopped: OWED, Finished: NONE},
}


@dataclass(frozen=True)
class Plan:
    debt: Debt = NONE
    #: The snapshot that stands for the kernel's state until the kernel has saved one of its own.
    base: str | None = None
    #: The most memory that the restore may fill.
    ceiling: int | None = None
    last_count: int = 0
    #: Restores in a row that ended their kernel.
    ruined: int = 0

    @property
    def plain_only(self) -> bool:
        return self.ruined == MOST_RUINED

    @property
    def is_hopeless(self) -> bool:
        return self.ruined > MOST_RUINED


def step(plan: Plan, event: Event) -> Plan:
    debt = look_up(TABLE, plan.debt, type(event))
    match event:
        case Quit() | StartClean() if debt is NONE:
            return Plan()
        case Died(count) | KilledWhileIdle(count) | Quit(count):
            plan = replace(plan, last_count=max(plan.last_count, count))
        case Ruined(ceiling, has_lesson) if plan.debt is RESTORING:
            ruined = plan.ruined + 1 if has_lesson else max(plan.ruined + 1, MOST_RUINED)
            plan = replace(plan, ruined=ruined, ceiling=ceiling or plan.ceiling)
        case CarryOver(count, base, ceiling):
            plan = Plan(debt, base or plan.base, ceiling, max(plan.last_count, count))
        case Finished(base):
            plan = Plan(debt, base, last_count=plan.last_count)
    return replace(plan, debt=debt)


def event_of_death(incident: Incident, evidence: Evidence, last_count: int) -> Event:
    memory = incident.memory
    is_large = memory is not None and memory.used_bytes >= min(GiB, memory.limit_bytes // 4)
    if incident.cause is Cause.QUIT and incident.exit_code == 0:
        # Native code that calls exit(), or code that stops the loop, is no user who quits.
        is_accident = evidence.loop_stopped or (evidence.native_exit and evidence.in_cell)
        return Died(last_count) if is_accident else Quit(last_count)
    if is_large and incident.cause in (Cause.KILLED, Cause.OUT_OF_MEMORY) and not evidence.in_cell:
        return KilledWhileIdle(last_count)
    return Died(last_count)
