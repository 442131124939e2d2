"""tqdm."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from ..reducers import CannotSave
from .contract import Library, Reducer, Save
from .setting import Setting


def finished(kind: Any, iterable: Any, done: float, total: float | None) -> Any:
    """Stored. Closing a bar disables it."""
    bar = kind(iterable, total=total, disable=True)
    bar.n = done
    return bar


def _read_pandas(pandas: Any) -> tuple[Any, dict[str, Any]] | None:
    method = vars(pandas.DataFrame).get("progress_apply")
    if getattr(method, "__module__", None) != "tqdm.std":
        return None
    given = inspect.getclosurevars(method).nonlocals
    return given["cls"], given["tqdm_kwargs"]


class Tqdm(Library):
    modules = ("tqdm",)
    settings = (
        Setting(
            "tqdm.pandas()",
            "pandas",
            _read_pandas,
            lambda _, state: state[0].pandas(**state[1]),
            ("tqdm*.pandas",),
        ),
    )

    def is_spent(self, value: Any) -> bool:
        kind = _bar_class()
        return bool(kind and issubclass(type(value), kind) and _is_finished(value))

    def reducer(self, save: Save) -> Reducer | None:
        return _Bars(kind) if (kind := _bar_class()) else None


class _Bars(Reducer):
    reopens = True

    def __init__(self, kind: type) -> None:
        self.types = (kind,)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if not _is_finished(value):
            raise CannotSave("a progress bar", value)
        return (finished, (type(value), value.iterable, value.n, value.total)), False


def _bar_class() -> Any:
    return getattr(sys.modules.get("tqdm.std"), "tqdm", None)


def _is_finished(bar: Any) -> bool:
    return bool(bar.disable or (bar.total and bar.n >= bar.total))
