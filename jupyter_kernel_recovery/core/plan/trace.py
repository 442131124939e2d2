"""Which runs made and changed each value of a session."""

import bisect
from collections.abc import Iterable, Mapping, Sequence

from .follower import Follower
from .steps import Doubt, Step
from .values import Thing, Version, reach, tied


class Trace:
    def __init__(
        self,
        cells: Sequence[Sequence[Step]],
        lost: Mapping[str, int | None] | None = None,
        fixed: Iterable[str] = (),
    ) -> None:
        """`lost` has the place of the run that the kernel saw bind each lost name."""
        follower = Follower(lost or {})
        for steps in cells:
            follower.follow(steps)
        self.effects, self._unrecorded = follower.effects, follower.unrecorded
        #: Each name's last binding.
        self.final = follower.final
        self._changes: dict[Thing | None, tuple[set[int], set[int]]] = {}
        self._histories: dict[tuple[Version, bool], list[int]] = {}
        for name in fixed:
            if name in self.final and (thing := self.final[name].thing):
                thing.is_fixed = True
        for name in lost or ():
            if name in self.final and (thing := self.final[name].thing):
                thing.is_lost, thing.is_fixed = True, False
        self._spread_changes()

    def history(self, version: Version, *, doubtful: bool = False) -> list[int]:
        """The places of the runs that gave that value, and of those that changed it, in order."""
        if (version, doubtful) not in self._histories:
            candidates = version.candidates()
            found = {each.run for each in candidates if each.run is not None}
            for thing in tied(each.thing for each in candidates):
                found |= thing.changed_in | (thing.maybe_changed_in if doubtful else set())
            self._histories[version, doubtful] = sorted(found)
        return self._histories[version, doubtful]

    def sources(self, version: Version, before: int, *, doubtful: bool = False) -> list[int]:
        """Its history as that run began."""
        history = self.history(version, doubtful=doubtful)
        return history[: bisect.bisect_left(history, before)]

    def is_as_it_was(self, version: Version, since: int) -> bool:
        """The name still has the value that it had as that run began."""
        is_final = self.final[version.name] is version
        return is_final and max(self._changes_of(version.thing)[0], default=-1) < since

    def is_changed_in(self, version: Version, place: int, *, doubtful: bool = False) -> bool:
        surely, maybe = self._changes_of(version.thing)
        return place in surely or (doubtful and place in maybe)

    def _changes_of(self, thing: Thing | None) -> tuple[set[int], set[int]]:
        """Of it and all that it holds: the sure ones, and the doubtful."""
        if thing not in self._changes:
            things = tied([thing])
            self._changes[thing] = (
                set().union(*(each.changed_in for each in things)),
                set().union(*(each.maybe_changed_in for each in things)),
            )
        return self._changes[thing]

    def as_of(self, place: int) -> dict[str, Version]:
        """Each name's binding as that run began."""
        versions = dict(self._unrecorded)
        for effects in self.effects[:place]:
            versions.update((name, made[-1]) for name, made in effects.binds.items())
        return versions

    def changed_names(self, place: int, *, doubtful: bool = False) -> set[str]:
        """Of those that the run reads: the ones that it changes in place."""
        return {
            name
            for name, version in self.effects[place].reads.items()
            if self.is_changed_in(version, place, doubtful=doubtful)
        }

    def _spread_changes(self) -> None:
        places: dict[tuple[Thing, Doubt], set[int]] = {}
        for place, effects in enumerate(self.effects):
            for change in effects.changes:
                places.setdefault(change, set()).add(place)
        for (origin, doubt), runs in places.items():
            if doubt is Doubt.MAY_BE_ITERATED and not (origin.is_iterator or origin.is_lost):
                continue
            close = reach([origin], lambda _: False)
            far = reach([origin], lambda _: True) if doubt is Doubt.THROUGH else tied([origin])
            for thing in far:
                is_reached = thing in close or thing.is_lost or doubt is Doubt.THROUGH
                if is_reached and thing.is_changed_by(doubt):
                    thing.changed_in |= runs
                elif doubt not in (Doubt.IF_ITERATOR, Doubt.IS_ITERATOR, Doubt.MAY_BE_ITERATED):
                    thing.maybe_changed_in |= runs
