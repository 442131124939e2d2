"""What the state machines have in common."""

from collections.abc import Mapping
from typing import TypeVar

S = TypeVar("S")
E = TypeVar("E")
T = TypeVar("T")


class IllegalEvent(RuntimeError):
    """The table has no row for this event in this state, so the caller has a bug."""


def look_up(table: Mapping[S, Mapping[E, T]], state: S, event: E) -> T:
    if event not in table[state]:
        raise IllegalEvent(f"{getattr(event, '__name__', event)} cannot happen in {state}")
    return table[state][event]
