"""What stored pickles call as they load. These names and signatures are part of the format."""

from __future__ import annotations

import contextlib
import functools
import importlib
import linecache
import types
import warnings
from typing import Any

#: The file of all code in snapshots of the first release.
_NO_FILE = "<dynamic-code>"


def module(name: str, submodules: list[str]) -> types.ModuleType:
    """`import a.b` binds `a`, so its submodules have to come along."""
    loaded = importlib.import_module(name)
    for submodule in submodules:
        with contextlib.suppress(Exception):
            importlib.import_module(submodule)
    return loaded


def function(code: types.CodeType, namespace: dict[str, Any], closure: Any) -> Any:
    return types.FunctionType(code, namespace, None, None, closure)


def fill_function(target: Any, state: tuple[dict[str, Any], list[str] | None]) -> None:
    attributes, source = state
    for name, value in attributes.items():
        setattr(target, name, value)
    if source and target.__code__.co_filename == _NO_FILE:
        name = f"<restored cell {hash(tuple(source)) & 0xFFFFFFFF:x}>"
        target.__code__ = _in_file(target.__code__, name)
    if source:
        file = target.__code__.co_filename
        linecache.cache.setdefault(file, (sum(map(len, source)), None, source, file))


def _in_file(code: types.CodeType, name: str) -> types.CodeType:
    inner = (_in_file(c, name) if type(c) is types.CodeType else c for c in code.co_consts)
    return code.replace(co_filename=name, co_consts=tuple(inner))


def cell() -> Any:
    return types.CellType()


def fill_cell(target: Any, contents: tuple[Any, ...]) -> None:
    if contents:
        target.cell_contents = contents[0]


def cached(wrapped: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(wrapped)


def array(filled: Any, writeable: bool) -> Any:
    """The restorer has read the bytes straight into an array of the right type and shape."""
    filled.flags.writeable = writeable
    return filled


def view(owner: Any, layout: dict[str, Any], writeable: bool) -> Any:
    result = type(owner)(buffer=owner, **layout)
    result.flags.writeable = writeable and owner.flags.writeable
    return result


def storage(data: Any) -> Any:
    torch = importlib.import_module("torch")
    with warnings.catch_warnings():
        # The user was told that this array is read-only when they made the tensor.
        warnings.simplefilter("ignore")
        return torch.from_numpy(data).untyped_storage()


def tensor(data: Any, dtype: str, layout: tuple[Any, ...], requires_grad: bool) -> Any:
    torch = importlib.import_module("torch")
    empty = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    return empty.set_(data, *layout).requires_grad_(requires_grad)


def same(value: Any) -> Any:
    return value


def set_gradient(target: Any, gradient: Any) -> None:
    target.grad = gradient
