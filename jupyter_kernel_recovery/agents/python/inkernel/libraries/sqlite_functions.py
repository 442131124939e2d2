"""Finds what `create_function` and its like were given, which only C code holds.

When a function is replaced, SQLite lets go of its callable. So of the likely ones, it is the one
that then has a reference fewer.
"""

from __future__ import annotations

import functools
import gc
import sys
import types
from typing import Any, NamedTuple

from ..reopen.sqlite import quoted

_METHODS = {"s": "create_function", "a": "create_aggregate", "w": "create_window_function"}
_DETERMINISTIC = 0x800


class Added(NamedTuple):
    name: str
    method: str
    #: What comes between the name and the callable.
    arguments: tuple[int, ...]
    options: dict[str, bool]
    #: A statement that calls it.
    probe: str


def function(
    name: str, _: int, kind: str = "", __: str = "", count: int = 0, flags: int = 0
) -> Added:
    """From a row of `PRAGMA function_list`, which before 3.31 has only two columns."""
    options = {"deterministic": True} if kind == "s" and flags & _DETERMINISTIC else {}
    probe = f"SELECT {quoted(name)}({', '.join(['NULL'] * count)})"
    return Added(name, _METHODS.get(kind, ""), (count,), options, probe)


def collation(name: str) -> Added:
    return Added(name, "create_collation", (), {}, f"SELECT 'a' < 'b' COLLATE {quoted(name)}")


def find(sqlite3: Any, connection: Any, added: Added, variables: list[Any]) -> Any:
    """None if it is not found. The fork's copy of the connection then no longer has it."""
    if not (method := getattr(sqlite3.Connection, added.method, None)):
        return None
    add = functools.partial(method, connection, added.name, *added.arguments, **added.options)
    # The search for wrappers takes as long as the heap is large, times the number of these.
    likely = _entered(sqlite3.Cursor(connection), added.probe)
    if added.method in (_METHODS["a"], _METHODS["w"]):
        classes = (each for each in variables if issubclass(type(each), type))
        likely += (each for each in classes if hasattr(each, "step"))
    elif not likely:
        # A function that is written in C enters no frame.
        modules = (vars(sys.modules[name]) for name in ("builtins", "math") if name in sys.modules)
        known = [*variables, *(each for module in modules for each in module.values())]
        likely = [each for each in known if type(each) is types.BuiltinFunctionType]
    # A wrapper that was freed would let go of what it wraps, which would then be taken for it.
    likely += filter(callable, gc.get_referrers(*likely))
    likely = list({id(each): each for each in likely}.values())
    collects = gc.isenabled()
    gc.disable()
    try:
        before = list(map(sys.getrefcount, likely))
        add(object().__eq__)
        after = list(map(sys.getrefcount, likely))
    except sqlite3.Error:
        return None
    finally:
        if collects:
            gc.enable()
    found = [each for each, was, now in zip(likely, before, after) if now < was]
    if len(found) != 1:
        return None
    add(found[0])
    return found[0]


def _entered(cursor: Any, statement: str) -> list[Any]:
    """The functions with the code that the statement begins to run."""
    codes: list[types.CodeType] = []

    def stop(frame: types.FrameType, event: str, _: Any) -> None:
        # The connection's authorizer is ours by now.
        if event == "call" and frame.f_globals.get("__package__") != __package__:
            codes.append(frame.f_code)
            raise RuntimeError

    try:
        sys.setprofile(stop)
        cursor.execute(statement).close()
    except Exception:
        pass
    finally:
        sys.setprofile(None)
    return [each for each in gc.get_referrers(*codes) if type(each) is types.FunctionType]
