"""The list of names that the user keeps out of snapshots."""

from __future__ import annotations

from typing import Any

OPT_OUT = "__no_snapshot__"


def listed_in(namespace: dict[str, Any]) -> set[str]:
    names = namespace.get(OPT_OUT, ())
    if isinstance(names, str):
        return set(names.replace(",", " ").split())
    if isinstance(names, (list, tuple, set, frozenset)) and all(type(n) is str for n in names):
        return set(names)
    # Guessing could put on disk the very secret that the user meant to keep off it.
    raise ValueError(f"{OPT_OUT} must be a list of variable names, in quotes")
