"""Follows names and objects through a session's cells, and into the functions that they define."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from . import vocabulary
from .steps import (
    Act,
    Bind,
    Call,
    Change,
    Doubt,
    Function,
    Lacks,
    Nature,
    Read,
    Step,
    Unknown,
    Value,
)
from .values import Effects, Thing, Version

#: How deep calls of the notebook's own functions are followed, and how many in one cell.
_DEEPEST, _MOST_CALLS = 8, 200

#: A function's own variables.
_Scope = dict[str, set[Thing]]


class _Failed(Exception):
    """The run ended here, with a NameError."""


class Follower:
    def __init__(self, lost: Mapping[str, int | None]) -> None:
        self.effects: list[Effects] = []
        self.final: dict[str, Version] = {}
        #: Names that were read before any recorded run had bound them.
        self.unrecorded: dict[str, Version] = {}
        self._lost = lost
        self._methods: dict[str, list[Function]] = {}
        self._calling: list[Function] = []

    def follow(self, steps: Sequence[Step]) -> None:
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
                case Act():
                    self._act(step, scope)
                case Unknown(mentions):
                    self._now.is_unknown = True
                    for name in sorted(mentions & self.final.keys()):
                        self._read(name)
                        self._change(self._things([name], {}), Doubt.USED)

    def _read(self, name: str) -> None:
        if self._calling:
            self._now.reads_in_calls.add(name)
        if name not in self.final:
            self.final[name] = self.unrecorded[name] = Version(name, None, Thing())
        version: Version | None = self.final[name]
        if version and version.thing and version.thing.nature is Nature.SHUFFLER:
            self._now.draws = True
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
            nature=value.nature,
            lazy={function: set() for function in value.lazy},
            made_in=self._place,
        )
        for part in thing.holds if value.is_iterator else ():
            thing.lazy.update(part.lazy)
        if not thing.nature and self._is_part_of_a_buffer(value, thing):
            thing.nature = Nature.BUFFER
        for name, method in value.methods or ():
            self._methods.setdefault(name, []).append(method)
        maker = self._one(value.made_by, scope)
        if maker and (function := maker.function):
            thing.is_fixed, thing.is_iterator = False, function.is_generator
            thing.holds |= self._things(function.returns - function.local, {})
            thing.lazy.update({function: thing.may_hold - {maker}} if function.is_generator else {})
            if function.is_generator or not function.returns.isdisjoint(function.parameters):
                thing.holds |= thing.may_hold
        elif maker and maker.methods is not None:
            thing.holds |= thing.may_hold - {maker}
            thing.may_hold.discard(maker)
        return thing

    def _is_part_of_a_buffer(self, value: Value, thing: Thing) -> bool:
        """Such as a cursor, or a `csv.writer`."""
        sources = [each for each in thing.holds | thing.may_hold if not each.imported]
        return len(sources) == 1 and sources[0].nature is Nature.BUFFER and not value.is_fixed

    def _change(self, things: set[Thing], doubt: Doubt, gains: Iterable[Thing] = ()) -> None:
        for thing in things:
            if thing.imported and doubt is Doubt.NONE:
                self._now.sets[thing.imported] = None
            self._now.changes.add((thing, doubt))
            thing.holds.update(gains)
            thing.is_iterator |= doubt is Doubt.IS_ITERATOR
            thing.is_iterated |= doubt is Doubt.IF_ITERATOR
            for function, given in thing.lazy.items() if doubt is not Doubt.USED else ():
                self._enter_once(function, [given] * len(function.parameters))

    def _call(self, call: Call, scope: _Scope) -> None:
        now, root = self._now, self._one(call.path[0], scope)
        dotted = ".".join((root.imported, *call.path[1:])) if root and root.imported else None
        values = (*call.arguments, *(value for _, value in call.keywords))
        given = self._things((name for value in values for name in value.holds), scope)
        receivers = self._things(call.receiver.holds if call.receiver and not dotted else (), scope)
        now.uses |= given | receivers
        now.starts_a_thread |= vocabulary.starts_a_thread(call)
        for function in filter(None, (thing.function for thing in given)):
            self._enter_once(function, [])
        if self._call_own(call, root, scope):
            return
        now.is_unknown |= vocabulary.binds_anything(call)
        now.runs_other_code |= vocabulary.runs_other_code(call)
        now.draws |= vocabulary.draws(call, dotted)
        self._note_writing(call, dotted, receivers, scope)
        if call.path[-1] in vocabulary.TRAINS:
            now.trains[".".join(call.path)] = None
        if vocabulary.sets_something(call, dotted):
            now.sets[dotted or f"%{''.join(call.texts[:1])}"] = None
        if vocabulary.draws_on_its_figure(call):
            self._change({t for t in receivers if t.nature is Nature.FIGURE}, Doubt.NONE)
        if vocabulary.changes_its_argument(call):
            first = call.arguments[0].holds if call.arguments else ()
            self._change(self._things(first, scope), Doubt.NONE)
        elif vocabulary.may_change_an_array(call, dotted):
            self._change(given, Doubt.HANDED)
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

    def _act(self, act: Act, scope: _Scope) -> None:
        now, given = self._now, self._things(act.given, scope)
        now.uses |= given
        for function in filter(None, (thing.function for thing in given)):
            self._enter_once(function, [given] * len(function.parameters))
        if (own := self._one(act.name, scope)) and own.function:
            self._enter(own.function, [given] * len(own.function.parameters), {})
            return
        if act.doubt:
            self._change(given, act.doubt)
        if act.writes:
            now.writes[act.name] = None
        if act.sets:
            now.sets[act.name] = None
        now.empties |= act.empties
        now.draws |= act.draws
        now.runs_other_code |= act.runs_other_code

    def _note_writing(
        self, call: Call, dotted: str | None, receivers: set[Thing], scope: _Scope
    ) -> None:
        words = vocabulary.writes_outside(call, dotted)
        handles = receivers if words and vocabulary.acts_outside(call) else set()
        if call.path == ("print",) and (file := dict(call.keywords).get("file")):
            handles = {thing for thing in self._things(file.holds, scope) if not thing.imported}
            words = "print(…, file=…)" if handles else None
        if handles and all(thing.nature is Nature.BUFFER for thing in handles):
            self._change(handles, Doubt.NONE)
        elif words:
            self._now.writes[words] = None
            self._now.writes_through |= handles
            self._now.empties |= vocabulary.empties_a_file(call)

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

    def _enter_once(self, function: Function, arguments: list[set[Thing]]) -> None:
        """For code that the run does not call by name."""
        if function not in self._mentioned:
            self._mentioned.add(function)
            self._enter(function, arguments, {})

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
