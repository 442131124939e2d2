"""The places that cells may have changed, though no library's file knows them.

They are the globals of the user's own modules; what the cells' code assigns to, or calls a function
to set; the plain values in modules that cells import; and where a library holds the notebook's own
things. Most turn out to be as in a fresh import.
"""

from __future__ import annotations

import enum
import sys
import types
from typing import Any

from ..libraries import table
from ..mentions import is_standard
from ..objects import instances
from . import setters
from .modules import Modules
from .pieces import Piece
from .places import Missing, Place, find
from .registries import Registries
from .transcript import Facts

_MOST_PLAIN_VALUES, _MOST_PARTS = 200, 20_000
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_INERT_MODULES = ("functools", "itertools", "random", "re")
_UNKNOWN = "what that call set is not known, so it is not put back"
_UNSAFE = "it is part of a library's own workings, and is not safe to put back"


class Changes:
    def __init__(self, facts: Facts, modules: Modules, user_ns: dict[str, Any]) -> None:
        self._facts, self._modules, self._user_ns = facts, modules, user_ns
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
            if (place := self._uncovered(dotted)) and not _is_definition(place.get()):
                self._add_state(place, cell, is_meant=True)
        for name in sorted(self._own):
            self._add_own(Place(name, ()), vars(sys.modules[name]), self._last_use(name))
        for dotted, cell in facts.called.items():
            self._add_call(dotted, cell)
        for place in imported:
            if _is_data(place.get()) and not table.covers(place.dotted):
                self._add(place, None, is_quiet=place.module in self._modules.given)
        for name in facts.modules:
            self._add_plain_values(name)
        if search:
            self._add_registered()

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
        if (known := self.pieces.get(place)) and (is_quiet or not known.is_quiet):
            return
        value, is_users = place.get(), place.module in self._own
        kind = type(value)
        may_fill = is_users or (issubclass(kind, (dict, list, set)) and not is_assigned)
        if not reason and may_fill and not _is_definition(value) and instances.is_refillable(kind):
            self.residents.setdefault(id(value), (place, value, is_users))
        where = ["assigned" if is_assigned else "place", place.module, place.path]
        self.pieces[place] = Piece(place.dotted, where, value, cell, reason, is_quiet=is_quiet)

    def _add_own(self, owner: Place, attributes: Any, cell: int | None) -> None:
        for name, value in list(attributes.items()):
            if type(name) is not str or name.startswith("__") or name == "_abc_impl":
                continue
            place, kind = owner.child(name), type(value)
            if (
                issubclass(kind, type)
                and f"{value.__module__}.{value.__qualname__}" == place.dotted
            ):
                if not issubclass(value, enum.Enum):
                    self._add_own(place, vars(value), cell)
            elif not (owner.path and hasattr(kind, "__get__")) and not self._is_fixture(value):
                self._add(place, cell)

    def _is_fixture(self, value: Any) -> bool:
        """A module has it as soon as it is imported, and it is not that module's state."""
        if _is_definition(value):
            return getattr(value, "__module__", None) != "__main__"
        kind = type(value)
        is_borrowed = callable(value) and kind.__module__ not in self._own
        is_typing = kind.__module__ in ("typing", "__future__", "logging", "re")
        return is_typing or (is_borrowed and _has_home(value))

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
        if function is Missing or issubclass(type(function), type):
            return
        on_container = isinstance(called.parent.get(), (dict, list, set))
        if not (is_setter or on_container) and self._is_known(called.module):
            return
        reach = setters.reach_of(called)
        if is_setter and not (reach.places and reach.is_whole):
            self.pieces[dotted] = Piece(f"{dotted}()", None, cell=cell, reason=_UNKNOWN)
        elif reach.is_whole:
            for place in sorted(reach.places):
                if not table.covers(place.dotted):
                    self._add_state(place, cell, is_meant=is_setter or on_container)

    def _add_state(self, place: Place, cell: int, *, is_meant: bool) -> None:
        """`is_meant`: the cell set out to change it, so a difference is no mere cache."""
        value = place.get()
        if place.module in self._own or _loads_inertly(value):
            self._add(place, cell, is_quiet=not is_meant)
        elif is_meant:
            self._add(place, cell, reason=_UNSAFE)

    def _add_plain_values(self, name: str) -> None:
        module = sys.modules.get(name)
        if type(module) is types.ModuleType and name not in self._own and not self._is_known(name):
            values = vars(module).items()
            plain = [n for n, v in values if type(v) in _ATOMS and not str(n).startswith("_")]
            for each in plain if len(plain) <= _MOST_PLAIN_VALUES else ():
                self._add(Place(name, (each,)), None, is_quiet=True)

    def _is_known(self, module: str) -> bool:
        return is_standard(module) or table.knows(module) or module in self._modules.given

    def _add_registered(self) -> None:
        registries = Registries(self._user_ns)
        for place, is_own in registries.search(but=self._own):
            value = place.get()
            if place in self.pieces or id(value) in self.residents or table.covers(place.dotted):
                continue
            if is_own:
                self._add(place, None, is_assigned=True)
            elif value is not Missing:
                where = ["items", place.module, place.path]
                self.pieces[place] = Piece(place.dotted, where, registries.own_items(value))


def _is_definition(value: Any) -> bool:
    return issubclass(type(value), _DEFINITIONS)


def _has_home(value: Any) -> bool:
    """As `np.add`, or a function under a library's decorator."""
    return isinstance(getattr(value, "__name__", None), str)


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
