"""Rough sizes of variables, found quickly and without running the user's own methods."""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
from typing import Any

from .libraries.table import library_of
from .objects import instances

_SAMPLE = 24
_SECONDS = 1.0


def largest(variables: dict[str, Any], most: int = 5) -> list[tuple[str, int]]:
    deadline = time.monotonic() + _SECONDS
    sizes: dict[int, tuple[str, int]] = {}
    for name, value in variables.items():
        if time.monotonic() > deadline:
            break
        sizes.setdefault(id(value), (name, size_of(value)))
    ranked = sorted(sizes.values(), key=lambda pair: -pair[1])
    return [pair for pair in ranked[:most] if pair[1] >= 2**20]


def describe(sizes: list[tuple[str, int]]) -> str:
    named = ", ".join(f"`{name}` ({size / 2**20:.0f} MiB)" for name, size in sizes)
    return f" The largest variables: {named}." if named else ""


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
