"""The relay's gate: whether a client's request is sent on, held or refused."""

from enum import Enum, auto

from .tables import look_up


class Gate(Enum):
    #: A kernel that someone asked for is on its way. Any number of requests wait, as on stock.
    WAITING = auto()
    #: Requests wait, up to a bound.
    RECOVERING = auto()
    OPEN = auto()
    #: A restore is put off until a user's cell needs it.
    OPEN_UNTIL_CELL = auto()
    REFUSING = auto()
    #: The kernel is stopped, and a user's cell starts it again.
    REFUSING_UNTIL_CELL = auto()
    CLOSED = auto()

    @property
    def is_open(self) -> bool:
        return self in (Gate.OPEN, Gate.OPEN_UNTIL_CELL)

    @property
    def refuses(self) -> bool:
        return self in (Gate.REFUSING, Gate.REFUSING_UNTIL_CELL, Gate.CLOSED)


class GateEvent(Enum):
    HOLD = auto()
    RECOVER = auto()
    OPEN = auto()
    OPEN_UNTIL_CELL = auto()
    REFUSE = auto()
    REFUSE_UNTIL_CELL = auto()
    CLOSE = auto()
    USER_CELL = auto()


_HELD = {
    GateEvent.RECOVER: Gate.RECOVERING,
    GateEvent.OPEN: Gate.OPEN,
    GateEvent.OPEN_UNTIL_CELL: Gate.OPEN_UNTIL_CELL,
    GateEvent.REFUSE: Gate.REFUSING,
    GateEvent.REFUSE_UNTIL_CELL: Gate.REFUSING_UNTIL_CELL,
    GateEvent.CLOSE: Gate.CLOSED,
}
_OPEN = {
    GateEvent.HOLD: Gate.WAITING,
    GateEvent.RECOVER: Gate.RECOVERING,
    GateEvent.OPEN: Gate.OPEN,
}
_REFUSING = {
    GateEvent.HOLD: Gate.RECOVERING,
    GateEvent.REFUSE: Gate.REFUSING,
    GateEvent.REFUSE_UNTIL_CELL: Gate.REFUSING_UNTIL_CELL,
    GateEvent.CLOSE: Gate.CLOSED,
}

TABLE: dict[Gate, dict[GateEvent, Gate]] = {
    Gate.WAITING: {**_HELD, GateEvent.HOLD: Gate.WAITING, GateEvent.USER_CELL: Gate.WAITING},
    Gate.RECOVERING: {
        **_HELD,
        GateEvent.HOLD: Gate.RECOVERING,
        GateEvent.USER_CELL: Gate.RECOVERING,
    },
    Gate.OPEN: {**_OPEN, GateEvent.USER_CELL: Gate.OPEN},
    Gate.OPEN_UNTIL_CELL: {**_OPEN, GateEvent.USER_CELL: Gate.RECOVERING},
    Gate.REFUSING: {**_REFUSING, GateEvent.USER_CELL: Gate.REFUSING},
    Gate.REFUSING_UNTIL_CELL: {**_REFUSING, GateEvent.USER_CELL: Gate.RECOVERING},
    Gate.CLOSED: {GateEvent.USER_CELL: Gate.CLOSED},
}


def step(gate: Gate, event: GateEvent) -> Gate:
    return look_up(TABLE, gate, event)
