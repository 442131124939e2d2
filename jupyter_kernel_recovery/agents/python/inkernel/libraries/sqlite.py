"""sqlite3's connections, cursors and rows. What a connection holds is in `sqlite_contents`."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import itertools
import sys
from typing import Any, Container, Iterator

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
        is_cursor = isinstance(value, self._sqlite3.Cursor)
        with self._access(value.connection if is_cursor else value):
            if is_cursor:
                return self._cursor(value, changes)
            return self._connection(value, changes, provided)

    @contextlib.contextmanager
    def _access(self, connection: Any) -> Iterator[None]:
        if self._watcher.is_inline:
            with self._watcher.alone(), self.native.borrowed(connection):
                yield
        else:
            with descriptors.failing_quietly():
                yield

    def _connection(self, value: Any, changes: list[str], provided: Container[str]) -> Any:
        options = self.native.take_over(value)
        attributes = {name: getattr(value, name) for name in ("row_factory", "text_factory")}
        attributes.update(getattr(value, "__dict__", {}))
        if not self._is_open(value):
            state: Any = attributes, []
            return reopen.closed_connection, (type(value),), state, None, None, reopen.fill
        if self._watcher.is_inline and self._has_callbacks(value):
            raise CannotSave("a database connection whose callbacks a save would set off")
        calls = [] if self._watcher.is_inline else _take_callbacks(self.native, value, changes)
        value.text_factory = str
        contents = Contents(self._sqlite3, self.native, value, changes, self._watcher)
        try:
            saved = contents.describe()
        finally:
            value.text_factory = attributes["text_factory"]
        calls += self._functions(value, contents.added, changes, provided)
        arguments = type(value), {**saved, "options": options}
        return reopen.connection, arguments, (attributes, calls), None, None, reopen.fill

    def _has_callbacks(self, connection: Any) -> bool:
        own = map(id, (type(connection), connection.row_factory, connection.text_factory))
        others = {id(each): each for each in self.native.held_by(connection) if callable(each)}
        for key in own:
            others.pop(key, None)
        # That is its cache of statements.
        return any(getattr(each, "__wrapped__", None) is not connection for each in others.values())

    def _functions(
        self, value: Any, added: list[Added], changes: list[str], provided: Container[str]
    ) -> list[reopen.MethodCall]:
        variables, secret = self._save.variables, self._save.secret
        likely = [each for name, each in variables.items() if name not in secret]
        calls, missing = [], []
        for each in added:
            if each.name in provided:
                continue
            # The search takes the function from the connection.
            found = None if self._watcher.is_inline else find(self._sqlite3, value, each, likely)
            if found is not None:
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
        rows: list[Any] = []
        is_cut = is_closed = False
        try:
            if self._watcher.is_inline:
                rows, is_cut = self._unread(value)
            else:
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

    def _unread(self, cursor: Any) -> tuple[list[Any], bool]:
        """The rows that can be had without reading them, and whether there may be others."""
        if reopen.is_resumed(type(cursor)) and cursor._result:
            return list(copy.copy(cursor._result["rows"])), cursor._result["is_cut"]
        # From Python 3.11 a cursor shows its statement, which it drops after the last row.
        held = (type(each).__name__ for each in gc.get_referents(cursor))
        if cursor.description and (sys.version_info < (3, 11) or "Statement" in held):
            return [], True
        # This raises if it is closed.
        return self._sqlite3.Cursor.fetchall(cursor), False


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
