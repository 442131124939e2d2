"""All that a supervisor tells the server, or the program, as one stream."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.health import Health
from ..core.incident import Incident
from ..core.ledger import Proof
from ..core.lifecycle import State
from ..core.message import Message
from ..error_log import ErrorLog


@dataclass(frozen=True)
class StageChanged:
    state: State


@dataclass(frozen=True)
class HealthChanged:
    health: Health


@dataclass(frozen=True)
class IncidentChanged:
    incident: Incident
    is_new: bool


@dataclass(frozen=True)
class Ended:
    """The kernel has gone, and not through us. The relay's own clients have had their answers."""

    #: The incident, or words for an end that a client asked the kernel for.
    why: Incident | str
    proof: Proof | None


@dataclass(frozen=True)
class Replacing:
    """A new kernel is coming that the kernel manager was not asked for."""


@dataclass(frozen=True)
class Opening:
    """Cells are about to be let through."""

    #: The variables come back only when a user's cell needs them.
    restore_is_deferred: bool


@dataclass(frozen=True)
class Output:
    message: Message


@dataclass(frozen=True)
class Activity:
    """A cell began or ended, or there is a new reading. This comes often."""


@dataclass(frozen=True)
class GuardStoppedCell:
    pass


@dataclass(frozen=True)
class Closing:
    pass


@dataclass(frozen=True)
class Closed:
    pass


Event = (
    StageChanged | HealthChanged | IncidentChanged | Ended | Replacing | Opening | Output | Activity
) | (GuardStoppedCell | Closing | Closed)


class EventStream:
    def __init__(self, errors: ErrorLog) -> None:
        self._errors = errors
        self._subscribers: list[Callable[[Event], None]] = []

    def subscribe(self, subscriber: Callable[[Event], None]) -> None:
        self._subscribers.append(subscriber)

    def publish(self, event: Event) -> None:
        """A kernel must not depend on who is listening."""
        for subscriber in self._subscribers:
            try:
                subscriber(event)
            except Exception:
                self._errors.report_current(f"passing on {type(event).__name__}")
