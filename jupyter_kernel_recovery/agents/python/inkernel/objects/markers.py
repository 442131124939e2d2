"""Objects that mean something only by being themselves: sentinels, and the names of types."""

from __future__ import annotations

import importlib
import sys
import types
from functools import partial
from typing import Any, Callable

from . import instances

_TYPE_NAMES = ("NewType", "ParamSpec", "TypeVarTuple", "TypeAliasType")


def reducer(kind: type) -> Callable[[Any], Any] | None:
    if kind.__module__ in ("typing", "typing_extensions") and kind.__name__ in _TYPE_NAMES:
        return _reduce_type_name
    if instances.native_base(kind) is not object or instances.pickles_itself(kind):
        return None
    modules = (
        sys.modules.copy()
        if kind is object
        else {kind.__module__: sys.modules.get(kind.__module__)}
    )
    homes = {
        id(value): (module_name, name)
        for module_name, module in modules.items()
        if type(module) is types.ModuleType and module_name not in ("__main__", "__mp_main__")
        for name, value in vars(module).items()
        if type(value) is kind and not any(instances.contents(value))
    }
    return partial(_reduce_sentinel, homes) if homes else None


def sentinel(module: str, name: str, kind: type) -> Any:
    """Stored. The module may have come by it after its import."""
    found = vars(importlib.import_module(module)).get(name)
    return found if type(found) is kind else object.__new__(kind)


def _reduce_sentinel(homes: dict[int, tuple[str, str]], value: Any) -> Any:
    home = homes.get(id(value))
    return (sentinel, (*home, type(value))) if home else NotImplemented


def _reduce_type_name(value: Any) -> Any:
    """A plain pickle would look for it in the notebook, before it is back."""
    kind = type(value)
    if value.__module__ != "__main__":
        return NotImplemented
    if instances.is_transparent(kind):
        return (
            instances.blank,
            (kind, object, ()),
            instances.contents(value),
            None,
            None,
            instances.fill,
        )
    return kind, (value.__name__, *([value.__value__] if hasattr(kind, "__value__") else []))
