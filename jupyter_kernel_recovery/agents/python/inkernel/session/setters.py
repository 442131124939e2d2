"""Reads a library function that a cell calls, for the places in which it can leave state."""

from __future__ import annotations

import dis
import sys
import types
from dataclasses import dataclass, field
from typing import Any

from ..mentions import is_standard
from ..objects import instances
from .places import Missing, Place, attribute

_DEPTH, _MOST_FUNCTIONS = 3, 40
_OUTSIDE = frozenset(("atexit", "ctypes", "signal", "socket", "subprocess", "threading"))
_CONTAINERS = (dict, list, set)


@dataclass
class Reach:
    places: set[Place] = field(default_factory=set)
    #: It does nothing else, so to put those places back is to repeat all that it did.
    is_whole: bool = True


def reach_of(called: Place) -> Reach:
    reach, owner = Reach(), called.parent
    is_method = bool(owner.path) and type(owner.get()) is not types.FunctionType
    function = called.get()
    if is_method and issubclass(type(owner.get()), _CONTAINERS):
        return Reach({owner})
    if type(getattr(function, "__self__", None)) not in (type(None), types.ModuleType):
        owner, is_method = _home_of(function.__self__, called) or owner, True
    layer = [(function, owner if is_method and owner.path else None)]
    package = called.module.partition(".")[0]
    seen: set[types.FunctionType] = set()
    if not _python(function):
        return Reach(is_whole=False)
    for _ in range(_DEPTH):
        pending, layer = layer, []
        for value, receiver in pending:
            for each in _python(value):
                home = str(each.__globals__.get("__name__"))
                if each not in seen and len(seen) < _MOST_FUNCTIONS:
                    seen.add(each)
                    if home.partition(".")[0] == package and home in sys.modules:
                        layer += _read(each.__code__, Place(home, ()), receiver, reach)
    return reach


def _read(
    code: types.CodeType, module: Place, receiver: Place | None, reach: Reach
) -> list[tuple[Any, Place | None]]:
    """Adds to `reach`, and returns what the code may call, with the object that it calls it on."""
    callees: list[tuple[Any, Place | None]] = []
    first, place = code.co_varnames[: bool(code.co_argcount)], None
    for step in dis.get_instructions(code):
        name, kind = step.argval, step.opname
        if kind in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            reach.places.add(module.child(name))
        elif kind in ("STORE_ATTR", "DELETE_ATTR") and place:
            reach.places.add(place.child(name))
        if kind == "LOAD_GLOBAL":
            place = module.child(name)
        elif kind in ("LOAD_ATTR", "LOAD_METHOD") and place:
            place = place.child(name) if _is_inert(place.get(), name) else None
        elif kind.startswith(("LOAD_FAST", "LOAD_DEREF")):
            # From 3.13, one instruction may load two.
            place = receiver if (name[-1:] if type(name) is tuple else (name,)) == first else None
            continue
        else:
            place = None
        if place and (value := place.get()) is not Missing:
            callees += _follow(place, value, reach)
    for inner in code.co_consts:
        if type(inner) is types.CodeType:
            callees += _read(inner, module, None, reach)
    return callees


def _follow(place: Place, value: Any, reach: Reach) -> list[tuple[Any, Place | None]]:
    kind = type(value)
    if issubclass(kind, _CONTAINERS) or kind.__module__ in ("collections", "itertools", "random"):
        reach.places.add(place)
    elif kind is types.ModuleType:
        reach.is_whole &= value.__name__ not in _OUTSIDE
    elif _python(value):
        return [(value, place.parent if len(place.path) > 1 else None)]
    elif callable(value) and not issubclass(kind, type):
        home = getattr(value, "__module__", None) or kind.__module__
        is_method = kind is types.BuiltinFunctionType and home == "builtins"
        reach.is_whole &= is_method or (is_standard(home) and home not in _OUTSIDE)
    return []


def _is_inert(owner: Any, name: str) -> bool:
    """To read this attribute runs no code."""
    if issubclass(type(owner), (type, types.ModuleType)) or name in (_own(owner) or ()):
        return True
    return type(attribute(type(owner), name)) in (types.FunctionType, classmethod)


def _own(value: Any) -> Any:
    return instances.attributes(value) if value is not Missing else None


def _home_of(receiver: Any, called: Place) -> Place | None:
    """Of the object that a module's function is really a method of."""
    for module in (called.module, type(receiver).__module__):
        for name, value in getattr(sys.modules.get(module), "__dict__", {}).items():
            if value is receiver:
                return Place(module, (name,))
    return None


def _python(value: Any) -> list[types.FunctionType]:
    """The function, and those that it wraps."""
    if type(value) in (types.MethodType, classmethod, staticmethod):
        value = value.__func__
    found: list[types.FunctionType] = []
    while type(value) is types.FunctionType and value not in found:
        found.append(value)
        value = vars(value).get("__wrapped__")
    return found
