"""The places that cells may have changed, though no library's file knows them.

They are the globals of the user's own modules; what the cells' code assigns to, or calls a function
to set; the plain values in modules that cells import; and where a library holds the notebook's own
things. Most turn out to be as in a fresh import.
"""

from __future__ import annotations

import contextvars
import enum
import linecache
import sys
import threading
import types
from dataclasses import replace
from typing import Any, Callable

from ..libraries import table
from ..mentions import is_standard
from ..objects import caches, functions, instances
from . import setters
from .fingerprints import fingerprint, outline
from .modules import Modules
from .own_modules import OwnModule
from .pieces import Piece
from .places import Missing, Place, find
from .registries import Registries
from .transcript import Facts, Transcript

_MOST_PLAIN_VALUES, _MOST_PARTS = 200, 20_000
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_INERT_MODULES = ("functools", "itertools", "random", "re")
_UNKNOWN = "what that call set is not known, so it is not put back"
_STARTED = "the function that set it also started something, which is gone"
_BULK = "it is large, and no code was seen to change it"
_UNSAFE = "it is part of a library's own workings, and is not safe to put back"


class Changes:
    def __init__(
        self,
        facts: Facts,
        modules: Modules,
        user_ns: dict[str, Any],
        context: contextvars.Context,
        tick: Callable[[], None],
    ) -> None:
        self._facts, self._modules, self._context = facts, modules, context
        self._registries = Registries(user_ns)
        self._tick = tick
        #: The packages in which something of the notebook's was found.
        self._holders: set[str] = set()
        #: The calls that may have set what is not saved.
        self._unknown: dict[str, int] = {}
        self._own = set(modules.own())
        self.pieces: dict[Place | str, Piece] = {}
        #: The mutable values of those places, by id: the place, the value, and if it is the user's.
        self.residents: dict[int, tuple[Place, Any, bool]] = {}

    def find(self, imported: list[Place], *, search: bool) -> None:
        """`imported` are the places from which variables were imported."""
        facts = self._facts
        for dotted, cell in facts.assigned.items():
            if (place := self._uncovered(dotted)) and place.parent.get() is not Missing:
                self._add(place, cell, is_assigned=True)
        for dotted, cell in facts.filled.items():
            if (place := find(dotted)) and type(module := place.get()) is types.ModuleType:
                self._add_plain_values(module.__name__)
            elif (place := self._uncovered(dotted)) and not _is_definition(place.get()):
                self._add_state(place, cell, is_meant=True)
        for name in sorted(self._own):
            self._add_own(OwnModule(name, self._own), imported)
            self._add_what_it_sets(name)
        for dotted, cell in facts.called.items():
            self._add_call(dotted, cell)
        for place in imported:
            if _is_data(place.get()) and not table.covers(place.dotted):
                self._add(place, None, is_quiet=place.module in self._modules.given)
        for name in facts.modules:
            if name not in self._own and not self._is_known(name):
                self._add_plain_values(name)
        if search:
            self._add_registered()
        for dotted, cell in self._unknown.items():
            if not (dotted in facts.handed and dotted.partition(".")[0] in self._holders):
                self.pieces[dotted] = Piece(f"{dotted}()", None, cell=cell, reason=_UNKNOWN)

    def _uncovered(self, dotted: str, *, is_call: bool = False) -> Place | None:
        place = None if table.covers(dotted, is_call=is_call) else find(dotted)
        is_open = place and place.path and not table.covers(place.dotted, is_call=is_call)
        return place if is_open else None

    def _add(
        self,
        place: Place,
        cell: int | None,
        *,
        is_assigned: bool = False,
        is_quiet: bool = False,
        reason: str | None = None,
    ) -> None:
        self._tick()
        if (known := self.pieces.get(place)) and (is_quiet or not known.is_quiet):
            return
        value, is_users = place.get(), place.module in self._own
        kind = type(value)
        may_fill = is_users or (issubclass(kind, (dict, list, set)) and not is_assigned)
        if not reason and may_fill and not _is_definition(value) and instances.is_refillable(kind):
            self.residents.setdefault(id(value), (place, value, is_users))
        where = ["assigned" if is_assigned else "place", place.module, place.path]
        self.pieces[place] = Piece(place.dotted, where, value, cell, reason, is_quiet=is_quiet)

    def _add_own(self, module: OwnModule, imported: list[Place]) -> None:
        cell = self._last_use(module.name)
        for place in module.places:
            value, name = place.get(), place.path[0]
            if value is Missing:
                continue
            if type(value) is types.FunctionType and functions.is_dispatcher(value):
                self._add_items(place)
            elif type(value) is caches.CACHED:
                # What is large, or cannot be saved, is computed again.
                if (state := caches.contents(value)) and fingerprint(state):
                    self.pieces[place] = Piece(
                        place.dotted, ["cache", *place], state, is_quiet=True
                    )
            elif type(value) is threading.local:
                continue
            elif type(value) is contextvars.ContextVar:
                if value in self._context:
                    where = ["context", *place]
                    self.pieces[place] = Piece(place.dotted, where, self._context[value], cell)
            elif place in self.pieces or place in imported or not self._is_bulk(module, place):
                self._add(place, cell, reason=_STARTED if module.is_flag(name) else None)
                tied = tuple(f"{module.name}.{other}" for other in sorted(module.bound_with(name)))
                self.pieces[place] = replace(self.pieces[place], tied=tied)
            else:
                self.pieces[place] = Piece(
                    place.dotted, ["outline", *place], outline(value), cell, _BULK
                )

    def _is_bulk(self, module: OwnModule, place: Place) -> bool:
        """Large data that the module loads as it is imported, and that no code seems to change."""
        value, facts = place.get(), self._facts
        is_used = any(dotted.startswith(place.dotted) for dotted in (*facts.called, *facts.filled))
        if is_used or len(place.path) > 1 or module.may_change(place.path[0]):
            return False
        return outline(value) is not None and fingerprint(value) is None

    def _add_what_it_sets(self, name: str) -> None:
        """A helper of the user's may set a library's options, if it was ever called."""
        module = sys.modules[name]
        transcript = Transcript(vars(module))
        transcript.note("".join(linecache.getlines(str(module.__file__))), 0)
        for dotted in transcript.facts().assigned:
            place = self._uncovered(dotted)
            # What it patches as it is imported, it patches again.
            if place and not _is_definition(place.get()) and _loads_inertly(place.get()):
                self._add(place, self._last_use(name), is_assigned=True)

    def _last_use(self, module: str) -> int | None:
        facts, prefix = self._facts, module + "."
        uses = (facts.assigned, facts.filled, facts.called)
        cells = [cell for use in uses for dotted, cell in use.items() if dotted.startswith(prefix)]
        return max(cells, default=facts.modules.get(module))

    def _add_call(self, dotted: str, cell: int) -> None:
        called = self._uncovered(dotted, is_call=True)
        if not called or called.module in self._own:
            return
        function, is_setter = called.get(), dotted in self._facts.setters
        is_named_so = is_setter or dotted in self._facts.perhaps
        if function is Missing or (issubclass(type(function), type) and not is_setter):
            return
        on_container = isinstance(called.parent.get(), (dict, list, set))
        if not (is_named_so or on_container) and self._is_known(called.module):
            return
        reach = setters.reach_of(called)
        if is_setter and not (reach.places and reach.is_whole):
            self._unknown[dotted] = cell
        elif reach.is_whole:
            for place in sorted(reach.places):
                if not table.covers(place.dotted):
                    self._add_state(place, cell, is_meant=is_named_so or on_container)

    def _add_state(self, place: Place, cell: int, *, is_meant: bool) -> None:
        """`is_meant`: the cell set out to change it, so a difference is no mere cache."""
        value = place.get()
        if place.module in self._own or _loads_inertly(value):
            self._add(place, cell, is_quiet=not is_meant)
        elif is_meant:
            self._add(place, cell, reason=_UNSAFE)

    def _add_plain_values(self, name: str) -> None:
        module = sys.modules.get(name)
        if type(module) is types.ModuleType:
            values = vars(module).items()
            plain = [n for n, v in values if type(v) in _ATOMS and not str(n).startswith("_")]
            for each in plain if len(plain) <= _MOST_PLAIN_VALUES else ():
                self._add(Place(name, (each,)), None, is_quiet=True)

    def _is_known(self, module: str) -> bool:
        return is_standard(module) or table.knows(module) or module in self._modules.given

    def _add_registered(self) -> None:
        for place, is_own in self._registries.search(self._own, self._tick):
            value = place.get()
            self._holders.add(place.module.partition(".")[0])
            if place in self.pieces or id(value) in self.residents or table.covers(place.dotted):
                continue
            if is_own:
                self._add(place, None, is_assigned=True)
            elif value is not Missing:
                self._add_items(place)

    def _add_items(self, place: Place) -> None:
        if items := self._registries.own_items(place.get()):
            self.pieces[place] = Piece(place.dotted, ["items", *place], items)


def _is_definition(value: Any) -> bool:
    return issubclass(type(value), _DEFINITIONS)


def _is_data(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, (dict, list, set)) and instances.is_refillable(kind)


def _loads_inertly(value: Any) -> bool:
    """No library's code runs as it is loaded, so nothing can connect or start."""
    pending = [value]
    seen: dict[int, Any] = {}
    while pending and len(seen) <= _MOST_PARTS:
        part = pending.pop()
        kind = type(part)
        if kind in _ATOMS or id(part) in seen or _is_definition(part):
            continue
        seen[id(part)] = part
        if kind is tuple or kind is list:
            pending += part
        elif kind is dict:
            pending += (*part, *part.values())
        elif table.library_of(kind).is_plain or kind.__module__ in _INERT_MODULES:
            continue
        elif instances.pickles_itself(kind):
            return False
        elif instances.is_transparent(kind):
            pending += (instances.founding(part), instances.contents(part))
    return not pending
