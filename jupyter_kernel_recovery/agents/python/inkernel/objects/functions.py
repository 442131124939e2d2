"""Functions, with their code, their source and the live globals that they had."""

from __future__ import annotations

import functools
import importlib
import linecache
import marshal
import sys
import types
from typing import Any, cast

from .. import rebuild
from ..mentions import is_importable
from .recipe import call

_ATTRIBUTES = (
    "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__",
    "__annotations__", "__dict__",
)  # fmt: skip
_DISPATCHING = ("register", "dispatch", "registry", "_clear_cache")
_DISPATCHER = cast(Any, functools.singledispatch(len)).__code__


def reduce_function(value: Any, namespace: dict[str, Any], secret: set[str]) -> Any:
    its_globals: Any = value.__globals__
    if its_globals is not namespace:
        if is_importable(value):
            return NotImplemented
        if is_dispatcher(value):
            own = {name: held for name, held in vars(value).items() if name not in _DISPATCHING}
            rules = (own, dict(value.registry))
            return functools.singledispatch, (value.__wrapped__,), rules, None, None, fill_rules
        # As the wrapper that a module's decorator made.
        module = its_globals.get("__name__")
        if getattr(sys.modules.get(module), "__dict__", None) is not its_globals:
            return NotImplemented
        its_globals = call(globals_of, module)
    attributes = {name: getattr(value, name) for name in _ATTRIBUTES}
    if parameters := getattr(value, "__type_params__", None):
        attributes["__type_params__"] = parameters
    source = linecache.cache.get(value.__code__.co_filename, ())
    lines = source[2] if len(source) == 4 and source[1] is None else None
    # The source is that of its whole cell, which may spell out a secret's value.
    if lines and any(name in line for name in secret for line in lines):
        lines = None
    arguments = (value.__code__, its_globals, value.__closure__)
    return rebuild.function, arguments, (attributes, lines), None, None, rebuild.fill_function


def reduce_builtin(value: Any) -> Any:
    """As the `print` that a cell kept before it put its own in that place."""
    is_displaced = (
        type(value.__self__) is types.ModuleType and value.__module__ and not is_importable(value)
    )
    return (builtin, (value.__module__, value.__name__)) if is_displaced else NotImplemented


def builtin(module: str, name: str) -> Any:
    """Stored. It is loaded before the patch is put back."""
    found = getattr(importlib.import_module(module), name)
    if type(found) is not types.BuiltinFunctionType:
        raise LookupError(f"{module}.{name} has been replaced")
    return found


def reduce_code(value: types.CodeType) -> Any:
    """cloudpickle would give all code one file name, and so one source."""
    return marshal.loads, (marshal.dumps(value),)


def reduce_cell(value: Any) -> Any:
    """The cell itself is pickled, so that closures which shared it still do."""
    try:
        contents: tuple[Any, ...] = (value.cell_contents,)
    except ValueError:
        contents = ()
    return rebuild.cell, (), contents, None, None, rebuild.fill_cell


def is_dispatcher(function: types.FunctionType) -> bool:
    return function.__code__ is _DISPATCHER


def globals_of(module: str) -> dict[str, Any]:
    """Stored."""
    return vars(importlib.import_module(module))


def fill_rules(dispatcher: Any, rules: tuple[dict[str, Any], dict[type, Any]]) -> None:
    """Stored."""
    vars(dispatcher).update(rules[0])
    for kind, function in rules[1].items():
        dispatcher.register(kind, function)
