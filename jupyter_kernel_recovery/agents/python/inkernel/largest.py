"""Rough sizes of variables, found quickly and without running the user's own methods."""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
import types
from typing import Any, List, Tuple

from .libraries.table import library_of
from .objects import instances
from .protocol import ABOUT_RESULTS, FEW, LARGE, RESULTS

_SAMPLE = 24
_SECONDS = 1.0
_MOST = 10
_DEFINITIONS = (type, types.ModuleType, types.FunctionType)

Sizes = List[Tuple[str, int]]


def largest(variables: dict[str, Any], results: dict[int, Any] | None = None) -> Sizes:
    """Those that are worth naming when memory is short."""
    return [pair for pair in ranked(variables, results or {})[:FEW] if pair[1] >= LARGE]


def ranked(variables: dict[str, Any], results: dict[int, Any]) -> Sizes:
    """The results of cells that no variable holds go together, as `Out`."""
    deadline = time.monotonic() + _SECONDS
    sizes: dict[int, tuple[str, int]] = {}
    for name, value in variables.items():
        if time.monotonic() > deadline:
            break
        if not issubclass(type(value), _DEFINITIONS):
            sizes.setdefault(id(value), (name, size_of(value)))
    unheld = {id(value): value for value in results.values() if id(value) not in sizes}
    kept = sum(size_of(value) for value in unheld.values() if time.monotonic() <= deadline)
    everything = [*sizes.values(), *[(RESULTS, kept)] * (kept >= LARGE)]
    return sorted((pair for pair in everything if pair[1]), key=lambda pair: -pair[1])[:_MOST]


def describe(sizes: Sizes) -> str:
    named = ", ".join(f"`{name}` ({size / 2**20:.0f} MiB)" for name, size in sizes)
    words = f" The largest variables: {named}." if named else ""
    return f"{words} {ABOUT_RESULTS}" if RESULTS in dict(sizes) else words


def size_of(value: Any) -> int:
    with contextlib.suppress(Exception):
        return _size(value, depth=3)
    return 0


def _size(value: Any, depth: int) -> int:
    kind = type(value)
    if (size := library_of(kind).size(value)) is not None:
        return size
    module = str(kind.__module__).partition(".")[0]
    if module == "__main__" and depth and not isinstance(value, type):
        own = instances.native_base(kind).__sizeof__(value)
        return int(own) + _size(instances.attributes(value), depth - 1)
    if module not in ("builtins", "collections"):
        return 0
    own = sys.getsizeof(value)
    if not depth or not (isinstance(value, (list, tuple, set, dict)) or kind.__name__ == "deque"):
        return own
    items = value.values() if isinstance(value, dict) else value
    if isinstance(value, (list, tuple)):
        items = value[:: max(1, len(value) // _SAMPLE)]
    sample = list(itertools.islice(items, _SAMPLE))
    distinct = {id(item): item for item in sample}
    inside = sum(_size(item, depth - 1) for item in distinct.values())
    return own + (inside * len(value) // len(sample) if len(distinct) > 1 else inside)
