"""The values that a session's names have had, what is tied to what, and what runs did to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .steps import Doubt, Function, Nature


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
    nature: Nature | None = None
    #: Code that runs as it is iterated over, each with what its parameters may be.
    lazy: dict[Function, set["Thing"]] = field(default_factory=dict)
    #: The place of the run that made it; and whether any run has iterated over it.
    made_in: int | None = None
    is_iterated: bool = False
    #: The places of the runs that changed it, and of those that may have.
    changed_in: set[int] = field(default_factory=set)
    maybe_changed_in: set[int] = field(default_factory=set)

    def is_changed_by(self, doubt: Doubt) -> bool:
        if doubt in (Doubt.IF_ITERATOR, Doubt.IS_ITERATOR):
            return self.is_iterator or self.is_lost
        if doubt is Doubt.MAY_BE_ITERATED:
            return self.is_iterator or (self.is_lost and self.is_iterated)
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


@dataclass
class Effects:
    """Of one run."""

    #: The bindings from before it that it used.
    reads: dict[str, Version] = field(default_factory=dict)
    #: Names that it used by way of the notebook's own functions.
    reads_in_calls: set[str] = field(default_factory=set)
    binds: dict[str, list[Version]] = field(default_factory=dict)
    changes: set[tuple[Thing, Doubt]] = field(default_factory=set)
    #: The words that show it to write outside the kernel, to train, and to set a library's state.
    writes: dict[str, None] = field(default_factory=dict)
    trains: dict[str, None] = field(default_factory=dict)
    sets: dict[str, None] = field(default_factory=dict)
    #: The handles that it writes through.
    writes_through: set[Thing] = field(default_factory=set)
    #: What it calls, or hands to a call.
    uses: set[Thing] = field(default_factory=set)
    empties: bool = False
    runs_other_code: bool = False
    starts_a_thread: bool = False
    draws: bool = False
    is_unknown: bool = False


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
