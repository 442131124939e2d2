"""Polars."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any

from ..objects.recipe import call
from ..reducers import CannotSave
from . import pieces
from .contract import Library, Reducer, Save
from .setting import Setting

_COPIED = "its Python function keeps the values that the notebook's globals had at the snapshot"
#: A query over frames in memory is pickled with a copy of them.
_MOST_IN_A_QUERY = 2**26


def column(buffers: list[Any], flags: dict[str, bool]) -> Any:
    """Stored."""
    whole = importlib.import_module("polars").concat(pieces.loaded(buffers), rechunk=True)
    is_descending = bool(flags.get("SORTED_DESC"))
    is_sorted = is_descending or flags.get("SORTED_ASC")
    return whole.set_sorted(descending=is_descending) if is_sorted else whole


def _write_config(polars: Any, config: str) -> None:
    polars.Config.load(config)


def _has_string_cache(polars: Any) -> bool | None:
    """From 1.32 there is no such cache, and to ask for it may warn."""
    version = tuple(map(int, re.findall(r"\d+", polars.__version__)[:2]))
    return (version < (1, 32) and polars.using_string_cache()) or None


class Polars(Library):
    modules = ("polars",)
    harmless = ("polars.api.register_*",)
    settings = (
        Setting(
            "Polars' config",
            "polars",
            lambda polars: polars.Config.save(),
            _write_config,
            ("polars.Config", "polars.Config.*", "polars.config.*"),
        ),
        Setting(
            "Polars' string cache",
            "polars",
            _has_string_cache,
            lambda polars, _: polars.enable_string_cache(),
            ("polars.*able_string_cache",),
        ),
    )

    def size(self, value: Any) -> int | None:
        return int(value.estimated_size()) if hasattr(type(value), "estimated_size") else None

    def reducer(self, save: Save) -> Reducer | None:
        polars: Any = sys.modules.get("polars")
        return _Plans((polars.LazyFrame, polars.Expr), save) if hasattr(polars, "Expr") else None

    def inline_reducer(self, save: Save) -> Reducer:
        return _Frames(sys.modules["polars"], save)


class _Frames(Reducer):
    """Polars pickles a frame as one string of bytes."""

    def __init__(self, polars: Any, save: Save) -> None:
        self.types, self._polars, self._save = (polars.DataFrame, polars.Series), polars, save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if value.estimated_size() <= pieces.LARGE:
            return NotImplemented, False
        if type(value) not in self.types:
            raise CannotSave(pieces.TOO_LARGE, value)
        if type(value) is self._polars.Series:
            # A clone shares the memory, and leaves the user free to change the original.
            return self._column(value.clone()).reduction(), False
        return (type(value), (list(map(self._column, value.get_columns())),)), False

    def _column(self, series: Any) -> Any:
        size = series.estimated_size()
        cut = pieces.in_pieces(self._save, lambda a, b: series[a:b], len(series), size)
        return call(column, cut, series.flags)


class _Plans(Reducer):
    """Polars pickles a plan's functions itself, each with a copy of the globals that it reads."""

    def __init__(self, kinds: tuple[type, ...], save: Save) -> None:
        self.types, self._save = kinds, save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if self._save.watcher.is_inline and self._may_hold_much(value):
            raise CannotSave(pieces.TOO_LARGE, value)
        reduction = value.__reduce_ex__(5)
        plan = reduction[2] if len(reduction) > 2 else None
        if isinstance(plan, bytes) and b"_function_setstate" in plan and b"__main__" in plan:
            self._save.note_change(_COPIED)
        return reduction, False

    def _may_hold_much(self, plan: Any) -> bool:
        """It does not say which frames it reads."""
        polars = sys.modules["polars"]
        frames = (each for each in self._save.variables.values() if type(each) is polars.DataFrame)
        has_large = any(frame.estimated_size() > _MOST_IN_A_QUERY for frame in frames)
        is_query = isinstance(plan, polars.LazyFrame)
        return has_large and is_query and "DF [" in plan.explain(optimized=False)
