"""The libraries that snapshots know, and the questions that are put to all of them."""

from __future__ import annotations

import functools
from typing import Any

from .comm import Comm
from .contract import Library, Reducer, Save
from .cupy import CuPy
from .numpy import NumPy
from .pandas import Pandas
from .polars import Polars
from .pyarrow import PyArrow
from .standard import Standard
from .torch import Torch
from .xarray import Xarray

#: Where two have an answer, the first one's counts.
LIBRARIES: tuple[Library, ...] = (
    Standard(),
    Pandas(),
    NumPy(),
    Torch(),
    Polars(),
    PyArrow(),
    Xarray(),
    CuPy(),
    Comm(),
)

SINGLETONS = tuple(name for library in LIBRARIES for name in library.singletons)
SETTINGS = tuple(setting for library in LIBRARIES for setting in library.settings)
PLAIN_LOADERS = frozenset(name for library in LIBRARIES for name in library.plain_loaders)

_PREPARING = [each for each in LIBRARIES if type(each).before_fork is not Library.before_fork]
_BY_MODULE = {module: library for library in LIBRARIES for module in library.modules}
_UNKNOWN = Library()


def library_of(kind: type) -> Library:
    return _BY_MODULE.get(str(kind.__module__).partition(".")[0], _UNKNOWN)


def refusal(kind: type) -> str | None:
    return next(filter(None, (library.refusal(kind) for library in LIBRARIES)), None)


@functools.lru_cache(maxsize=None)
def has_no_identity(kind: type) -> bool:
    return any(library.has_no_identity(kind) for library in LIBRARIES)


def before_fork() -> dict[Library, Any]:
    return {library: library.before_fork() for library in _PREPARING}


def reducers(save: Save, *, plain: bool) -> list[Reducer]:
    allowed = [library for library in LIBRARIES if library.is_plain or not plain]
    save.array_likes.extend(filter(None, (library.array_likes() for library in allowed)))
    return list(filter(None, (library.reducer(save) for library in allowed)))


def allocate(blob: dict[str, Any]) -> tuple[Any, memoryview] | None:
    return next(filter(None, (library.allocate(blob) for library in LIBRARIES)), None)
