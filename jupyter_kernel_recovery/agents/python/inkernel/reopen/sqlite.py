"""sqlite3's connections, cursors and rows."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import re
import sys
import tempfile
from typing import Any, Dict, Iterator, Tuple

from .stamps import checked

MethodCall = Tuple[str, Tuple[Any, ...], Dict[str, Any]]

#: SQLite stores each definition with exactly such a beginning.
_CREATE = re.compile(r"CREATE (UNIQUE |VIRTUAL )?[A-Z]+ ")
_STAGING = "kernel_recovery_staging"
#: A little less than SQLite will allocate in one piece.
MOST_SERIALIZED = 2**31 - 2**20


def connection(kind: Any, saved: dict[str, Any]) -> Any:
    sqlite3, databases = _sqlite3(), dict(saved["databases"])
    made, main = kind.__new__(kind), databases.pop("main")
    target = _uri(main) if "file" in main else ":memory:"
    sqlite3.Connection.__init__(made, target, uri=True, isolation_level=None, **saved["options"])
    run = functools.partial(sqlite3.Connection.execute, made)
    try:
        if "image" in main:
            _fill(made, main["image"])
        temporary = databases.pop("temp", {})
        for name, database in databases.items():
            with _attachable(database) as uri:
                run("ATTACH ? AS ?", (uri, name))
        # Some would drop the temporary tables, and others would get in the way of filling them.
        for statement in saved["first"]:
            run(statement).fetchall()
        if "image" in temporary:
            with _attachable(temporary) as uri:
                run(f"ATTACH ? AS {_STAGING}", (uri,))
            _copy_to_temp(run)
            run(f"DETACH {_STAGING}")
        for statement in saved["last"]:
            run(statement).fetchall()
        for category, limit in saved["limits"].items():
            made.setlimit(category, limit)
        made.isolation_level = saved["isolation_level"]
        if saved["autocommit"] is not None:
            made.autocommit = saved["autocommit"]
        if saved["begin"] and not made.in_transaction:
            run("BEGIN")
    except BaseException:
        sqlite3.Connection.close(made)
        raise
    return made


def closed_connection(kind: Any) -> Any:
    made = kind.__new__(kind)
    _sqlite3().Connection.__init__(made, ":memory:")
    _sqlite3().Connection.close(made)
    return made


def fill(target: Any, state: tuple[dict[str, Any], list[MethodCall]]) -> None:
    """Apart from its making, since these may refer back to it."""
    attributes, calls = state
    for name, value in attributes.items():
        setattr(target, name, value)
    for method, arguments, options in calls:
        getattr(target, method)(*arguments, **options)


def cursor(kind: Any, on: Any, result: dict[str, Any] | None, is_closed: bool) -> Any:
    sqlite3 = _sqlite3()
    kind = kind or (_resumed_cursor() if result else sqlite3.Cursor)
    made = kind.__new__(kind)
    sqlite3.Cursor.__init__(made, on)
    if result:
        made._result = {**result, "rows": iter(result["rows"])}
    if is_closed:
        # If its connection is closed too, that is as good.
        with contextlib.suppress(sqlite3.ProgrammingError):
            sqlite3.Cursor.close(made)
    return made


def row(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _sqlite3().Row(_cursor_with_columns(names), values)


def is_resumed(kind: type) -> bool:
    return kind is _resumed_cursor()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sqlite3() -> Any:
    return importlib.import_module("sqlite3")


def _uri(database: dict[str, Any]) -> str:
    path = re.sub("[%?#]", lambda found: f"%{ord(found[0]):02x}", checked(database["file"]))
    return f"file:{path}?{database['query']}"


def _fill(target: Any, image: Any) -> None:
    """By a backup, because a database that is deserialized cannot grow beyond 1 GiB."""
    sqlite3 = _sqlite3()
    with contextlib.ExitStack() as stack:
        if sys.version_info >= (3, 11) and len(image) < MOST_SERIALIZED:
            source = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
            source.deserialize(image)
        else:
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "image")
            with open(path, "wb") as file:
                file.write(image)
            source = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
        source.backup(target)


@contextlib.contextmanager
def _attachable(database: dict[str, Any]) -> Iterator[str]:
    """Python backs up only into a main database, so another connection has to fill this one."""
    if "file" in database:
        yield _uri(database)
    elif "image" not in database:
        yield ":memory:"
    else:
        uri = f"file:{os.urandom(16).hex()}?mode=memory&cache=shared"
        with contextlib.closing(_sqlite3().connect(uri, uri=True)) as filler:
            _fill(filler, database["image"])
            yield uri


def _copy_to_temp(run: Any) -> None:
    """No other connection can reach the temporary database, so it is copied in SQL."""
    listing = f"SELECT type, name, sql FROM {_STAGING}.sqlite_master WHERE sql NOTNULL"
    objects = run(f"{listing} ORDER BY rowid").fetchall()
    tables = {name: sql for kind, name, sql in objects if kind == "table"}

    def create(sql: str) -> None:
        run(_CREATE.sub(r"\g<0>temp.", sql, count=1))

    def exists(name: str) -> bool:
        return bool(run("SELECT 1 FROM temp.sqlite_master WHERE name = ?", (name,)).fetchall())

    for name, sql in tables.items():
        # SQLite makes its own tables, and a virtual table makes those that hold its rows.
        if not name.startswith("sqlite_") and not exists(name):
            create(sql)
    for name in sorted(tables, key="sqlite_sequence".__eq__):
        if exists(name) and not tables[name].startswith("CREATE VIRTUAL"):
            table = quoted(name)
            columns = [quoted(column[1]) for column in run(f"PRAGMA temp.table_info({table})")]
            with contextlib.suppress(_sqlite3().OperationalError):
                run(f"SELECT _rowid_ FROM temp.{table} LIMIT 0")
                columns.insert(0, "_rowid_")
            listed = ", ".join(columns)
            run(f"DELETE FROM temp.{table}")
            run(f"INSERT INTO temp.{table} ({listed}) SELECT {listed} FROM {_STAGING}.{table}")
    for kind, _, sql in objects:
        if kind != "table":
            create(sql)


@functools.lru_cache(maxsize=64)
def _cursor_with_columns(names: tuple[str, ...]) -> Any:
    with contextlib.closing(_sqlite3().connect(":memory:")) as helper:
        columns = ", ".join(f"NULL AS {quoted(name)}" for name in names)
        return helper.execute(f"SELECT {columns} WHERE 0")


@functools.lru_cache(maxsize=None)
def _resumed_cursor() -> Any:
    """What a cursor knows of its last statement cannot be set, so a subclass has to answer."""
    base = _sqlite3().Cursor

    def recalled(name: str) -> property:
        live = getattr(base, name).__get__
        return property(lambda self: self._result[name] if self._result else live(self))

    def forgetting(name: str) -> Any:
        def method(self: Any, *arguments: Any) -> Any:
            self._result = None
            return getattr(base, name)(self, *arguments)

        return method

    class Cursor(base):  # type: ignore[misc,valid-type]
        _result: dict[str, Any] | None = None
        description, rowcount, lastrowid = map(recalled, ("description", "rowcount", "lastrowid"))
        execute, executemany = forgetting("execute"), forgetting("executemany")
        executescript = forgetting("executescript")

        def __next__(self) -> Any:
            if not self._result:
                return super().__next__()
            # It raises if the cursor or its connection is closed.
            super().fetchone()
            if self._result["is_cut"]:
                raise _sqlite3().OperationalError(
                    "This cursor's unread rows were lost with the kernel. Run its query again."
                )
            return next(self._result["rows"])

        def fetchone(self) -> Any:
            return next(self, None) if self._result else super().fetchone()

        def fetchmany(self, size: int | None = None) -> Any:
            size = self.arraysize if size is None else size
            if not self._result:
                return super().fetchmany(size)
            return list(itertools.islice(self, size if size > 0 else None))

        def fetchall(self) -> Any:
            return list(self) if self._result else super().fetchall()

    Cursor.__module__, Cursor.__qualname__ = "sqlite3", "Cursor"
    return Cursor
