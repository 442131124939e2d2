"""Which earlier pickle holds an object, so that a later one is written as a reference to it."""

from __future__ import annotations

import enum
import gc
import pickle
import types
from typing import Any

from .libraries import table
from .memos import Memos
from .namespace import Namespace
from .objects import inert
from .objects.recipe import Recipe

#: Values with no identity worth keeping.
ATOMS = frozenset((type(None), bool, int, float, complex, types.CodeType, pickle.PickleBuffer))
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
#: The objects that are searched for a part that comes back changed.
_MOST_SEARCHED = 10_000


class References:
    """The pickler holds on to `holders`, `roots` and `fixed`, so they are never rebound."""

    def __init__(self, namespace: Namespace) -> None:
        self._user_ns = namespace.shell.user_ns
        #: id of an object -> the entry whose pickle holds it, or whose value it is.
        self.holders: dict[int, str] = {}
        self.roots: dict[int, str] = {}
        #: id of an object -> the persistent id that it is always written as.
        self.fixed: dict[int, Any] = {id(v): key for key, v in namespace.singletons().items()}
        #: The values into whose memos later ones refer.
        self.exporters: set[str] = set()
        self._needed: set[str] = set()
        self._memos = Memos()
        #: id of an object -> how it will differ when it is back.
        self._flawed: dict[int, str] = {}

    def write_as(self, value: Any, recipe: Recipe) -> None:
        self.fixed.setdefault(id(value), (recipe,))

    def is_fixed(self, value: Any) -> bool:
        return id(value) in self.fixed

    def holds(self, value: Any) -> bool:
        """It is saved already, so it would take no more room."""
        return id(value) in self.roots or id(value) in self.holders

    def is_needed(self, name: str) -> bool:
        """A later pickle refers to this one."""
        return name in self._needed

    def forget(self) -> None:
        """No later pickle will refer to an earlier one."""
        self.holders.clear()
        self.roots.clear()

    def has_identity(self, value: Any) -> bool:
        kind = type(value)
        is_small = kind in (str, bytes, tuple) and len(value) <= (kind is not tuple)
        return kind not in ATOMS and not is_small and not self._by_name(value)

    def add_parts(self, name: str, parts: dict[int, str], pickler: Any, objects: int) -> None:
        self._memos.keep(name, pickler, objects)
        self.holders.update(parts)

    def add_root(self, name: str, value: Any, flaw: str | None) -> None:
        if inert.is_closed_file(value):
            self.holders.pop(id(value), None)
        elif self.has_identity(value):
            self.roots.setdefault(id(value), name)
            if flaw is not None:
                self._flawed.setdefault(id(value), flaw)

    def refer(self, value: Any) -> tuple[str, int | None] | None:
        """For an object that is held: its holder, and its place in that memo unless a root."""
        key, index = id(value), None
        holder = self.roots.get(key)
        if holder is None:
            if self._by_name(value):
                return None
            holder = self.holders[key]
            if (index := self._memos.index(holder, value)) is None:
                return None
            self.exporters.add(holder)
        self._needed.add(holder)
        return holder, index

    def note_flaw(self, value: Any, reason: str) -> None:
        self._flawed[id(value)] = reason
        self._memos.keep_alive(value)

    def flaw_in(self, value: Any) -> str | None:
        """What refers to this object comes back with the same difference."""
        layer, searched = [value], 0
        while self._flawed and layer and searched < _MOST_SEARCHED:
            if flaw := next(filter(None, map(self._flawed.get, map(id, layer))), None):
                return flaw
            parts = [part for part in layer if not issubclass(type(part), _DEFINITIONS)]
            layer = gc.get_referents(*parts)[:_MOST_SEARCHED]
            searched += max(len(layer), _MOST_SEARCHED // 10)
        return None

    def _by_name(self, value: Any) -> bool:
        """It loads as the same object anyway, so sharing it would only tie variables together."""
        kind: Any = type(value)
        if issubclass(kind, (*_DEFINITIONS, enum.Enum)):
            if kind is types.FunctionType and value.__globals__ is self._user_ns:
                return False
            local = "<" in str(getattr(value, "__qualname__", ""))
            return getattr(value, "__module__", None) != "__main__" and not local
        return table.has_no_identity(kind)
