"""DuckDB. A fork has none of its threads, but the thread that runs a query also works on it."""

from __future__ import annotations

import contextlib
import functools
import sys
from dataclasses import dataclass
from typing import Any

from .. import descriptors, rebuild
from ..reducers import CannotSave
from ..reopen import duckdb as reopen
from ..reopen.duckdb import STAGING, literal
from ..reopen.sqlite import quoted
from .contract import Library, Reducer, Save
from .duckdb_queries import names_in, records, rows, staging
from .duckdb_session import Session
from .handles import NO_ROLLBACK, ROWS_LOST, TRANSACTION_LOST, Call, Handles, lost, stamp_database
from .setting import Setting

_RELATION = "a DuckDB relation, which is a query and not its result"
_OWN_LOST = (
    "it has its databases as last committed, without any temporary tables, registered frames, "
    "unread rows or settings of its own"
)
#: An empty database of this name is attached to each instance, for other connections to find.
_SEEN = "kernel_recovery_seen_"
#: They follow from how the database is opened.
_DERIVED = ("access_mode", "temp_directory", "max_temp_directory_size", "schema", "duckdb_api")
#: To set one of these may create or empty a file.
_NAME_A_FILE = ("log_query_path", "profile_output", "profiling_output", "http_logging_output")
#: Once set, they would refuse the rest of a restore.
_RESTRICT = ("enable_external_access", "lock_configuration", "disabled_filesystems")
_QUIET = (
    "PRAGMA disable_progress_bar",
    "SET enable_progress_bar = false",
    "PRAGMA disable_profiling",
)
_DEFAULT_CALLS = ("sql", "query", "execute", "executemany", "register", "set_default_connection")


@dataclass(frozen=True)
class _Default:
    """To ask for the default connection may make it, with its threads. So the reducer does that."""


def _set_default(duckdb: Any, connection: Any) -> None:
    if not hasattr(duckdb, "set_default_connection"):
        raise CannotSave("this version of DuckDB cannot be given a default connection")
    duckdb.set_default_connection(connection)


class DuckDB(Library):
    modules = ("duckdb", "_duckdb")
    settings = (
        Setting(
            "DuckDB's default connection",
            "duckdb",
            read=lambda duckdb: _Default(),
            write=_set_default,
            covers=tuple(f"duckdb.{call}" for call in _DEFAULT_CALLS),
            is_compared=False,
            is_made_by_asking=True,
        ),
    )

    def refusal(self, kind: type) -> str | None:
        """Its module differs between versions."""
        return _RELATION if kind.__name__ == "DuckDBPyRelation" else None

    def reducer(self, save: Save) -> Reducer | None:
        duckdb = sys.modules.get("duckdb")
        return _Connections(duckdb, save) if hasattr(duckdb, "DuckDBPyConnection") else None


