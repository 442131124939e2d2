"""Handles that stand for nothing any more, and so can simply be made again."""

from __future__ import annotations

import io
import os
import threading
import types
from typing import Any

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
KINDS = frozenset((*_LOCKS, *_FILES, types.GeneratorType))


def reduce(value: Any, *, is_variable: bool) -> Any:
    """None if it does stand for something."""
    kind = type(value)
    if kind in _LOCKS:
        # An object's own lock guards that object. A variable's is for threads, which are gone.
        is_free = not is_variable and repr(value).startswith("<unlocked")
        return (lock, (kind is not type(threading.Lock()),)) if is_free else None
    if kind is types.GeneratorType:
        return None if value.gi_frame else (exhausted, (value.__name__, value.__qualname__))
    if is_variable and is_closed_file(value):
        mode = getattr(value, "mode", "r")
        text = {"encoding": value.encoding} if kind is io.TextIOWrapper else {}
        options = {"buffering": 0} if kind is io.FileIO else text
        return closed_file, (getattr(value, "name", ""), mode, options)
    return None


def is_closed_file(value: Any) -> bool:
    try:
        return issubclass(type(value), io.IOBase) and bool(value.closed)
    except Exception:
        return False


def lock(is_reentrant: bool) -> Any:
    """Stored."""
    return threading.RLock() if is_reentrant else threading.Lock()


def exhausted(name: str, qualname: str) -> Any:
    """Stored."""
    generator: Any = (each for each in range(0))
    generator.close()
    generator.__name__, generator.__qualname__ = name, qualname
    return generator


def closed_file(name: Any, mode: str, options: dict[str, Any]) -> Any:
    """Stored. It is what `with open(…) as f` leaves behind."""
    with open(os.open(os.devnull, os.O_RDWR), mode, **options) as file:
        buffer: Any = getattr(file, "buffer", file)
        getattr(buffer, "raw", buffer).name = name
    return file
