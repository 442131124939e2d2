"""The values that a session's names have had, and what is tied to what."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .steps import Doubt, Function


@dataclass(eq=False)
class Thing:
    """One object, as far as the text shows."""

    #: The things that it contains or is a part of, and those that its maker was given.
    holds: set["Thing"] = field(default_factory=set)
    may_hold: set["Thing"] = field(default_factory=set)
    is_fixed: bool = False
    is_iterator: bool = False
    is_lost: bool = False
    imported: str | None = None
    function: Function | None = None
    methods: dict[str, Function] | None = None
    #: The places of the runs that changed it, and of those that may have.
    changed_in: set[int] = field(default_factory=set)
    maybe_changed_in: set[int] = field(default_factory=set)

    def is_changed_by(self, doubt: Doubt) -> bool:
        if doubt is Doubt.IF_ITERATOR:
            return self.is_iterator or self.is_lost
        return doubt in (Doubt.NONE, Doubt.THROUGH) or (doubt is Doubt.HANDED and self.is_lost)


@dataclass(eq=False)
class Version:
    """One binding of a name."""

    name: str
    #: The place of the run that made it. None if no recorded cell did.
    run: int | None
    #: None after `del`.
    thing: Thing | None
    #: The binding that stands if this one's branch was not taken.
    fallback: "Version | None" = None
    is_sure: bool = True

    def candidates(self) -> list["Version"]:
        found = [self]
        while fallback := found[-1].fallback:
            found.append(fallback)
        return found


def tied(things: Iterable[Thing | None]) -> set[Thing]:
    """With all that they hold. One that is lost is taken to hold what it was made from."""
    return reach(things, lambda thing: thing.is_lost)


def reach(things: Iterable[Thing | None], is_loose: Callable[[Thing], bool]) -> set[Thing]:
    """Without those that cannot be changed."""
    found: set[Thing] = set()
    waiting = list(things)
    while waiting:
        thing = waiting.pop()
        if thing and thing not in found and not (thing.is_fixed or thing.imported):
            found.add(thing)
            waiting += thing.holds
            waiting += thing.may_hold if is_loose(thing) else ()
    return found