class _Connections(Handles):
    def __init__(self, duckdb: Any, save: Save) -> None:
        super().__init__(save, duckdb.DuckDBPyConnection, _Default)
        self._duckdb = duckdb
        #: By the path of its first database, or by the name of the mark that it was given.
        self._instances: dict[str, Call] = {}

    @functools.cached_property
    def _fresh(self) -> Any:
        return self._duckdb.connect()

    @functools.cached_property
    def _built_in(self) -> set[str]:
        return _functions(self._fresh)["system"]

    def look_at(self, value: Any, changes: list[str]) -> Any:
        duckdb = self._duckdb
        if type(value) is _Default:
            return self._default()
        is_inline = self._watcher.is_inline
        with contextlib.nullcontext() if is_inline else descriptors.failing_quietly():
            try:
                if is_inline:
                    return self._through_a_cursor(value, changes)
                changes += [ROWS_LOST] * self._has_unread_rows(value)
                return self._connection(value, changes)
            except duckdb.ConnectionException:
                return reopen.closed_connection, ()
            except duckdb.Error as error:
                said = str(error).partition("\n")[0][:120]
                raise CannotSave(f"a DuckDB database that could not be copied ({said})") from None

    def _through_a_cursor(self, value: Any, changes: list[str]) -> Any:
        """A query of ours on the user's connection would end the result that it is reading."""
        cursor = value.cursor()
        self._watcher.afterwards(functools.partial(_tidy, cursor))
        self._watcher.to_hurry(cursor.interrupt)
        changes.append(_OWN_LOST)
        make, (instance, session) = self._connection(cursor, changes)
        return make, (instance, {**session, "statements": []})

    def _default(self) -> Any:
        found = self._duckdb.default_connection
        # Before 1.2 it is the connection itself.
        connection = found() if callable(found) else found
        instances = len(self._instances)
        reduction, changes = self.seen(connection)
        # If it adds no instance, then a variable holds it, or a cursor of it.
        if len(self._instances) > instances and not changes and _is_untouched(*reduction[1]):
            connection = None
        return rebuild.same, (connection,)

    def _has_unread_rows(self, value: Any) -> bool:
        # Nobody misses what an INSERT or a CREATE answers.
        if [column[0] for column in value.description or ()] in ([], ["Count"], ["Success"]):
            return False
        try:
            return value.fetchone() is not None
        except self._duckdb.InvalidInputException:
            return False
        except self._duckdb.Error:
            return True

    def _connection(self, value: Any, changes: list[str]) -> Any:
        try:
            in_transaction = rows(value, "txid_current()") == rows(value, "txid_current()")
        except self._duckdb.TransactionException:
            # It had failed, so a rollback is all that could have followed.
            value.rollback()
            in_transaction = False
        databases = records(
            value, "duckdb_databases() WHERE NOT internal ORDER BY database_oid ASC"
        )
        names = (each["database_name"] for each in databases)
        key = databases[0]["path"] or next((name for name in names if name.startswith(_SEEN)), "")
        is_kept = key not in self._instances and not any(each["path"] for each in databases)
        if in_transaction:
            # Only the fork's copy of it ends. One transaction cannot write to two databases.
            value.execute("COMMIT" if is_kept else "ROLLBACK")
            changes.append(NO_ROLLBACK if is_kept else TRANSACTION_LOST)
        shared, own = self._settings(value, changes)
        functions = _functions(value)
        if key not in self._instances:
            if not key:
                key = f"{_SEEN}{len(self._instances)}"
                value.execute(f"ATTACH ':memory:' AS {key}")
            saved = {**self._instance(value, databases, functions, changes), "settings": shared}
            self._instances[key] = Call(reopen.instance, (saved,))
        session = Session(self._duckdb, value, changes).describe(functions.get("temp", set()))
        session.update(statements=own + session["statements"], begin=in_transaction and is_kept)
        return reopen.connection, (self._instances[key], session)

    def _settings(self, value: Any, changes: list[str]) -> tuple[list[str], list[str]]:
        """The statements that set those of the instance, and those of the connection."""
        listing = "name, value, scope FROM duckdb_settings()"
        defaults = {name: setting for name, setting, _ in rows(self._fresh, listing)}
        statements: dict[bool, list[str]] = {True: [], False: []}
        left_out = []
        for name, setting, scope in rows(value, listing):
            if name in _DERIVED or setting == defaults.get(name, setting):
                continue
            # It may name a schema that only the user's database has.
            if name == "search_path" or self._can_be_set(name, setting):
                statements[scope == "GLOBAL"].append(f"SET {quoted(name)} = {literal(setting)}")
            # Cursors differ from connections in this one, and without ipywidgets it cannot be set.
            elif name != "enable_progress_bar":
                left_out.append(name)
        changes += lost("some of its settings", left_out)
        # In a notebook, a slow query of ours would otherwise try to show a widget.
        for statement in _QUIET:
            with contextlib.suppress(self._duckdb.Error):
                value.execute(statement)
        return statements[True], statements[False]

    def _can_be_set(self, name: str, setting: str | None) -> bool:
        if setting is None or name in (*_NAME_A_FILE, *_RESTRICT):
            return False
        try:
            self._duckdb.connect().execute(f"SET {quoted(name)} = {literal(setting)}")
        except self._duckdb.Error:
            return False
        return True

    def _instance(
        self, value: Any, databases: list[Any], functions: dict[str, set[str]], changes: list[str]
    ) -> dict[str, Any]:
        saved: list[dict[str, Any]] = []
        left_out = []
        for database in databases:
            name, path = database["database_name"], database["path"]
            entry = {"name": name, "read_only": bool(database.get("readonly"))}
            if database["type"] != "duckdb" or database.get("encrypted") or "://" in (path or ""):
                if not saved:
                    raise CannotSave("a connection to a remote, encrypted or foreign database")
                left_out.append(name)
                continue
            if path:
                entry["file"] = stamp_database(path)
            elif functions.get(name) or _has_objects(value, name):
                with staging(value, self._watcher.scratch) as images:
                    value.execute(f"COPY FROM DATABASE {quoted(name)} TO {STAGING}")
                entry["image"] = images[0]
            saved.append(entry)
        changes += lost("the remote, encrypted or foreign databases attached to it", left_out)
        loaded = "extension_name FROM duckdb_extensions() WHERE loaded"
        extensions = sorted(set(names_in(value, loaded)) - set(names_in(self._fresh, loaded)))
        # An extension adds functions, so they are compared with those of a database that has it.
        like = self._duckdb.connect() if extensions else self._fresh
        for extension in extensions:
            like.execute(f"LOAD {quoted(extension)}")
        added = functions["system"] - (_functions(like)["system"] if extensions else self._built_in)
        changes += lost("the Python functions that were added to it", added)
        secrets = names_in(value, "name FROM duckdb_secrets() WHERE NOT persistent")
        changes += lost("its secrets", secrets)
        changes += lost("the file systems that were added to it", _file_systems(value, like))
        return {"databases": saved, "extensions": extensions}


def _tidy(cursor: Any) -> None:
    for name in names_in(cursor, "database_name FROM duckdb_databases()"):
        if name == STAGING or name.startswith(_SEEN):
            cursor.execute(f"DETACH {quoted(name)}")
    cursor.close()


def _is_untouched(instance: Call, session: dict[str, Any]) -> bool:
    (saved,) = instance.reduction[1]
    first, *attached = saved["databases"]
    parts = (attached, saved["settings"], saved["extensions"], *session.values())
    return not any(parts) and not {"file", "image"} & first.keys()


def _has_objects(connection: Any, database: str) -> bool:
    kinds = ("tables", "views", "schemas", "types")
    its = f"WHERE database_name = {literal(database)}"
    listings = [f"duckdb_{kind}() {its} AND NOT internal" for kind in kinds]
    listings.insert(1, f"duckdb_sequences() {its}")
    return any(rows(connection, f"1 FROM {listing} LIMIT 1") for listing in listings)


def _functions(connection: Any) -> dict[str, set[str]]:
    """By database. Those written in Python count as built in. It is the slowest of the listings."""
    listing = "DISTINCT database_name, function_name FROM duckdb_functions()"
    found: dict[str, set[str]] = {}
    for database, name in rows(
        connection, f"{listing} WHERE database_name = 'system' OR NOT internal"
    ):
        found.setdefault(database, set()).add(name)
    return found


def _file_systems(connection: Any, like: Any) -> set[str]:
    return set(connection.list_filesystems()) - set(like.list_filesystems())
