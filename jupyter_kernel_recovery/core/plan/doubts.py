"""Why a remake may do harm, or may not give what its cell first gave."""

import re
from collections.abc import Iterator

from . import words
from .account import Account
from .rows import RowWarning
from .selection import Remaking, held_by, present

_RESULTS = re.compile(r"_{1,3}|_\d+")
#: Settings that the shield puts back.
_SURROUNDINGS = re.compile(
    r"os|os\.(chdir|putenv|environ.*)|%(cd|env)|.*load_dotenv|setwd|Sys\.setenv"
)


class Doubts:
    def __init__(self, account: Account, remaking: Remaking) -> None:
        self._account, self._stale = account, remaking.stale
        self._trace = trace = remaking.trace
        self._variables = set(present(trace.final, account))
        self._last_set = {name: at for at, each in enumerate(trace.effects) for name in each.sets}
        finals = (trace.final[name] for name in account.missing.keys() & trace.final.keys())
        lost = {version.thing: version.name for version in finals if version.thing}
        #: The lost variables that runs which are no rows use; and where such a run first writes.
        self._used, self._written = set[str](), dict[str, int]()
        for place, effects in enumerate(trace.effects):
            if place not in self._stale:
                self._used.update(lost[thing] for thing in effects.uses & lost.keys())
                for thing in effects.writes_through & lost.keys():
                    self._written.setdefault(lost[thing], place)

    def dangers(self, place: int) -> Iterator[RowWarning]:
        """Any one of them leaves the row unticked."""
        effects = self._trace.effects[place]
        if effects.empties:
            yield words.EMPTIES
        if too_large := self._account.too_large & effects.binds.keys():
            yield words.too_large(set(too_large))
        if asked := {name for name in effects.reads if self._written.get(name, place) < place}:
            yield words.may_wait(asked)

    def differences(self, place: int, same: set[str]) -> Iterator[RowWarning]:
        """`same` are the variables that the run's own results refer to, and no copies of them."""
        trace, effects, stale = self._trace, self._trace.effects[place], self._stale[place]
        set_later = {name for name, at in self._last_set.items() if at > place}
        surroundings = set(filter(_SURROUNDINGS.fullmatch, set_later))
        if again := {n for n in effects.sets.keys() & set_later - surroundings if "seed" not in n}:
            yield words.sets_again(again)
        if surroundings:
            yield words.SURROUNDINGS
        unrecorded = {name for name, version in effects.reads.items() if version.run is None}
        results = set(filter(_RESULTS.fullmatch, unrecorded))
        if unknown := (unrecorded & stale & self._variables) | results:
            yield words.as_now(unknown)
        made = self._account.missing.keys() & effects.binds.keys()
        held, fresh = held_by(made, trace), self._variables & {*stale, *effects.binds} - same
        if unshared := {name for name in fresh if trace.final[name].thing in held}:
            yield words.unshared(unshared)
        if derived := self._derived(place, made):
            yield words.derived(derived)
        if used := made & self._used:
            yield words.used_later(used)
        if effects.draws:
            yield words.DRAWS

    def _derived(self, place: int, made: set[str]) -> set[str]:
        """Such as a socket's port. What an iterator gave is meant to be the same again."""
        final = self._trace.final
        sources = {thing for name in made if (thing := final[name].thing)}
        sources = {thing for thing in sources if not (thing.is_iterator or thing.is_iterated)}
        return {
            name
            for name in self._variables & self._trace.effects[place].binds.keys()
            if final[name].run == place and (thing := final[name].thing)
            if not sources.isdisjoint(thing.holds | thing.may_hold)
        }
