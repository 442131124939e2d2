"""Polars."""

from __future__ import annotations

import re
import sys
from typing import Any

from .contract import Library, Reducer, Save
from .setting import Setting

_COPIED = "its Python function keeps the values that the notebook's globals had at the snapshot"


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


class _Plans(Reducer):
    """Polars pickles a plan's functions itself, each with a copy of the globals that it reads."""

    def __init__(self, kinds: tuple[type, ...], save: Save) -> None:
        self.types, self._save = kinds, save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        reduction = value.__reduce_ex__(5)
        plan = reduction[2] if len(reduction) > 2 else None
        if isinstance(plan, bytes) and b"_function_setstate" in plan and b"__main__" in plan:
            self._save.note_change(_COPIED)
        return reduction, False
