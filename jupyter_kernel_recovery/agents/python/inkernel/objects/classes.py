"""The user's classes, copied as they stand.

What a metaclass or `__init_subclass__` of the user's did is already in the snapshot, so neither is
run again. A library's own are, on an empty class, since what they did may lie in native code.
"""

from __future__ import annotations

import abc
import contextlib
import enum
import gc
import types
import weakref
from typing import Any, Iterable, Iterator

from ..mentions import is_users
from .recipe import call

#: What a class must have from the start. Nothing else is given to a library's metaclass.
_FOUNDING = ("__module__", "__slots__", "__orig_bases__", "__type_params__")
#: A new class has its own.
_MADE = ("_abc_impl", "__annotate_func__", "__annotations_cache__", "__slotnames__")
_LAYOUT = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHODS = (types.FunctionType, classmethod, staticmethod, property)

#: The classes that were restored here. A later snapshot that has one loads as that very class.
_restored: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def reduce(kind: Any, salt: str) -> Any:
    """`salt` differs between snapshots."""
    own = dict(vars(kind))
    founding = {name: own[name] for name in _FOUNDING if name in own}
    founding["__qualname__"] = kind.__qualname__
    if isinstance(own.get("__dict__"), property):
        founding["__dict__"] = own["__dict__"]
    rest = {
        name: value
        for name, value in own.items()
        if not (name in founding or name in _MADE or type(value).__name__ == "CField")
        and not (type(value) in _LAYOUT and value.__objclass__ is kind)
    }
    if "__annotate_func__" in own:
        with contextlib.suppress(NameError):
            rest["__annotations__"] = kind.__annotations__
    # A class may hold objects of its own, and those need its methods as they load.
    methods = {name: rest.pop(name) for name in list(rest) if type(rest[name]) in _METHODS}
    has_registry = isinstance(kind, abc.ABCMeta) and hasattr(abc, "_get_dump")
    virtual = [each() for each in abc._get_dump(kind)[0]] if has_registry else []  # type: ignore[attr-defined]
    key = next((key for key, other in _restored.items() if other is kind), f"{salt}{id(kind):x}")
    # That of a ctypes structure has no name to import it by.
    meta = (
        call(type, kind.__base__) if type(kind) is type(kind.__base__) is not type else type(kind)
    )
    arguments = (meta, kind.__name__, kind.__bases__, founding, key)
    steps = (call(fill, kind, methods), call(fill, kind, rest))
    return skeleton, arguments, (steps, list(own), list(filter(None, virtual))), None, None, finish


def skeleton(
    meta: Any, name: str, bases: tuple[type, ...], founding: dict[str, Any], key: str
) -> type:
    """Stored."""
    if (kind := _restored.get(key)) is None:
        with _hooks_off("__init_subclass__", _users(bases)), _hooks_off(
            "__setattr__", _users([meta])
        ):
            kind = _restored[key] = _create(meta, name, bases, founding)
    return kind


def fill(kind: type, attributes: dict[str, Any]) -> None:
    """Stored."""
    assign = _library_metaclass(type(kind)).__setattr__
    for name, value in attributes.items():
        assign(kind, name, value)


def finish(kind: Any, state: tuple[Any, list[str], list[type]]) -> None:
    """Stored."""
    _, order, virtual = state
    for subclass in virtual:
        abc.ABCMeta.register(kind, subclass)
    # No value changes, so nothing that Python has cached of the class goes stale.
    for attributes in gc.get_referents(vars(kind)):
        for name in filter(attributes.__contains__, order):
            attributes[name] = attributes.pop(name)


def _create(meta: Any, name: str, bases: tuple[type, ...], founding: dict[str, Any]) -> Any:
    maker = _library_metaclass(meta)
    try:
        body = maker.__prepare__(name, bases)
        body.update(founding)
        kind = maker.__new__(meta, name, bases, body)
        maker.__init__(kind, name, bases, body)
    except Exception:
        # It wants what the class statement gave it, as a keyword or an attribute.
        with _hooks_off("__init_subclass__", _ancestors(bases)):
            plain: Any = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
            kind = plain.__new__(meta, name, bases, founding)
    return kind


def _library_metaclass(meta: type) -> Any:
    """An enum's would make its members anew, from their values alone."""
    return next(
        each
        for each in meta.__mro__
        if issubclass(each, type) and not (is_users(each.__module__) or each is enum.EnumMeta)
    )


@contextlib.contextmanager
def _hooks_off(name: str, kinds: Iterable[type]) -> Iterator[None]:
    """Meanwhile, each class passes the call on to the next."""
    hooks = {kind: vars(kind)[name] for kind in kinds if type(vars(kind).get(name)) in _METHODS}
    try:
        for kind, hook in hooks.items():
            passing = _passing_on(kind, name)
            type.__setattr__(
                kind, name, classmethod(passing) if type(hook) is classmethod else passing
            )
        yield
    finally:
        for kind, hook in hooks.items():
            type.__setattr__(kind, name, hook)


def _passing_on(kind: Any, name: str) -> Any:
    return lambda first, *rest: getattr(super(kind, first), name)(*rest)


def _ancestors(bases: Iterable[type]) -> list[type]:
    return [ancestor for base in bases for ancestor in base.__mro__]


def _users(bases: Iterable[type]) -> list[type]:
    return [each for each in _ancestors(bases) if is_users(each.__module__)]
