"""pandas.

Under copy-on-write, frames may hold one array, and track that in a way that a pickle forgets.
Loaded as they are, a write to one would change the others.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from functools import reduce
from typing import Any, Iterable

from ..objects.inert import is_closed_file
from . import pieces
from .contract import Library, Reducer, Save
from .setting import Setting, options


def joined(buffers: list[Any]) -> Any:
    """Stored."""
    parts = pieces.loaded(buffers)
    return type(parts[0])._concat_same_type(parts)


def _read_options(_: Any) -> dict[str, Any]:
    """To ask for each would warn of those that are deprecated."""
    config = sys.modules["pandas._config.config"]
    tree = config._global_config
    return {
        key: reduce(dict.__getitem__, key.split("."), tree) for key in config._registered_options
    }


def _has_converters(units: Any) -> bool | None:
    return (
        any(type(each).__module__.startswith("pandas") for each in units.registry.values()) or None
    )


def _add_converters(*_: Any) -> None:
    importlib.import_module("pandas.plotting").register_matplotlib_converters()


class Pandas(Library):
    modules = ("pandas",)
    may_share_arrays = False
    #: An accessor is found where pandas put it.
    harmless = ("pandas.api.extensions.register_*",)
    settings = (
        options(
            "pandas options",
            "pandas",
            _read_options,
            lambda pandas, key, value: pandas.set_option(key, value),
            ("pandas.*set_option", "pandas.options.*", "pandas.set_eng_*", "pandas._config.*"),
        ),
        Setting(
            "pandas' date converters",
            "matplotlib.units",
            _has_converters,
            _add_converters,
            ("pandas.plotting.*register_matplotlib_converters",),
        ),
    )

    def size(self, value: Any) -> int | None:
        if not hasattr(type(value), "memory_usage"):
            return None
        usage = value.memory_usage()
        return int(usage.sum() if hasattr(usage, "sum") else usage)

    def is_spent(self, value: Any) -> bool:
        """A reader of chunks closes its file at the end, and a writer at the end of its block."""
        is_io = type(value).__module__.startswith("pandas.io.")
        handles = is_io and (vars(value).get("handles") or vars(value).get("_handles"))
        return bool(handles and is_closed_file(handles.handle))

    def has_no_identity(self, kind: type) -> bool:
        return kind.__name__ in ("NAType", "NaTType")

    def is_immutable(self, value: Any) -> bool:
        pandas: Any = sys.modules["pandas"]
        labels = (pandas.Index, pandas.api.extensions.ExtensionDtype, pandas.offsets.BaseOffset)
        return isinstance(value, labels)

    def fixed_parts(self, objects: Iterable[Any]) -> list[Any]:
        pandas: Any = sys.modules.get("pandas")
        parts = []
        for value in objects if hasattr(pandas, "Index") else ():
            kind = type(value)
            if kind is dict and "_mgr" in value:
                # Every frame's pickle holds this one list of its class.
                parts.append(value.get("_metadata"))
            elif issubclass(kind, pandas.MultiIndex):
                parts += value.codes
            elif issubclass(kind, pandas.Index) and kind is not pandas.RangeIndex:
                labels = getattr(value, "_data", None)
                parts += [labels, getattr(labels, "_ndarray", None)]
        return parts

    def reducer(self, save: Save) -> Reducer | None:
        pandas: Any = sys.modules.get("pandas")
        with contextlib.suppress(AttributeError):
            if int(pandas.__version__.split(".")[0]) >= 3 or pandas.options.mode.copy_on_write:
                return _Frames((pandas.DataFrame, pandas.Series))
        return None

    def inline_reducer(self, save: Save) -> Reducer:
        return _ArrowColumns(sys.modules["pandas"].arrays.ArrowExtensionArray, save)


class _ArrowColumns(Reducer):
    """Such as the strings of pandas 3, whose pickle begins with a copy of them all."""

    def __init__(self, kind: type, save: Save) -> None:
        self.types, self._save = (kind,), save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if (size := value.nbytes) <= pieces.LARGE:
            return NotImplemented, False
        cut = pieces.in_pieces(self._save, lambda a, b: value[a:b], len(value), size)
        return (joined, (cut,)), False


class _Frames(Reducer):
    def __init__(self, types: tuple[type, ...]) -> None:
        self.types = types

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        reduction = value.__reduce_ex__(5)
        state = reduction[2] if len(reduction) > 2 else None
        if not (isinstance(state, dict) and "_mgr" in state):
            return reduction, False
        plain = next(kind for kind in self.types if isinstance(value, kind))
        # A slice has array objects of its own, over the same memory.
        own = plain(value, copy=False).iloc[0 : len(value)]
        own.index = value.index
        state = {**state, "_mgr": own.__getstate__()["_mgr"]}
        return (*reduction[:2], state, *reduction[3:]), False
