"""Mutable objects that a module holds. One is loaded into the module's own, in place.

So the module's functions, and whatever else took hold of that object, see the restored contents.
"""

from __future__ import annotations

import importlib
from typing import Any, Callable, Sequence

from ..objects import instances
from .fingerprints import fingerprint, is_same
from .places import Place


def reduce(place: Place, value: Any, is_users: bool, may_move_in: Callable[[], bool]) -> Any:
    kind = type(value)
    arguments = (kind, instances.native_base(kind), instances.founding(value))
    state = instances.contents(value)
    if not may_move_in():
        return instances.blank, arguments, state, None, None, instances.fill
    return resident, (*place, arguments), state, None, None, instances.fill if is_users else merge


def resident(module: str, path: Sequence[str], arguments: tuple[Any, ...]) -> Any:
    """Stored."""
    importlib.import_module(module)
    own = Place(module, tuple(path)).get()
    return own if type(own) is arguments[0] else instances.blank(*arguments)


def merge(own: Any, state: tuple[Any, Any, dict[Any, Any]]) -> None:
    """Stored. A library may compare its parts by identity, so those that are unchanged stay."""
    items, attributes, slots = state
    if type(items) is tuple:
        keys, values = items
        had = dict(zip(*instances.contents(own)[0]))
        items = (
            keys,
            [had[k] if k in had and is_same(had[k], v) else v for k, v in zip(keys, values)],
        )
    elif items:
        had = {fingerprint(item) or id(item): item for item in instances.contents(own)[0]}
        items = [had.pop(fingerprint(item), item) for item in items] if had else items
    instances.fill(own, (items, attributes, slots))
