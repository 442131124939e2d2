"""A digest of a value that is the same in another process if the value is.

It runs in the new kernel too, where there is no sandbox. So it runs no code of the user's, and of
a library's only the native kind that pickles.
"""

from __future__ import annotations

import enum
import hashlib
import io
import itertools
import logging
import pickle
import types
from typing import Any, Iterable

from ..libraries.table import library_of
from ..objects import instances

_MOST_OBJECTS, _MOST_BYTES = 50_000, 2**23
_ENDS = 20
_ATOMS = (type(None), bool, float, complex, range, type(...))
_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType)
_OF_THE_KERNEL = ("ipykernel.", "asyncio.", "_asyncio", "threading")
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.CodeType: ("co_code", "co_consts", "co_names"),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}


class _Unknown(Exception):
    pass


def fingerprint(value: Any) -> str | None:
    """None if it is too large or too odd to tell, and so has to count as different."""
    digest, pending, seen, left = hashlib.sha256(), [value], {}, _MOST_OBJECTS
    try:
        while pending:
            value = pending.pop()
            if (left := left - 1) < 0:
                raise _Unknown
            text, parts = ("again", ()) if id(value) in seen else _look_at(value)
            digest.update(text.encode(errors="replace") if isinstance(text, str) else text)
            digest.update(b"\0")
            if parts and type(value) not in (tuple, frozenset):
                seen[id(value)] = value
            pending += parts
    except Exception:
        return None
    return digest.hexdigest()[:24]


def outline(value: Any) -> Any:
    """For what is too large to compare whole: its length and its two ends."""
    kind = type(value)
    if issubclass(kind, (dict, list)):
        base: Any = dict if issubclass(kind, dict) else list
        items = base.items(value) if base is dict else list.__getitem__(value, slice(None))
        ends = [list(itertools.islice(walk, _ENDS)) for walk in (iter(items), reversed(items))]
        return len(items), fingerprint(ends)
    return set.__len__(value) if issubclass(kind, set) else library_of(kind).size(value)


def is_same(one: Any, other: Any) -> bool:
    return one is other or (fingerprint(one) or 0) == fingerprint(other)


def _look_at(value: Any) -> tuple[Any, Iterable[Any]]:
    kind = type(value)
    if kind in _ATOMS:
        return repr(value), ()
    if kind is int:
        return hex(value), ()
    if kind in (str, bytes, bytearray, pickle.PickleBuffer):
        data = value.raw() if kind is pickle.PickleBuffer else value
        return _small(data, _MOST_BYTES), ()
    if kind is list or kind is tuple:
        return f"{kind.__name__} {len(value)}", _small(value)
    if kind is dict or kind is types.MappingProxyType:
        return f"dict {len(value)}", [*_small(value), *value.values()]
    if kind is set or kind is frozenset:
        return str(sorted(map(_known, _small(value)))), ()
    if kind is types.FunctionType:
        # A wrapper may have taken the name of what it wraps.
        return f"function {_name(value)}", (value.__code__,)
    if issubclass(kind, _NAMED):
        return _name(value), ()
    if kind in _WRAPPERS:
        return _name(kind), [getattr(value, name) for name in _WRAPPERS[kind]]
    if issubclass(kind, (logging.Logger, enum.Enum)):
        return _name(kind), (value.name,)
    is_opaque = issubclass(kind, io.IOBase) or str(kind.__module__).startswith(_OF_THE_KERNEL)
    return _name(kind), () if is_opaque else _parts(value)


def _parts(value: Any) -> Iterable[Any]:
    kind: Any = type(value)
    library, size = library_of(kind), None
    try:
        if (size := library.size(value)) and size > _MOST_BYTES:
            raise _Unknown
        if instances.is_transparent(kind):
            return (instances.founding(value), instances.contents(value))
        hooks = (kind.__reduce_ex__, kind.__reduce__, getattr(kind, "__getstate__", None))
        is_native = types.FunctionType not in map(type, hooks)
        if is_native or library.is_plain or kind.__module__ == "random":
            return tuple(value.__reduce_ex__(5))
    except _Unknown:
        raise
    except Exception:
        pass
    if size:
        raise _Unknown
    return (instances.attributes(value),)


def _name(value: Any) -> str:
    if issubclass(type(value), types.ModuleType):
        return str(value.__name__)
    return f"{getattr(value, '__module__', '')}.{value.__qualname__}"


def _small(value: Any, most: int = _MOST_OBJECTS) -> Any:
    if len(value) > most:
        raise _Unknown
    return value


def _known(value: Any) -> str:
    if found := fingerprint(value):
        return found
    raise _Unknown
