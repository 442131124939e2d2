"""Numba. Its own pickle would tie a function to a copy of the notebook's globals."""

from __future__ import annotations

import sys
from typing import Any

from .compiled import note_frozen_globals
from .contract import Library, Reducer, Save


def dispatcher(kind: Any, states: dict[str, Any]) -> Any:
    """Stored."""
    return kind._rebuild(**states)


class Numba(Library):
    modules = ("numba",)

    def reducer(self, save: Save) -> Reducer | None:
        kind = getattr(sys.modules.get("numba.core.dispatcher"), "Dispatcher", None)
        return _Dispatchers(kind, save) if kind else None


class _Dispatchers(Reducer):
    def __init__(self, kind: type, save: Save) -> None:
        self.types, self._save = (kind,), save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if value.py_func.__module__ != "__main__":
            return NotImplemented, False
        if value.overloads:
            note_frozen_globals(self._save, value, value.py_func)
        states = value._reduce_states()
        # With signatures it is compiled as it loads, before its globals may be back.
        return (NotImplemented if states["sigs"] else (dispatcher, (type(value), states))), False
