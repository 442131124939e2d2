"""How to pickle code, which a plain pickle would get wrong."""

from __future__ import annotations

import functools
import linecache
import sys
import types
from typing import Any

from . import rebuild


class CannotSave(Exception):
    """The message is the reason that the user reads."""


_CACHED = type(functools.lru_cache(maxsize=1)(len))
_FUNCTION_ATTRIBUTES = (
    "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__",
    "__annotations__", "__dict__",
)  # fmt: skip


def reduce_code(value: Any, namespace: dict[str, Any], secret: set[str]) -> Any:
    """Modules, closures and the user's functions, which must see the live globals again."""
    kind = type(value)
    if kind is types.FunctionType and value.__globals__ is namespace:
        attributes = {name: getattr(value, name) for name in _FUNCTION_ATTRIBUTES}
        source = linecache.cache.get(value.__code__.co_filename, ())
        lines = source[2] if len(source) == 4 else None
        # The source is that of its whole cell, which may spell out a secret's value.
        if lines and any(name in line for name in secret for line in lines):
            lines = None
        state = (attributes, lines)
        arguments = (value.__code__, namespace, value.__closure__)
        return rebuild.function, arguments, state, None, None, rebuild.fill_function
    if kind is types.CellType:
        # The cell itself is pickled, so that closures which shared it still do.
        try:
            contents: tuple[Any, ...] = (value.cell_contents,)
        except ValueError:
            contents = ()
        return rebuild.cell, (), contents, None, None, rebuild.fill_cell
    if kind is _CACHED and value.__module__ == "__main__":
        parameters = getattr(value, "cache_parameters", None)
        size = {"maxsize": value.cache_info().maxsize}
        return rebuild.cached, (value.__wrapped__, parameters() if parameters else size)
    if issubclass(kind, types.ModuleType) and id(sys.modules.get(value.__name__)) == id(value):
        prefix = value.__name__ + "."
        public = [
            name for name in sys.modules.copy() if name.startswith(prefix) and "._" not in name
        ]
        return rebuild.module, (value.__name__, public)
    return NotImplemented
