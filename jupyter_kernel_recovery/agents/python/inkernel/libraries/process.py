"""The settings of the interpreter, its process, and the standard library's smaller modules."""

from __future__ import annotations

import abc
import gc
import itertools
import locale
import os
import signal
import sys
import time
import types
import warnings
from typing import Any

from ..mentions import is_users
from .contract import Library
from .setting import Partly, Setting, accessors, attributes, options

_ABSTRACT = ("_collections_abc", "numbers", "io", "contextlib")
_DIALECT = (
    "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"
)
_REDIRECTED = "it had been redirected, and writes to the notebook again"

#: The handlers of signals that a fork has replaced with the default.
displaced: dict[int, Any] = {}


def _limits() -> dict[str, Any]:
    """A fork has its own limit on core dumps."""
    resource = sys.modules.get("resource")
    names = (name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_CORE")
    return {name: resource.getrlimit(getattr(resource, name)) for name in names if resource}


def _umask() -> int:
    """To read it is to set it. No bytecode, and so no other thread, runs until it is put back."""
    masks = [0o077]
    masks.extend(itertools.islice(map(os.umask, masks), 2))
    return masks[1]


def _read_limits(_: Any) -> dict[str, Any]:
    """Only what cells changed: another server may give its kernels other limits."""
    limits = {name: limit for name, limit in _limits().items() if _given.get(name, limit) != limit}
    if _kernel["is_traced"]:
        # The memory guard may have set it for one line.
        limits.pop("RLIMIT_DATA", None)
    return limits


def _write_limits(resource: Any, limits: dict[str, Any]) -> None:
    for name, limit in limits.items():
        resource.setrlimit(getattr(resource, name), limit)


def _read_inherited(_: Any) -> dict[str, Any]:
    now = {"umask": _umask(), "locale": locale.setlocale(locale.LC_ALL), "zone": time.tzname}
    return {name: value for name, value in now.items() if _given.get(name, value) != value}


def _write_inherited(_: Any, changed: dict[str, Any]) -> None:
    if "umask" in changed:
        os.umask(changed["umask"])
    if "zone" in changed and sys.platform != "win32":
        time.tzset()
    if "locale" in changed:
        locale.setlocale(locale.LC_ALL, changed["locale"])


def _read_interpreter(_: Any) -> Any:
    redirected = {f"sys.{name}": _REDIRECTED for name in _kernel["redirected"]}
    return Partly((_kernel["collects"], gc.get_threshold(), _kernel["no_bytecode"]), redirected)


def _write_interpreter(_: Any, state: Any) -> None:
    (gc.enable if state[0] else gc.disable)()
    gc.set_threshold(*state[1])
    sys.dont_write_bytecode = state[2]


def _read_handlers(_: Any) -> dict[int, Any]:
    """ipykernel sets that of SIGINT anew for each cell."""
    numbers = map(int, signal.valid_signals() - {signal.SIGINT})
    handlers = {number: displaced.get(number, signal.getsignal(number)) for number in numbers}
    return {
        number: handler
        for number, handler in handlers.items()
        if handler is signal.SIG_IGN or is_users(getattr(handler, "__module__", None))
    }


def _write_handlers(_: Any, handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _write_filters(_: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _read_csv(csv: Any) -> Any:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    described = {n: {key: getattr(d, key) for key in _DIALECT.split()} for n, d in dialects.items()}
    return csv.field_size_limit(), described


def _write_csv(csv: Any, state: Any) -> None:
    csv.field_size_limit(state[0])
    for name, dialect in state[1].items():
        csv.register_dialect(name, **dialect)


def _read_virtual(_: Any) -> list[tuple[Any, type]]:
    modules = (vars(sys.modules[name]) for name in _ABSTRACT if name in sys.modules)
    kinds = (kind for module in modules for kind in module.values() if type(kind) is abc.ABCMeta)
    pairs = ((kind, each()) for kind in kinds for each in abc._get_dump(kind)[0])  # type: ignore[attr-defined]
    return [(kind, each) for kind, each in pairs if each and each.__module__ == "__main__"]


def _write_virtual(_: Any, pairs: list[tuple[Any, type]]) -> None:
    for kind, subclass in pairs:
        kind.register(subclass)


def _read_aliases(_: Any) -> dict[str, Any]:
    """What no import could find: a module under another name, or one that has no file."""
    found: dict[str, Any] = {}
    for name, module in sys.modules.copy().items():
        is_new = name not in _given["modules"] and name.isidentifier() and not name.startswith("_")
        if is_new and type(module) is types.ModuleType and "cython" not in name:
            if module.__name__ != name and sys.modules.get(module.__name__) is module:
                found[name] = module
            elif module.__spec__ is None and "__file__" not in vars(module):
                found[name] = {key: v for key, v in vars(module).items() if key != "__builtins__"}
    return found


def _write_aliases(_: Any, found: dict[str, Any]) -> None:
    for name, module in found.items():
        if isinstance(module, dict):
            vars(sys.modules.setdefault(name, types.ModuleType(name))).update(module)
        else:
            sys.modules.setdefault(name, module)


def _read_sqlite(sqlite3: Any) -> list[dict[Any, Any]]:
    def is_given(function: Any) -> bool:
        return str(getattr(function, "__module__", "")).startswith(("sqlite3.", "IPython."))

    tables = (sqlite3.adapters, sqlite3.converters)
    return [{key: each for key, each in table.items() if not is_given(each)} for table in tables]


def _write_sqlite(sqlite3: Any, state: Any) -> None:
    for (kind, _), adapter in state[0].items():
        sqlite3.register_adapter(kind, adapter)
    sqlite3.converters.update(state[1])


def _note_kernel() -> None:
    """What a fork changes at once. No stream is kept, since that would keep its file open."""
    _kernel["redirected"] = [n for n, its in _streams.items() if id(getattr(sys, n)) != its]
    _kernel["collects"], _kernel["no_bytecode"] = gc.isenabled(), sys.dont_write_bytecode
    _kernel["is_traced"] = sys.gettrace() is not None


_given: dict[str, Any] = {}
_streams: dict[str, int] = {}
_kernel: dict[str, Any] = {}


class Process(Library):
    harmless = ("os.*", "sys.intern", "operator.*", "time.*", "pdb.*", "functools.*", "copyreg.*")
    settings = (
        accessors(
            "the recursion limit",
            "sys",
            {"setrecursionlimit": "getrecursionlimit"},
            is_early=True,
        ),
        Setting("sys.modules", "sys", _read_aliases, _write_aliases, ("sys.modules",), True, True),
        accessors("integer digits", "sys", {"set_int_max_str_digits": "get_int_max_str_digits"}),
        Setting(
            "the interpreter's options",
            "sys",
            _read_interpreter,
            _write_interpreter,
            ("gc.*", "sys.stdout", "sys.stderr", "sys.dont_write_bytecode"),
        ),
        Setting(
            "the decimal context",
            "decimal",
            lambda decimal: decimal.getcontext(),
            lambda decimal, context: decimal.setcontext(context),
            ("decimal.setcontext", "decimal.getcontext"),
        ),
        Setting(
            "the locale, time zone or umask",
            "os",
            _read_inherited,
            _write_inherited,
            ("locale.setlocale", "time.tzset", "os.umask"),
        ),
        accessors("the socket timeout", "socket", {"setdefaulttimeout": "getdefaulttimeout"}),
        attributes("the temp folder", "tempfile", "tempdir", ("tempfile.tempdir",), drifts=True),
        Setting("csv dialects", "csv", _read_csv, _write_csv, ("csv.*_dialect", "csv.field_size*")),
        Setting(
            "sqlite3 adapters",
            "sqlite3",
            _read_sqlite,
            _write_sqlite,
            ("sqlite3.register_*", "*sqlite3*.adapters", "*sqlite3*.converters"),
        ),
        options(
            "the start method",
            "multiprocessing",
            lambda multiprocessing: {"method": multiprocessing.get_start_method(allow_none=True)},
            lambda multiprocessing, _, method: multiprocessing.set_start_method(method, force=True),
            ("*multiprocessing.set_start_method",),
            drifts=True,
        ),
        Setting(
            "virtual subclasses",
            "abc",
            _read_virtual,
            _write_virtual,
            tuple(f"{name}.*.register" for name in ("collections.abc", "typing", *_ABSTRACT)),
        ),
        Setting("signal handlers", "signal", _read_handlers, _write_handlers, ("signal.signal",)),
        Setting(
            "resource limits", "resource", _read_limits, _write_limits, ("resource.setrlimit",)
        ),
        # Last, since a filter may turn another setting's warning into an error.
        Setting(
            "warning filters",
            "warnings",
            lambda warnings: list(warnings.filters),
            _write_filters,
            ("warnings.*filter*", "warnings.resetwarnings"),
            drifts=True,
        ),
    )

    def begin(self) -> None:
        _given.update(_limits(), umask=_umask(), zone=time.tzname, modules=frozenset(sys.modules))
        _given["locale"] = locale.setlocale(locale.LC_ALL)
        _streams.update((name, id(getattr(sys, name))) for name in ("stdout", "stderr"))
        _note_kernel()

    def before_fork(self) -> None:
        _note_kernel()
