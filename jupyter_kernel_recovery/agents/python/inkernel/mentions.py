"""Reads code for the names that it could call, without running it."""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
import sysconfig
import types
from typing import Any, Iterable, Iterator

_DEPTH = 4
#: A write to one of these goes to a stream that is open already, which no saved object holds.
_STREAM = re.compile(r"_*(std(out|err)|fp|file|stream|buf(fer)?)_*")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_OURS = __name__.partition(".")[0] + "."
#: Windows has the native modules apart.
_STANDARD = tuple(
    map(os.path.normcase, (sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "DLLs")))
)


def is_users(module: object) -> bool:
    """By its name: the notebook, or a file that is not installed."""
    file = getattr(sys.modules.get(str(module)), "__dict__", {}).get("__file__")
    in_project = isinstance(file, str) and not (
        _INSTALLED.search(file) or os.path.normcase(file).startswith(_STANDARD)
    )
    return module == "__main__" or (in_project and not str(module).startswith(_OURS))


def is_standard(module: str) -> bool:
    """It is loaded, and part of Python."""
    top = sys.modules.get(module.partition(".")[0])
    file = getattr(top, "__dict__", {}).get("__file__")
    if not isinstance(file, str):
        return module.partition(".")[0] in sys.builtin_module_names
    return os.path.normcase(file).startswith(_STANDARD) and not _INSTALLED.search(file)


def is_importable(definition: Any) -> bool:
    """A class or function that a pickle can find by its name."""
    module = getattr(definition, "__module__", None)
    found: Any = sys.modules.get(module) if type(module) is str and module != "__main__" else None
    for part in str(getattr(definition, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found is definition


def definitions(kind: type, name: str) -> Iterator[Any]:
    return (vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base))


def names_in(kind: type, method: str, helpers: Iterable[type] = ()) -> set[str]:
    """In a method, and in what it mentions: its class's methods, its `helpers`', and globals.

    Globals of the user's own are looked into as well, be they modules, classes or objects.
    """
    names: set[str] = set()
    seen: set[types.FunctionType] = set()
    kinds, layer = {kind, *helpers}, list(definitions(kind, method))
    for _ in range(_DEPTH):
        functions = {function for value in layer for function in _functions(value)} - seen
        seen |= functions
        layer = []
        for function in functions:
            mentioned = _mentioned(function.__code__)
            names.update(name for name, is_data in mentioned if not is_data)
            found: list[Any] = [function.__globals__.get(name) for name, _ in mentioned]
            modules = [
                vars(v) for v in found if type(v) is types.ModuleType and is_users(v.__name__)
            ]
            classes = (value if issubclass(type(value), type) else type(value) for value in found)
            kinds.update(each for each in classes if is_users(each.__module__))
            layer += found
            for name, _ in mentioned:
                layer += [value for each in kinds for value in definitions(each, name)]
                layer += [module.get(name) for module in modules]
    return names


def _functions(value: Any) -> Iterator[types.FunctionType]:
    if type(value) in (classmethod, staticmethod):
        value = value.__func__
    while type(value) is types.FunctionType:
        yield value
        value = vars(value).get("__wrapped__")


@functools.lru_cache(maxsize=None)
def _mentioned(code: types.CodeType) -> set[tuple[str, bool]]:
    """Each name, and whether it is only a field there, as in `self.open = False`."""
    found: set[tuple[str, bool]] = set()
    steps = list(dis.get_instructions(code))
    for before, step in zip([steps[-1], *steps], steps):
        if step.opcode in dis.hasname:
            # Before 3.12, a method is loaded by another instruction.
            is_method = sys.version_info >= (3, 12) and (step.arg or 0) & 1
            of_local = step.opname == "LOAD_ATTR" and before.opname.startswith(
                ("LOAD_FAST", "LOAD_DEREF")
            )
            is_field = step.opname.startswith(("STORE", "DELETE")) or (of_local and not is_method)
            to_stream = step.argval.startswith("write") and _STREAM.fullmatch(str(before.argval))
            found.add((step.argval, is_field or bool(to_stream)))
            if before.argval in ("os", "_os"):
                found.add((f"os.{step.argval}", False))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found |= _mentioned(constant)
    return found
