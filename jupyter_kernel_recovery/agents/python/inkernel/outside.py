"""Tells, from a class's code, that its objects stand for something outside the process.

A restored copy of such an object is stale, and what it writes as it is closed or collected undoes
newer work. Reading the code finds writes that depend on the object's state. What reading misses is
found by `trials`.
"""

from __future__ import annotations

import functools
import gc
import io
import re
import types
from typing import Any

from .mentions import definitions, is_users, names_in

#: The ways in which an object is closed, and the arguments of each.
CLOSERS = {"__del__": (), "close": (), "__exit__": (None, None, None)}
_ASYNC_CLOSERS = ("aclose", "__aexit__")
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")

_EFFECT = re.compile(
    r"_*(open|write(lines|_text|_bytes|rows?|_csv|_parquet)?|dump|save\w*|tofile|touch|f?sync"
    r"|to_(csv|parquet|pickle|excel|sql|hdf|feather|netcdf|zarr)|unlink|rmtree|rmdir|truncate"
    r"|commit|rollback|execute(many)?|send(all)?|post|urlopen|kill(pg)?|terminate|system|Popen"
    r"|shutil|subprocess|os\.(remove|rename|replace|close))"
)
#: A bare `release` is a lock's.
_FREEING = re.compile("free|destroy|dispose|delete|.release|release.", re.IGNORECASE)
#: A library's loader that mentions one of these may write through it, or connect.
_MAY_WRITE = re.compile(r"atexit|_*(re|create_)?connect(ion)?|[A-Z]\w*(Handler|Writer|File)")


@functools.lru_cache(maxsize=None)
def why_stale(kind: type) -> str | None:
    if closers(kind) and not issubclass(kind, (io.StringIO, io.BytesIO)) and _has(kind, "fileno"):
        return "an open file or connection"
    for closer in (*closers(kind), *_ASYNC_CLOSERS):
        if _has_effect(names_in(kind, closer)):
            return writes_when_closed(kind)
    # Its default pickle would hold the address of memory that the new process does not have.
    pickles_itself = any(_has(kind, name) for name in _PICKLING)
    if not pickles_itself and any(map(_FREEING.search, names_in(kind, "__del__"))):
        return f"an object that gives up a resource when it is collected ({kind.__name__})"
    return None


def closes_through_a_part(value: Any) -> bool:
    """It has an effect by way of an object that it holds, as in `self.disk.put(self.data)`."""
    kind: type = type(value)
    parts = [value]
    if not is_users(kind.__module__):
        return False
    for _ in range(2):
        mine = (part for part in parts if is_users(type(part).__module__))
        parts = parts + [held for part in mine for held in gc.get_referents(part, *_dict_of(part))]
    helpers = {type(part) for part in parts}
    return any(_has_effect(names_in(kind, closer, helpers)) for closer in closers(kind))


def _dict_of(value: Any) -> list[dict[str, Any]]:
    return [held for held in gc.get_referents(value) if type(held) is dict]


def writes_when_closed(kind: type) -> str:
    return f"an object that acts outside the kernel when it is closed ({kind.__name__})"


@functools.lru_cache(maxsize=None)
def closers(kind: type) -> tuple[str, ...]:
    """One that needs arguments, as in trade.close(price), means something else."""

    def closes(name: str) -> bool:
        method = next(definitions(kind, name), None)
        if not isinstance(method, types.FunctionType):
            return isinstance(method, (types.MethodDescriptorType, types.WrapperDescriptorType))
        needed = method.__code__.co_argcount - len(method.__defaults__ or ())
        return needed <= 1 + len(CLOSERS[name])

    return tuple(filter(closes, CLOSERS))


@functools.lru_cache(maxsize=None)
def may_write_when_loaded(kind: type) -> bool:
    """To load a library's large objects a second time is costly, so their code must suggest it."""
    loaders = [name for name in ("__setstate__", "__reduce__", "__reduce_ex__") if _has(kind, name)]
    methods = (method for loader in loaders for method in definitions(kind, loader))
    if any(
        type(method) is types.FunctionType and is_users(method.__module__) for method in methods
    ):
        return True
    if _has(kind, "__reduce__") or _has(kind, "__reduce_ex__"):
        loaders += ["__init__", "__new__"]
    names = {name for loader in loaders for name in names_in(kind, loader)}
    return _has_effect(names) or any(map(_MAY_WRITE.fullmatch, names))


def _has_effect(names: set[str]) -> bool:
    return any(map(_EFFECT.fullmatch, names))


def _has(kind: type, name: str) -> bool:
    return any(True for _ in definitions(kind, name))
