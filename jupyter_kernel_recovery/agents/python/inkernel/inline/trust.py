"""Whose pickling code may run in the kernel itself, where no sandbox holds it."""

from __future__ import annotations

import copyreg
import types
from typing import Any, Callable, Iterator, cast

from .. import outside
from ..libraries import table
from ..mentions import is_standard
from ..objects import instances

_SAVING = ("__reduce_ex__", "__reduce__", "__getstate__")
_FOUNDING = ("__getnewargs_ex__", "__getnewargs__")
#: They pickle as their names.
_FUNCTIONS = ("cython_function_or_method", "fused_cython_function")
_OURS = __name__.partition(".")[0]


def is_unknown(module: object) -> bool:
    name = str(module)
    return not (name.startswith(_OURS) or is_standard(name) or table.pickles_safely(name))


def refusal(kind: type, sample: Any) -> str | None:
    if outside.closers(kind) and outside.closes_through_a_part(sample):
        return outside.writes_when_closed(kind)
    if any(map(is_unknown, _authors(kind))):
        return f"an object with pickling code that is not known to be safe ({kind.__name__})"
    # A restored copy runs it unasked, and only a fork can try out what it does.
    if any(map(is_unknown, _authors_of(kind, ("__del__",)))):
        return f"an object with a __del__ that is not known to be safe ({kind.__name__})"
    return None


def reducer(kind: type) -> Callable[[Any], Any] | None:
    """For a class with methods that Python's default would call, as `items` or `__getattr__`."""
    unknown = [each for each in kind.__mro__ if is_unknown(each.__module__)]
    return instances.beneath(kind, unknown) if unknown and not issubclass(kind, type) else None


def _authors(kind: type) -> Iterator[object]:
    """The modules of the code that saves its objects, and of a loader that a fork would try."""
    if registered := copyreg.dispatch_table.get(kind):
        yield _author(registered, kind)
    if issubclass(kind, type) or kind.__name__ in _FUNCTIONS:
        return
    hooks: tuple[str, ...] = _SAVING
    if instances.pickles_itself(kind) or not instances.is_transparent(kind):
        hooks += _FOUNDING + ("__setstate__",) * outside.may_write_when_loaded(cast(Any, kind))
    yield from _authors_of(kind, hooks)


def _authors_of(kind: type, hooks: tuple[str, ...]) -> Iterator[object]:
    for base in kind.__mro__:
        yield from (_author(vars(base)[name], base) for name in hooks if vars(base).get(name))


def _author(hook: Any, holder: type) -> object:
    """A decorator such as `dataclass` may have put its own code into the user's class."""
    if type(hook) is types.FunctionType:
        return hook.__globals__.get("__name__")
    return getattr(hook, "__objclass__", holder).__module__
