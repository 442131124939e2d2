"""Tells, from a class's code, that its objects stand for something outside the process.

A restored copy of such an object is stale, and what it writes as it is closed or collected undoes
newer work. Reading the code finds writes that depend on the object's state. What reading misses is
found by `trials`.
"""

from __future__ import annotations

import functools
import io
import re
import types
from typing import Any, Iterator

#: The ways in which an object is closed, and the arguments of each.
CLOSERS = {"__del__": (), "close": (), "__exit__": (None, None, None)}
_ASYNC_CLOSERS = ("aclose", "__aexit__")
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")

_EFFECT = re.compile(
    r"_*(open|write(lines|_text|_bytes|rows?|_csv|_parquet)?|dump|save\w*|tofile|touch|f?sync"
    r"|to_(csv|parquet|pickle|excel|sql|hdf|feather|netcdf|zarr)|unlink|rmtree|rmdir|truncate"
    r"|commit|rollback|execute(many)?|send(all)?|post|urlopen|kill(pg)?|terminate|system|Popen"
    r"|shutil|subprocess)"
)
#: These count only beside the name `os`, since lists and strings have them too.
_EFFECT_OF_OS = frozenset(("remove", "rename", "replace", "close"))
_FREEING = re.compile("free|destroy|dispose|delete|release", re.IGNORECASE)
_DEPTH = 4


@functools.lru_cache(maxsize=None)
def why_stale(kind: type) -> str | None:
    if closers(kind) and not issubclass(kind, (io.StringIO, io.BytesIO)) and _has(kind, "fileno"):
        return "an open file or connection"
    for closer in (*closers(kind), *_ASYNC_CLOSERS):
        if _has_effect(_names(kind, closer)):
            return writes_when_closed(kind)
    # Its default pickle would hold the address of memory that the new process does not have.
    pickles_itself = any(_has(kind, name) for name in _PICKLING)
    if not pickles_itself and any(map(_FREEING.search, _names(kind, "__del__"))):
        return f"an object that gives up a resource when it is collected ({kind.__name__})"
    return None


def writes_when_closed(kind: type) -> str:
    return f"an object that acts outside the kernel when it is closed ({kind.__name__})"


@functools.lru_cache(maxsize=None)
def closers(kind: type) -> tuple[str, ...]:
    """One that needs arguments, as in trade.close(price), means something else."""

    def closes(name: str) -> bool:
        method = next(_definitions(kind, name), None)
        if not isinstance(method, types.FunctionType):
            return isinstance(method, (types.MethodDescriptorType, types.WrapperDescriptorType))
        needed = method.__code__.co_argcount - len(method.__defaults__ or ())
        return needed <= 1 + len(CLOSERS[name])

    return tuple(filter(closes, CLOSERS))


@functools.lru_cache(maxsize=None)
def may_write_when_loaded(kind: type) -> bool:
    loaders = ["__setstate__", "__reduce__", "__reduce_ex__"]
    if _has(kind, "__reduce__") or _has(kind, "__reduce_ex__"):
        loaders += ["__init__", "__new__"]
    return any(_has_effect(_names(kind, loader)) for loader in loaders)


def _has_effect(names: set[str]) -> bool:
    return any(map(_EFFECT.fullmatch, names)) or ("os" in names and bool(names & _EFFECT_OF_OS))


def _has(kind: type, name: str) -> bool:
    return any(True for _ in _definitions(kind, name))


def _definitions(kind: type, name: str) -> Iterator[Any]:
    return (vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base))


def _names(kind: type, method: str) -> set[str]:
    """The names in a method's code, and in the methods and global functions that it mentions."""
    names: set[str] = set()
    seen: set[types.FunctionType] = set()
    layer = list(_definitions(kind, method))
    for _ in range(_DEPTH):
        functions = {function for value in layer for function in _functions(value)} - seen
        seen |= functions
        layer = []
        for function in functions:
            for name in _mentioned(function.__code__):
                names.add(name)
                layer += [*_definitions(kind, name), function.__globals__.get(name)]
    return names


def _functions(value: Any) -> Iterator[types.FunctionType]:
    if type(value) in (classmethod, staticmethod):
        value = value.__func__
    while type(value) is types.FunctionType:
        yield value
        value = vars(value).get("__wrapped__")


def _mentioned(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _mentioned(constant)
