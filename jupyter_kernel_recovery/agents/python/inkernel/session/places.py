"""A place that a new kernel can find again: a module, and attributes that lead on from it."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any, NamedTuple, Sequence


class Missing:
    """The value of a place that has none. Stored."""


class Place(NamedTuple):
    module: str
    path: tuple[str, ...]

    @property
    def dotted(self) -> str:
        return ".".join((self.module, *self.path))

    @property
    def parent(self) -> Place:
        return Place(self.module, self.path[:-1])

    def child(self, name: str) -> Place:
        return Place(self.module, (*self.path, name))

    def get(self) -> Any:
        """It imports nothing."""
        value = sys.modules.get(self.module, Missing)
        for name in self.path:
            value = attribute(value, name)
        return value

    def set(self, value: Any) -> None:
        if value is Missing:
            delattr(self.parent.get(), self.path[-1])
        elif self.get() is not value:
            setattr(self.parent.get(), self.path[-1], value)


def find(dotted: str) -> Place | None:
    """From the last module on the way. What it ends in may be `Missing`."""
    top, *names = dotted.split(".")
    place = Place(top, ())
    for name in names:
        owner = place.get()
        if owner is Missing:
            return None
        module = owner.__name__ if issubclass(type(owner), types.ModuleType) else ""
        if module and sys.modules.get(module) is owner:
            place = Place(module, ())
        place = place.child(name)
        # A package may give a submodule's name to a function, or to nothing.
        if name is not names[-1] and place.dotted in sys.modules and not callable(place.get()):
            place = Place(place.dotted, ())
    return place if top in sys.modules and top != "__main__" else None


def attribute(owner: Any, name: str) -> Any:
    """A class's as its body has it. A module is not asked, since it might import something."""
    if owner is Missing:
        return Missing
    if type(owner) is types.ModuleType:
        return vars(owner).get(name, Missing)
    if type(owner) is tuple and name.isdigit():
        return owner[int(name)] if int(name) < len(owner) else Missing
    if issubclass(type(owner), type):
        return next((vars(each)[name] for each in owner.__mro__ if name in vars(each)), Missing)
    try:
        return getattr(owner, name)
    except Exception:
        return Missing


def imported(module: str, path: Sequence[str], kind: str) -> Any:
    """Stored. `kind` is the name of the class that the value had."""
    value = importlib.import_module(module)
    for name in path:
        value = getattr(value, name)
    if type(value).__name__ != kind and not callable(value):
        raise ImportError(f"{Place(module, tuple(path)).dotted} is no longer a {kind}")
    return value
