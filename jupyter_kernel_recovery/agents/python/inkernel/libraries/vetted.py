"""Libraries that need nothing of us, and whose pickling code only reads its own object."""

from __future__ import annotations

import sys
from typing import Any

from ..reducers import CannotSave
from .contract import Library, Reducer, Save
from .pieces import TOO_LARGE

_MOST_PIXELS = 2**24


class Vetted(Library):
    vouches_for = (
        *("attr", "dateutil", "pytz", "mpmath", "networkx", "packaging", "scipy", "ml_dtypes"),
        *("pydantic", "pydantic_core", "joblib.memory", "_plotly_utils", "traitlets", "tokenizers"),
        # So that a widget is refused for being one.
        *("ipywidgets",),
    )


class Boosters(Library):
    vouches_for = ("xgboost.core", "lightgbm.basic", "lightgbm.engine")

    def inline_reducer(self, save: Save) -> Reducer:
        modules = (sys.modules.get(name) for name in ("xgboost", "lightgbm"))
        return _Boosters(tuple(each.Booster for each in modules if each), save)


class Pillow(Library):
    vouches_for = ("PIL",)

    def inline_reducer(self, save: Save) -> Reducer:
        return _Images(sys.modules["PIL.Image"].Image)


class _Boosters(Reducer):
    """Native code reads the model, without the GIL."""

    def __init__(self, kinds: tuple[type, ...], save: Save) -> None:
        self.types, self._watcher = kinds, save.watcher

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        with self._watcher.alone():
            return value.__reduce_ex__(5), False


class _Images(Reducer):
    def __init__(self, kind: type) -> None:
        self.types = (kind,)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if vars(value).get("tile"):
            raise CannotSave("an image that has not yet been read from its file", value)
        if value.width * value.height > _MOST_PIXELS:
            raise CannotSave(TOO_LARGE, value)
        return NotImplemented, False
