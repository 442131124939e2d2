"""The temporary objects and registered frames of one DuckDB connection."""

from __future__ import annotations

import contextlib
import pickle
import re
from typing import Any

from ..reopen.duckdb import STAGING, literal
from ..reopen.sqlite import quoted
from .duckdb_queries import names_in, rows, staging
from .handles import lost


class Session:
    """What only one connection sees. COPY FROM DATABASE skips all that is temporary."""

    def __init__(self, duckdb: Any, connection: Any, changes: list[str]) -> None:
        self._duckdb, self._connection, self._changes = duckdb, connection, changes
        self._statements: list[str] = []
        self._frames: dict[str, Any] = {}
        self._left_out: list[str] = []

    def describe(self, macros: set[str]) -> dict[str, Any]:
        connection, statements = self._connection, self._statements
        for name, text, kind in self._if_known("name, value, type FROM duckdb_variables()"):
            given = "NULL" if text is None else f"CAST({literal(text)} AS {kind})"
            self._rehearse(name, f"SET VARIABLE {quoted(name)} = {given}")
        sequences = names_in(connection, "sql FROM duckdb_sequences() WHERE temporary")
        statements += map(_temporary, sequences)
        image = self._tables()
        views = "view_name, sql FROM duckdb_views() WHERE temporary AND NOT internal"
        for name, sql in rows(connection, f"{views} ORDER BY view_oid ASC"):
            self._view(name, sql)
        mine = "WHERE database_name = 'temp' AND NOT internal"
        self._left_out += macros
        self._left_out += names_in(connection, f"type_name FROM duckdb_types() {mine}")
        self._left_out += (
            name for (name,) in self._if_known("name FROM duckdb_prepared_statements()")
        )
        self._changes += lost("some of its temporary objects", self._left_out)
        return {"statements": statements, "frames": self._frames, "image": image}

    def _tables(self) -> pickle.PickleBuffer | None:
        connection = self._connection
        listing = "table_name, sql FROM duckdb_tables() WHERE temporary ORDER BY table_oid ASC"
        if not (tables := rows(connection, listing)):
            return None
        with staging(connection, None) as images:
            for name, sql in tables:
                table = quoted(name)
                # INSERT would want to leave out generated columns, which no listing marks.
                columns = names_in(connection, f"column_name FROM (DESCRIBE temp.main.{table})")
                stored = ", ".join(quoted(each) for each in columns if not _is_generated(each, sql))
                source = f"SELECT {stored} FROM temp.main.{table}"
                connection.execute(f"CREATE TABLE {STAGING}.main.{table} AS {source}")
                fill = f"INSERT INTO temp.main.{table} BY NAME FROM {STAGING}.main.{table}"
                self._statements += [_temporary(sql), fill]
        self._statements += names_in(
            connection, "sql FROM duckdb_indexes() WHERE database_name = 'temp'"
        )
        return images[0]

    def _view(self, name: str, sql: str) -> None:
        # In older versions, what was registered has no definition.
        if "pandas_scan" in (sql or self._plan(name)):
            self._frame(name)
        elif not sql or "://" in sql or "arrow_scan" in sql:
            # To make a view reads from its source.
            self._left_out.append(name)
        else:
            self._rehearse(name, _temporary(sql))

    def _plan(self, view: str) -> str:
        plan = self._connection.execute(f"EXPLAIN FROM temp.main.{quoted(view)}").fetchall()
        return str(plan).lower()

    def _frame(self, name: str) -> None:
        """DuckDB does not give back a registered DataFrame, so one with the same rows stands in."""
        connection, view = self._connection, f"temp.main.{quoted(name)}"
        with contextlib.suppress(self._duckdb.Error):
            frame = connection.execute(f"FROM {view}").df(date_as_object=True)
            connection.register(STAGING, frame)
            types = [rows(connection, f"* FROM (DESCRIBE {each})") for each in (view, STAGING)]
            connection.unregister(STAGING)
            if types[0] == types[1]:
                self._frames[name] = frame
                return
        self._left_out.append(name)

    def _rehearse(self, name: str, statement: str) -> None:
        """A failure is only a change now, where at a restore it would cost the connection."""
        try:
            self._connection.execute(statement)
            self._statements.append(statement)
        except self._duckdb.Error:
            self._left_out.append(name)

    def _if_known(self, selection: str) -> list[Any]:
        try:
            return rows(self._connection, selection)
        except self._duckdb.CatalogException:
            return []


def _temporary(definition: str) -> str:
    """Some versions leave the word out."""
    return re.sub("^CREATE (TEMP(ORARY)? )?", "CREATE OR REPLACE TEMP ", definition)


def _is_generated(column: str, definition: str) -> bool:
    name = f"(?:{re.escape(column)}|{re.escape(quoted(column))})"
    return bool(re.search(rf"(?:\(|, ){name} (?:[^,(]|\([^)]*\))* GENERATED ALWAYS", definition))
