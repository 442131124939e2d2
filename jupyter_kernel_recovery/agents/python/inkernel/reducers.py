"""Chooses how the objects of a class are pickled, or why they are not."""

from __future__ import annotations

import copyreg
import sys
import types
from functools import partial
from typing import Any, Callable

from . import rebuild
from .mentions import is_importable, is_users
from .objects import caches, classes, functions, instances, markers, views

#: A snapshot in which any reason has these words is soon taken again.
NOT_READY = "an array that was still being computed"


class CannotSave(Exception):
    """The message is the reason that the user reads. The value that it is about may follow."""


def reducer(
    kind: type,
    namespace: dict[str, Any],
    secret: set[str],
    note_change: Callable[[str], None],
    salt: str,
) -> Callable[[Any], Any] | None:
    """For what no library's file answers for. It may still return NotImplemented."""
    if kind is types.FunctionType:
        return partial(functions.reduce_function, namespace=namespace, secret=secret)
    if kind is types.BuiltinFunctionType:
        return functions.reduce_builtin
    if kind is types.CodeType:
        return functions.reduce_code
    if kind is types.CellType:
        return functions.reduce_cell
    if issubclass(kind, type):
        return partial(_reduce_class, salt)
    if issubclass(kind, types.ModuleType):
        return _reduce_module
    return views.REDUCERS.get(kind) or instances.reducer(kind, note_change) or markers.reducer(kind)


def reduce_cached(value: Any, *, with_results: bool) -> Any:
    if is_importable(value):
        return NotImplemented
    return caches.reduce(value, with_results=with_results)


def _reduce_class(salt: str, kind: type) -> Any:
    if registered := copyreg.dispatch_table.get(type(kind)):
        return registered(kind)
    is_copied = is_users(kind.__module__) and not is_importable(kind)
    return classes.reduce(kind, salt) if is_copied else NotImplemented


def _reduce_module(module: Any) -> Any:
    if id(sys.modules.get(module.__name__)) != id(module):
        return NotImplemented
    prefix = module.__name__ + "."
    public = [name for name in sys.modules.copy() if name.startswith(prefix) and "._" not in name]
    return rebuild.module, (module.__name__, public)
