"""Follows names and objects through a session's cells, and into the functions that they define."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from . import vocabulary
from .steps import Bind, Call, Change, Doubt, Function, Lacks, Read, Step, Unknown, Value
from .values import Thing, Version, reach, tied

#: How deep calls of the notebook's own functions are followed, and how many in one cell.
_DEEPEST, _MOST_CALLS = 8, 200

#: A function's own variables.
_Scope = dict[str, set[Thing]]


class _Failed(Exception):
    """The run ended here, with a NameError."""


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
    draws: bool = False
    is_unknown: bool = False


class Trace:
    def __init__(
        self,
        cells: Sequence[Sequence[Step]],
        lost: Mapping[str, int | None] | None = None,
        fixed: Iterable[str] = (),
    ) -> None:
        """`lost` has the place of the run that the kernel saw bind each lost name."""
        self.effects: list[Effects] = []
        #: Each name's last binding.
        self.final: dict[str, Version] = {}
        self._unrecorded: dict[str, Version] = {}
        self._lost = lost or {}
        self._methods: dict[str, list[Function]] = {}
        self._calling: list[Function] = []
        for steps in cells:
            self._follow(steps)
        for name in fixed:
            if name in self.final and (thing := self.final[name].thing):
                thing.is_fixed = True
        for name in self._lost:
            if name in self.final and (thing := self.final[name].thing):
                thing.is_lost, thing.is_fixed = True, False
        self._spread_changes()

    def sources(self, version: Version, before: int, *, doubtful: bool = False) -> set[int]:
        """The places of the runs that gave the name the value that it had before that one."""
        candidates = version.candidates()
        found = {each.run for each in candidates if each.run is not None}
        for thing in tied(each.thing for each in candidates):
            found |= thing.changed_in | (thing.maybe_changed_in if doubtful else set())
        return {place for place in found if place < before}

    def is_as_it_was(self, version: Version, since: int) -> bool:
        """The name still has the value that it had as that run began."""
        things = tied([version.thing])
        is_changed = any(place >= since for thing in things for place in thing.changed_in)
        return self.final[version.name] is version and not is_changed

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
            for thing in tied([version.thing])
            if place in thing.changed_in or (doubtful and place in thing.maybe_changed_in)
        }

    def _follow(self, steps: Sequence[Step]) -> None:
        self._place, self._now, self._calls = len(self.effects), Effects(), 0
        self._mentioned: set[Function] = set()
        self._lacks = Lacks(frozenset(), failed=False)
        self.effects.append(self._now)
        with contextlib.suppress(_Failed):
            self._play(steps, {})
        self._calling.clear()
        for name, place in self._lost.items():
            is_only_guess = place is None and self._now.is_unknown and self._is_unbound(name)
            is_only_guess &= name not in self._lacks.names
            if name not in self._now.binds and (place == self._place or is_only_guess):
                self._bind_global(name, Thing(), is_sure=not is_only_guess)

    def _is_fatal(self, name: str) -> bool:
        return self._lacks.failed and name in self._lacks.names

    def _is_unbound(self, name: str) -> bool:
        version = self.final.get(name)
        return version is None or version.run is None or not version.is_sure

    def _play(self, steps: Iterable[Step], scope: _Scope) -> None:
        for step in steps:
            match step:
                case Lacks():
                    self._lacks = step
                case Read(name) | Bind(name) if name not in scope and self._is_fatal(name):
                    if isinstance(step, Read):
                        raise _Failed
                case Read(name) if name not in scope:
                    self._read(name)
                case Bind(name, value) if name in scope:
                    scope[name] = scope[name] | {self._make(value or Value(), scope)}
                case Bind(name, value, is_sure):
                    thing = self._make(value, scope) if value else None
                    self._bind_global(name, thing, is_sure=is_sure)
                case Change(names, doubt, gains):
                    self._change(self._things(names, scope), doubt, self._things(gains, scope))
                case Call():
                    self._call(step, scope)
                case Unknown(mentions):
                    self._now.is_unknown = True
                    for name in sorted(mentions & self.final.keys()):
                        self._read(name)
                        self._change(self._things([name], {}), Doubt.USED)

    def _read(self, name: str) -> None:
        if self._calling:
            self._now.reads_in_calls.add(name)
        if name not in self.final:
            self.final[name] = self._unrecorded[name] = Version(name, None, Thing())
        version: Version | None = self.final[name]
        while version and version.run == self._place:
            version = version.fallback
        if version:
            self._now.reads.setdefault(name, version)

    def _bind_global(self, name: str, thing: Thing | None, *, is_sure: bool) -> None:
        seen_at = self._lost.get(name)
        if not is_sure and seen_at is not None and seen_at < self._place:
            return
        fallback = None if is_sure else self.final.get(name)
        if fallback and thing is not fallback.thing:
            thing = thing or Thing()
            either = {thing, fallback.thing or thing}
            thing = Thing(either, function=thing.function, imported=thing.imported)
        self.final[name] = version = Version(name, self._place, thing, fallback, is_sure)
        self._now.binds.setdefault(name, []).append(version)

    def _things(self, names: Iterable[str], scope: _Scope) -> set[Thing]:
        found: set[Thing] = set()
        for name in names:
            if name in scope:
                found |= scope[name]
            elif name in self.final and (thing := self.final[name].thing):
                found.add(thing)
        return found

    def _one(self, name: str | None, scope: _Scope) -> Thing | None:
        things = self._things([name] if name else [], scope)
        return things.pop() if len(things) == 1 else None

    def _make(self, value: Value, scope: _Scope) -> Thing:
        same = self._one(value.name, scope)
        if same and not (same.is_fixed and value.is_augmented):
            return same
        thing = Thing(
            self._things(value.holds, scope),
            self._things(value.may_hold, scope),
            value.is_fixed,
            value.is_iterator,
            imported=value.imported,
            function=value.function,
            methods=None if value.methods is None else dict(value.methods),
        )
        for name, method in value.methods or ():
            self._methods.setdefault(name, []).append(method)
        maker = self._one(value.made_by, scope)
        if maker and (function := maker.function):
            thing.is_fixed, thing.is_iterator = False, function.is_generator
            thing.holds |= self._things(function.returns - function.local, {})
            if function.is_generator or not function.returns.isdisjoint(function.parameters):
                thing.holds |= thing.may_hold
        elif maker and maker.methods is not None:
            thing.holds |= thing.may_hold - {maker}
            thing.may_hold.discard(maker)
        return thing

    def _change(self, things: set[Thing], doubt: Doubt, gains: Iterable[Thing] = ()) -> None:
        for thing in things:
            if thing.imported and doubt is Doubt.NONE:
                self._now.sets[thing.imported] = None
            self._now.changes.add((thing, doubt))
            thing.holds.update(gains)

    def _call(self, call: Call, scope: _Scope) -> None:
        now, root = self._now, self._one(call.path[0], scope)
        dotted = ".".join((root.imported, *call.path[1:])) if root and root.imported else None
        values = (*call.arguments, *(value for _, value in call.keywords))
        given = self._things((name for value in values for name in value.holds), scope)
        for function in filter(None, (thing.function for thing in given)):
            if function not in self._mentioned:
                self._mentioned.add(function)
                self._enter(function, [], {})
        if self._call_own(call, root, scope):
            return
        now.is_unknown |= vocabulary.binds_anything(call)
        now.draws |= vocabulary.draws(dotted)
        if words := vocabulary.writes_outside(call, dotted):
            now.writes[words] = None
        if call.path[-1] in vocabulary.TRAINS:
            now.trains[".".join(call.path)] = None
        if vocabulary.sets_something(call, dotted):
            now.sets[dotted or f"%{''.join(call.texts[:1])}"] = None
        receivers = self._things(call.receiver.holds if call.receiver and not dotted else (), scope)
        if words and vocabulary.acts_outside(call):
            now.writes_through |= receivers
        if vocabulary.changes_its_argument(call):
            first = call.arguments[0].holds if call.arguments else ()
            self._change(self._things(first, scope), Doubt.NONE)
        elif receivers and vocabulary.changes_its_object(call):
            keeps_them = call.path[-1] not in vocabulary.TRAINS
            doubt = Doubt.THROUGH if call.path[-1] == "step" else Doubt.NONE
            self._change(receivers, doubt, given if keeps_them else ())
        elif not vocabulary.is_harmless(call, dotted):
            self._change(receivers, Doubt.NONE if call.is_bare else Doubt.USED)
            self._change(given, Doubt.HANDED if call.is_bare else Doubt.USED)
            self._change({thing for thing in receivers if thing.is_iterator}, Doubt.NONE)
            if root and not (call.receiver or dotted or root.is_fixed) and self._is_own(call):
                self._change({root}, Doubt.HANDED if call.is_bare else Doubt.USED)

    def _is_own(self, call: Call) -> bool:
        """Unlike a builtin."""
        version = self.final.get(call.path[0])
        return version is not None and version.run is not None

    def _call_own(self, call: Call, root: Thing | None, scope: _Scope) -> bool:
        """True if it is known to be a call of the notebook's own code."""
        arguments = [self._things(value.holds, scope) for value in call.arguments]
        keywords = {key: self._things(value.holds, scope) for key, value in call.keywords}
        if call.receiver:
            if not (root and root.imported):
                own = self._things(call.receiver.holds, scope)
                for method in self._methods.get(call.path[-1], [])[-1:]:
                    self._enter(method, [own, *arguments], keywords)
            return False
        if root and root.function:
            self._enter(root.function, arguments, keywords)
        elif root and root.methods and "__init__" in root.methods:
            self._enter(root.methods["__init__"], [{Thing()}, *arguments], keywords)
        return bool(root and (root.function or root.methods is not None))

    def _enter(self, function: Function, arguments: list[set[Thing]], keywords: _Scope) -> None:
        if function in self._calling:
            return
        self._calls += 1
        if len(self._calling) >= _DEEPEST or self._calls > _MOST_CALLS:
            self._change(set().union(*arguments, *keywords.values()), Doubt.HANDED)
            return
        scope: _Scope = {name: keywords.get(name, set()) for name in function.local}
        for index, things in enumerate(arguments if function.parameters else ()):
            name = function.parameters[min(index, len(function.parameters) - 1)]
            scope[name] = scope[name] | things
        self._calling.append(function)
        self._play(function.steps, scope)
        self._calling.pop()

    def _spread_changes(self) -> None:
        places: dict[tuple[Thing, Doubt], set[int]] = {}
        for place, effects in enumerate(self.effects):
            for change in effects.changes:
                places.setdefault(change, set()).add(place)
        for (origin, doubt), runs in places.items():
            close = reach([origin], lambda _: False)
            far = reach([origin], lambda _: True) if doubt is Doubt.THROUGH else tied([origin])
            for thing in far:
                is_reached = thing in close or thing.is_lost or doubt is Doubt.THROUGH
                if is_reached and thing.is_changed_by(doubt):
                    thing.changed_in |= runs
                elif doubt is not Doubt.IF_ITERATOR:
                    thing.maybe_changed_in |= runs
