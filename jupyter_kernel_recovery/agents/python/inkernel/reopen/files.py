"""Files that were open for reading, and what was mapped or read from them."""

from __future__ import annotations

import importlib
import io
from typing import Any

from .stamps import Stamp, checked


def raw(stamp: Stamp, name: Any, position: int) -> io.FileIO:
    file = io.FileIO(checked(stamp))
    file.name = file.fileno() if isinstance(name, int) else name
    file.seek(position)
    return file


def buffered(below: io.FileIO, position: int) -> Any:
    file = io.BufferedReader(below)
    file.seek(position)
    return file


def text(below: Any, options: dict[str, Any], position: int) -> Any:
    file = io.TextIOWrapper(below, **options)
    file.seek(position)
    return file


def memmap(stamp: Stamp, layout: dict[str, Any], filename: Any) -> Any:
    mapped = importlib.import_module("numpy").memmap(checked(stamp), mode="r", **layout)
    mapped.filename = filename
    return mapped


def memmap_view(owner: Any, kind: Any, layout: dict[str, Any]) -> Any:
    view = importlib.import_module("numpy").ndarray.__new__(kind, buffer=owner, **layout)
    if kind is type(owner):
        vars(view).update(vars(owner))
    return view


def hdf5(stamp: Stamp, options: dict[str, Any]) -> Any:
    return importlib.import_module("h5py").File(checked(stamp), "r", **options)


def hdf5_again(file: Any) -> Any:
    return type(file)(file.id)
