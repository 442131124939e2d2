"""SQLAlchemy's engines on a local database, and their connections."""

from __future__ import annotations

import inspect
import os
import sys
import threading
from typing import Any, ClassVar

from ..reducers import CannotSave
from ..reopen import sqlalchemy as reopen
from .contract import Library, Reducer, Save
from .handles import Call, Handles, lost, stamp_database
from .sqlite import Connections

#: The dialect adds them to each connection.
_ITS_FUNCTIONS = ("regexp", "floor")
#: These give every user of a thread the same connection.
_SHARING_POOLS = ("SingletonThreadPool", "StaticPool")
#: Arguments of `create_engine`, and the attributes that keep them.
_OF_THE_ENGINE = {"echo": "echo", "hide_parameters": "hide_parameters"}
_OF_THE_POOL = {
    "pool_recycle": "_recycle",
    "pool_pre_ping": "_pre_ping",
    "pool_timeout": "_timeout",
    "max_overflow": "_max_overflow",
}
_OF_THE_DIALECT = {
    "isolation_level": "_on_connect_isolation_level",
    "json_serializer": "_json_serializer",
    "json_deserializer": "_json_deserializer",
    "native_datetime": "native_datetime",
}


class SQLAlchemy(Library):
    modules = ("sqlalchemy",)
    refused: ClassVar[dict[str, str]] = {
        "sqlalchemy.orm.session.Session": "a database session",
        "sqlalchemy.engine.cursor.CursorResult": "the unread result of a query",
        "sqlalchemy.engine.base.Transaction": "a database transaction",
    }

    def class_refusal(self, kind: type) -> str | None:
        is_mapped = any("_sa_registry" in vars(base) for base in kind.__mro__)
        return "a SQLAlchemy model, whose mapping cannot be saved" if is_mapped else None

    def is_spent(self, value: Any) -> bool:
        engine = sys.modules["sqlalchemy.engine"]
        if isinstance(value, engine.CursorResult):
            return bool(value._soft_closed)
        return isinstance(value, engine.Connection) and bool(value.closed)

    def reducer(self, save: Save) -> Reducer | None:
        engine = sys.modules.get("sqlalchemy.engine")
        return _Engines(engine, save) if hasattr(engine, "Connection") else None


class _Engines(Handles):
    def __init__(self, module: Any, save: Save) -> None:
        super().__init__(save, module.Engine, module.Connection)
        self._module = module

    def look_at(self, value: Any, changes: list[str]) -> Any:
        if isinstance(value, self._module.Connection):
            return self._connection(value, changes)
        if hasattr(value, "_proxied"):
            return reopen.with_options, (value._proxied, dict(value.get_execution_options()))
        return self._engine(value, changes)

    def _engine(self, engine: Any, changes: list[str]) -> Any:
        url, pool = engine.url, engine.pool
        if not _is_local(engine):
            raise CannotSave("an engine for a database that is not a local SQLite or DuckDB one")
        if not getattr(pool._creator, "__module__", "").startswith("sqlalchemy."):
            raise CannotSave("an engine that has its own way to connect")
        given = inspect.getclosurevars(pool._creator).nonlocals
        arguments, parameters = given.get("cargs_tup") or given["cargs"], dict(given["cparams"])
        is_sqlite, in_memory = engine.name == "sqlite", _is_in_memory(url)
        if in_memory and not (is_sqlite and type(pool).__name__ in _SHARING_POOLS):
            raise CannotSave("an engine whose connections each have their own database in memory")
        file, target = None, url
        if not in_memory and not parameters.get("uri"):
            # The dialect has made a relative path absolute.
            path = arguments[0] if is_sqlite else os.path.abspath(url.database)
            target = url.set(database=path)
            file = stamp_database(path, has_moved=False) if os.path.exists(path) else None
        parameters.pop("database", None)
        options = {
            "connect_args": parameters,
            "poolclass": type(pool),
            "execution_options": dict(engine.get_execution_options()),
            **_kept(engine, _OF_THE_ENGINE),
            **_kept(pool, _OF_THE_POOL),
            **_kept(engine.dialect, _OF_THE_DIALECT),
        }
        if hasattr(pool, "checkedin"):
            options["pool_size"] = pool.size()
        events = [*_listeners(engine), *_listeners(engine.dialect)]
        changes += lost("its event listeners", (event for event, _ in events))
        saved = {
            "url": url,
            "target": target,
            "file": file,
            "options": options,
            "listeners": [
                (event, listener)
                for event, listener in _listeners(pool)
                if not getattr(listener, "__module__", "").startswith("sqlalchemy.")
            ],
            "pooled": self._pooled(pool, changes) if is_sqlite else None,
        }
        return reopen.engine, (saved,)

    def _pooled(self, pool: Any, changes: list[str]) -> Call | None:
        """The connection that the next cell would be given, with its temporary tables."""
        if hasattr(pool, "_all_conns"):
            records = list(pool._all_conns)
        elif hasattr(pool, "checkedin"):
            records = list(pool._pool.queue)[:1]
        else:
            records = [vars(pool).get("connection")]
        found = [each.dbapi_connection for each in records if each and each.dbapi_connection]
        if len(found) > 1:
            changes.append("the connections of its other threads are lost")
            native, main = self._sqlite().native, threading.main_thread().ident
            found = [each for each in found if native.thread_of(each) == main]
        return self._below(found[0], changes) if found else None

    def _connection(self, connection: Any, changes: list[str]) -> Any:
        engine = connection.engine
        if connection.closed or connection.invalidated:
            raise CannotSave("a closed database connection")
        if engine.name != "sqlite" or not _is_local(engine):
            raise CannotSave("a database connection")
        below = None
        if type(engine.pool).__name__ not in _SHARING_POOLS:
            below = self._below(connection.connection.dbapi_connection, changes)
        options = dict(connection.get_execution_options())
        return reopen.connection, (engine, below, options, connection.in_transaction())

    def _below(self, connection: Any, changes: list[str]) -> Call:
        return Call(*self._sqlite().look_at(connection, changes, _ITS_FUNCTIONS))

    def _sqlite(self) -> Connections:
        return Connections(sys.modules["sqlite3"], self._save)


def _is_local(engine: Any) -> bool:
    url = engine.url
    if url.host or engine.dialect.is_async:
        return False
    if engine.name == "duckdb":
        return _is_in_memory(url) or ":" not in url.database
    return bool(engine.name == "sqlite" and engine.driver == "pysqlite")


def _is_in_memory(url: Any) -> bool:
    return not url.database or ":memory:" in url.database or url.query.get("mode") == "memory"


def _kept(holder: Any, attributes: dict[str, str]) -> dict[str, Any]:
    found = {argument: getattr(holder, name, None) for argument, name in attributes.items()}
    return {argument: value for argument, value in found.items() if value is not None}


def _listeners(target: Any) -> list[tuple[str, Any]]:
    """Those of the object, and not of its class."""
    dispatch = target.dispatch
    events = dispatch._event_names
    return [(event, each) for event in events for each in getattr(dispatch, event).listeners]
