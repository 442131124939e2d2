"""The libraries that snapshots know, and the questions that are put to all of them."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any

from ..mentions import is_importable
from .comm import Comm
from .contract import Library, Reducer, Save
from .cupy import CuPy
from .duckdb import DuckDB
from .files import Files
from .h5py import H5py
from .ipython import IPython
from .jax import Jax
from .logging import Logging
from .matplotlib import Matplotlib
from .numba import Numba
from .numpy import NumPy
from .pandas import Pandas
from .plotly import Plotly
from .polars import Polars
from .process import Process
from .pyarrow import PyArrow
from .seaborn import Seaborn
from .sklearn import ScikitLearn
from .spent import Spent
from .sqlalchemy import SQLAlchemy
from .sqlite import Sqlite
from .standard import Standard
from .sympy import SymPy
from .torch import Torch
from .tqdm import Tqdm
from .vetted import Boosters, Pillow, Vetted
from .xarray import Xarray

#: Where two have an answer, the first one's counts. Settings are put back in this order.
LIBRARIES: tuple[Library, ...] = (
    Standard(),
    IPython(),
    Pandas(),
    NumPy(),
    Torch(),
    Polars(),
    PyArrow(),
    Xarray(),
    CuPy(),
    Comm(),
    Matplotlib(),
    Seaborn(),
    ScikitLearn(),
    SymPy(),
    Plotly(),
    Jax(),
    Numba(),
    Tqdm(),
    Logging(),
    Spent(),
    Files(),
    Sqlite(),
    DuckDB(),
    SQLAlchemy(),
    H5py(),
    Boosters(),
    Pillow(),
    Vetted(),
    # It has the settings that come last.
    Process(),
)

SINGLETONS = tuple(name for library in LIBRARIES for name in library.singletons)
SETTINGS = tuple(setting for library in LIBRARIES for setting in library.settings)
PLAIN_LOADERS = frozenset(name for library in LIBRARIES for name in library.plain_loaders)

_PREPARING = [each for each in LIBRARIES if type(each).before_fork is not Library.before_fork]
_BY_MODULE = {module: library for library in LIBRARIES for module in library.modules}
_VOUCHED = tuple(f"{name}." for library in LIBRARIES for name in library.vouches_for)
_UNKNOWN = Library()


def library_of(kind: type) -> Library:
    return _BY_MODULE.get(str(kind.__module__).partition(".")[0], _UNKNOWN)


def knows(module: str) -> bool:
    return module.partition(".")[0] in _BY_MODULE


def pickles_safely(module: str) -> bool:
    return knows(module) or f"{module}.".startswith(_VOUCHED)


def covers(dotted: str, *, is_call: bool = False) -> bool:
    """A library's file accounts for this place or call."""
    return bool(_covered(is_call).match(dotted))


@functools.lru_cache(maxsize=None)
def _covered(is_call: bool) -> re.Pattern[str]:
    patterns = [pattern for setting in SETTINGS for pattern in setting.covers]
    for library in LIBRARIES:
        patterns += library.covers + library.harmless * is_call
    return re.compile("|".join(re.escape(each).replace(r"\*", ".*") + "$" for each in patterns))


def is_spent(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return library_of(type(value)).is_spent(value)
    return False


def refusal(kind: type) -> str | None:
    return next(filter(None, (library.refusal(kind) for library in LIBRARIES)), None)


def class_refusal(kind: type) -> str | None:
    found = filter(None, (library.class_refusal(kind) for library in LIBRARIES))
    return None if is_importable(kind) else next(found, None)


@functools.lru_cache(maxsize=None)
def has_no_identity(kind: type) -> bool:
    return any(library.has_no_identity(kind) for library in LIBRARIES)


def before_fork() -> dict[Library, Any]:
    return {library: library.before_fork() for library in _PREPARING}


def reducers(save: Save) -> list[Reducer]:
    save.array_likes.extend(filter(None, (library.array_likes(save) for library in LIBRARIES)))
    inline = [library.inline_reducer for library in LIBRARIES if save.watcher.is_inline]
    found = []
    for make in (*inline, *(library.reducer for library in LIBRARIES)):
        # As while a cell is still importing it. Its objects then pickle themselves, or are refused.
        with contextlib.suppress(AttributeError, KeyError):
            found.append(make(save))
    return list(filter(None, found))


def allocate(blob: dict[str, Any]) -> tuple[Any, memoryview] | None:
    return next(filter(None, (library.allocate(blob) for library in LIBRARIES)), None)
