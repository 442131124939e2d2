"""Finds the variables that cannot join a kernel which keeps its own value of some name.

A pickle tells which objects of earlier variables it holds, but not where in them those lie. So a
variable counts as a whole, and more may be named than had to be.
"""

from __future__ import annotations

import enum
import types
from typing import Any

from .libraries.table import LIBRARIES, has_no_identity, library_of

_DEFINITIONS = (type, types.FunctionType)


class Merge:
    def __init__(self, present: dict[str, Any]) -> None:
        """`present`: the variables that the kernel has."""
        self._present = present
        self._own = set(map(id, present.values()))
        self.own_classes = self._own | {id(type(value)) for value in present.values()}
        #: For each variable, the objects that it holds of earlier ones, with the holder of each.
        self._shared: dict[str, dict[int, tuple[str, Any]]] = {}

    def has(self, name: str) -> bool:
        return name in self._present

    def agrees(self, name: str, value: Any) -> bool:
        """The kernel's value is the one that was loaded, or cannot be told from it."""
        own = self._present[name]
        alike = type(own) is type(value) and type(value) in (int, str, bytes)
        return own is value or (alike and own == value)

    def note(self, name: str, holder: str, value: Any) -> None:
        if self._present:
            self._shared.setdefault(name, {})[id(value)] = holder, value

    def mixed(
        self, kept: list[str], loaded: dict[str, Any], memos: dict[str, dict[int, Any]]
    ) -> dict[str, str]:
        """For each variable that is tied to the snapshot's value of a kept name, that name."""
        if not self._shared:
            return {}
        owners = {id(loaded[name]): name for name in reversed(loaded)}
        parts = [
            part
            for memo in memos.values()
            for library in LIBRARIES
            for part in library.fixed_parts(memo.values())
        ]
        harmless = self._own | set(map(id, parts))
        ties = {name: self._ties(name, owners, harmless) for name in loaded}
        found = {name: name for name in kept}
        # A variable refers only to earlier ones, so one pass in each direction finds them all.
        for name in reversed(loaded):
            for holder, value in ties[name] if name in found else ():
                # That an old value was of some class is no reason to withhold the class.
                if value is loaded[name] or not issubclass(type(value), _DEFINITIONS):
                    found.setdefault(holder, found[name])
        for name in loaded:
            for holder, value in ties[name]:
                if holder in found:
                    found.setdefault(name, found[holder])
                elif self.has(holder) and not issubclass(type(value), _DEFINITIONS):
                    # The kernel's own class was left as it is, so it lacks this attribute.
                    found.setdefault(name, holder)
        return {name: cause for name, cause in found.items() if not self.has(name)}

    def _ties(self, name: str, owners: dict[int, str], harmless: set[int]) -> list[tuple[str, Any]]:
        ties = []
        for holder, value in self._shared.get(name, {}).values():
            if issubclass(type(value), enum.Enum):
                # A member belongs to its class, whichever variable happened to hold it first.
                holder, value = owners.get(id(type(value)), holder), type(value)
            if id(value) not in harmless and not is_immutable(value):
                ties.append((holder, value))
        return ties


def is_immutable(value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        kind: type = type(value)
        if kind not in (tuple, frozenset):
            if not (has_no_identity(kind) or library_of(kind).is_immutable(value)):
                return False
        elif id(value) not in seen:
            seen.add(id(value))
            pending.extend(value)
    return True
