"""sqlite3's connections, cursors and rows. What a connection holds is in `sqlite_contents`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from typing import Any, Container

from .. import descriptors, outside
from ..reducers import CannotSave
from ..reopen import sqlite as reopen
from .contract import Library, Reducer, Save
from .handles import ROWS_LOST, Handles, lost
from .sqlite_contents import Contents
from .sqlite_functions import Added, find
from .sqlite_native import Native

#: A query may have no end.
_MOST_UNREAD = 100_000


class Sqlite(Library):
    modules = ("sqlite3",)

    def reducer(self, save: Save) -> Reducer | None:
        sqlite3 = sys.modules.get("sqlite3")
        return Connections(sqlite3, save) if hasattr(sqlite3, "Row") else None


class Connections(Handles):
    def __init__(self, sqlite3: Any, save: Save) -> None:
        super().__init__(save, sqlite3.Connection, sqlite3.Cursor, sqlite3.Row)
        self._sqlite3 = sqlite3
        self._names: dict[tuple[str, ...], tuple[str, ...]] = {}

    @functools.cached_property
    def native(self) -> Native:
        return Native(self._sqlite3)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if type(value) is self._sqlite3.Row:
            names = tuple(value.keys())
            return (reopen.row, (self._names.setdefault(names, names), tuple(value))), False
        return super().reduce(value, may_share=may_share)

    def look_at(self, value: Any, changes: list[str], provided: Container[str] = ()) -> Any:
        """`provided`: SQL functions that whoever holds the connection will add again."""
        kind: type = type(value)
        if isinstance(value, self._sqlite3.Row):
            return NotImplemented
        if kind.__module__ != "sqlite3" and (reason := outside.why_stale(kind)):
            raise CannotSave(reason)
        with descriptors.failing_quietly():
            if isinstance(value, self._sqlite3.Cursor):
                return self._cursor(value, changes)
            return self._connection(value, changes, provided)

    def _connection(self, value: Any, changes: list[str], provided: Container[str]) -> Any:
        options = self.native.take_over(value)
        attributes = {name: getattr(value, name) for name in ("row_factory", "text_factory")}
        attributes.update(getattr(value, "__dict__", {}))
        if not self._is_open(value):
            state: Any = attributes, []
            return reopen.closed_connection, (type(value),), state, None, None, reopen.fill
        calls = _take_callbacks(self.native, value, changes)
        value.text_factory = str
        contents = Contents(self._sqlite3, self.native, value, changes)
        try:
            saved = contents.describe()
        finally:
            value.text_factory = attributes["text_factory"]
        calls += self._functions(value, contents.added, changes, provided)
        arguments = type(value), {**saved, "options": options}
        return reopen.connection, arguments, (attributes, calls), None, None, reopen.fill

    def _functions(
        self, value: Any, added: list[Added], changes: list[str], provided: Container[str]
    ) -> list[reopen.MethodCall]:
        variables, secret = self._save.variables, self._save.secret
        likely = [each for name, each in variables.items() if name not in secret]
        calls, missing = [], []
        for each in added:
            if each.name in provided:
                continue
            if (found := find(self._sqlite3, value, each, likely)) is not None:
                calls.append((each.method, (each.name, *each.arguments, found), each.options))
            else:
                missing.append(each.name)
        changes += lost("some of the SQL functions and collations that were added to it", missing)
        return calls

    def _is_open(self, connection: Any) -> bool:
        try:
            self._sqlite3.Connection.cursor(connection)
        except self._sqlite3.ProgrammingError:
            return False
        return True

    def _cursor(self, value: Any, changes: list[str]) -> Any:
        sqlite3, kind = self._sqlite3, type(value)
        is_plain = kind is sqlite3.Cursor or reopen.is_resumed(kind)
        attributes = {} if is_plain else dict(getattr(value, "__dict__", {}))
        attributes.update(arraysize=value.arraysize, row_factory=value.row_factory)
        result = {name: getattr(value, name) for name in ("description", "rowcount", "lastrowid")}
        is_unused = result == {"description": None, "rowcount": -1, "lastrowid": None}
        self.native.take_over(value.connection)
        rows, is_cut, is_closed = [], False, False
        try:
            rows = list(itertools.islice(value, _MOST_UNREAD + 1))
        except sqlite3.ProgrammingError:
            is_closed = True
        except Exception:
            is_cut = True
        if is_cut or len(rows) > (_MOST_UNREAD if is_plain else 0):
            rows, is_cut = [], True
            changes.append(ROWS_LOST)
        result.update(rows=rows, is_cut=is_cut)
        recalled = result if is_plain and not is_unused else None
        arguments = None if is_plain else kind, value.connection, recalled, is_closed
        return reopen.cursor, arguments, (attributes, []), None, None, reopen.fill


def _take_callbacks(native: Native, connection: Any, changes: list[str]) -> list[reopen.MethodCall]:
    """Our own statements must not reach them. Each shows as what the connection then lets go of."""

    def take(setter: str, *instead: Any) -> Any:
        held = native.held_by(connection)
        getattr(connection, setter)(*instead)
        for kept in native.held_by(connection):
            with contextlib.suppress(ValueError):
                del held[list(map(id, held)).index(id(kept))]
        return next(filter(callable, held), None)

    if take("set_progress_handler", None, 0):
        changes.append("its progress handler is lost")
    found = {
        "set_trace_callback": take("set_trace_callback", None),
        # Before Python 3.11, None would deny everything.
        "set_authorizer": take("set_authorizer", lambda *_: 0),
    }
    return [(setter, (callback,), {}) for setter, callback in found.items() if callback]
