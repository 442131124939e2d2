"""Reads what an open sqlite3 connection holds, without reaching for its files. A fork cannot.

No statement here may begin to read a file. SQLite would wait for a lock, or take the database for
an empty one and try to delete its log. Many pragmas read the schema if it is not in memory yet, so
that is made to fail at its first step. Had the user set such a pragma, it would be in memory.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import tempfile
from typing import Any

from .. import descriptors
from ..reducers import CannotSave
from ..reopen.sqlite import MOST_SERIALIZED, quoted
from ..watcher import Watcher
from . import sqlite_functions
from .handles import NO_ROLLBACK, TRANSACTION_LOST, open_as, stamp_database, take_file
from .sqlite_functions import Added
from .sqlite_native import Native

_FIRST = ("busy_timeout", "temp_store")
_OF_THE_CONNECTION = (
    "analysis_limit", "automatic_index", "cell_size_check", "checkpoint_fullfsync", "count_changes",
    "empty_result_callbacks", "foreign_keys", "full_column_names", "fullfsync",
    "ignore_check_constraints", "legacy_alter_table", "read_uncommitted", "recursive_triggers",
    "reverse_unordered_selects", "short_column_names", "threads", "trusted_schema",
    "wal_autocheckpoint", "writable_schema", "query_only",
)  # fmt: skip
_OF_A_DATABASE = ("cache_size", "secure_delete")
#: To ask for it begins a read.
_IN_MEMORY = ("max_page_count",)
_OF_A_FILE = ("journal_mode", "journal_size_limit", "locking_mode", "mmap_size", "synchronous")
#: A `journal_size_limit` that is left on each database in memory, for other connections to find.
_SEEN = 0x5A3C7100
#: Too few for the table of the schema, which is defined before the file is read.
_FEW_COLUMNS = 4
_LIMITS = range(12)
_LEGACY_TRANSACTIONS = -1
#: Inline: the bytes of a database that may be copied in memory, and compared with another's.
_MOST_COPIED, _SAMPLE, _PAGES_AT_ONCE = 2**25, 2**20, 512
_SHARED = "it has its own copy of a database that it shared with another"
_MAYBE_SHARED = "it has its own copy of a database that it may have shared with another"


class Contents:
    def __init__(
        self, sqlite3: Any, native: Native, connection: Any, changes: list[str], watcher: Watcher
    ) -> None:
        self._sqlite3, self._native, self._watcher = sqlite3, native, watcher
        self._connection, self._changes = connection, changes
        self._may_need_schema = True
        #: Its SQL functions and collations, once it has been described.
        self.added: list[Added] = []

    def describe(self) -> dict[str, Any]:
        connection, native = self._connection, self._native
        limits = self._limits(connection)
        columns = native.limit_columns(connection, _FEW_COLUMNS)
        try:
            listed = self._try(connection, "PRAGMA database_list")
            # Older versions read the schema for it, as they would have for an ATTACH.
            if not listed and (path := native.main_path(connection)):
                listed = [(0, "main", path)]
            if not any(path for _, _, path in listed):
                native.limit_columns(connection, columns or -1)
                listed = self._try(connection, "PRAGMA database_list")
            else:
                self._may_need_schema = columns is not None
            if not listed:
                raise CannotSave("a database connection")
            paths = {name: self._real(name, path) for _, name, path in listed}
            return self._describe(paths, limits)
        finally:
            native.limit_columns(connection, columns or -1)

    def _describe(self, paths: dict[str, str], limits: dict[int, int]) -> dict[str, Any]:
        connection = self._connection
        autocommit = getattr(connection, "autocommit", _LEGACY_TRANSACTIONS)
        # A database in memory has other defaults than one in a file.
        with tempfile.TemporaryDirectory(dir=self._watcher.scratch) as folder:
            fresh = self._sqlite3.connect(os.path.join(folder, "fresh"))
            with contextlib.closing(fresh):
                saved = self._settings(fresh, paths)
                self.added = self._added(fresh)
                saved["limits"] = dict(limits.items() - self._limits(fresh).items())
        in_transaction, has_files = connection.in_transaction, any(paths.values())
        # With autocommit off there is always a transaction, though it may have written nothing.
        if in_transaction and (autocommit is not False or connection.total_changes):
            self._changes.append(TRANSACTION_LOST if has_files else NO_ROLLBACK)
        databases = {}
        for name, path in paths.items():
            try:
                databases[name] = self._file(name, path) if path else self._memory(name, has_files)
            except self._sqlite3.DatabaseError:
                if name == "main" and has_files:
                    raise CannotSave("a database that cannot be read without its files") from None
                if name == "main":
                    raise CannotSave("a temporary database that has outgrown its cache") from None
                what = "temporary tables" if name == "temp" else f"tables in {name}"
                self._changes.append(f"its {what} could not be read, and are lost")
                databases[name] = {}
        return {
            **saved,
            "databases": databases,
            "isolation_level": connection.isolation_level,
            "autocommit": None if autocommit == _LEGACY_TRANSACTIONS else autocommit,
            "begin": in_transaction and not paths["main"],
        }

    def _real(self, name: str, path: str) -> str:
        """Empty if it has no file of its own. One that was deserialized has a made-up path."""
        if not path or open_as(path) or not self._may_need_schema:
            return path
        mode = self._try(self._connection, f"PRAGMA {quoted(name)}.journal_mode")
        return "" if mode == [("memory",)] else path

    def _limits(self, on: Any) -> dict[int, int]:
        return {each: on.getlimit(each) for each in _LIMITS if hasattr(on, "getlimit")}

    def _settings(self, fresh: Any, paths: dict[str, str]) -> dict[str, Any]:
        connection = self._connection

        def differing(pragmas: tuple[str, ...], prefix: str = "") -> list[str]:
            values = ((each, self._try(connection, f"PRAGMA {prefix}{each}")) for each in pragmas)
            return [
                f"PRAGMA {prefix}{pragma} = {_spelt(pragma, value[0][0])}"
                for pragma, value in values
                # The file itself records that it has a write-ahead log.
                if value not in ([], [("wal",)], self._try(fresh, f"PRAGMA {pragma}"))
            ]

        first, last = differing(_FIRST), []
        for name, path in paths.items():
            if name != "temp" and self._may_need_schema:
                pragmas = _OF_A_DATABASE + (_OF_A_FILE if path else _IN_MEMORY)
                last += differing(pragmas, f"{quoted(name)}.")
        last += differing(_OF_THE_CONNECTION)
        if self._try(connection, "SELECT 'a' LIKE 'A'") == [(0,)]:
            last.append("PRAGMA case_sensitive_like = 1")
        return {"first": first, "last": last}

    def _added(self, fresh: Any) -> list[Added]:
        def more(pragma: str, first: int) -> list[Any]:
            listings = (self._try(on, f"PRAGMA {pragma}") for on in (self._connection, fresh))
            ours, theirs = ({row[first:] for row in rows} for rows in listings)
            return sorted(ours - theirs)

        # The pragma that makes LIKE heed case adds a function.
        rows = [row for row in more("function_list", 0) if row[0] != "like"]
        collations = [sqlite_functions.collation(name) for (name,) in more("collation_list", 1)]
        return [sqlite_functions.function(*row) for row in rows] + collations

    def _file(self, name: str, path: str) -> dict[str, Any]:
        stamp = stamp_database(path, has_moved=self._native.has_moved(self._connection, name))
        query = self._native.uri_query(self._connection, name)
        if query is None:
            modes = {file.is_read_only for file in open_as(path)}
            query = "mode=rw" if modes == {False} else "mode=ro"
            if len(modes) != 1:
                self._changes.append("it is now read-only, because its mode could not be told")
        return {"file": stamp, "query": query}

    def _memory(self, name: str, has_files: bool) -> dict[str, Any]:
        connection, pragma = self._connection, f"PRAGMA {quoted(name)}"
        if not self._may_need_schema:
            raise self._sqlite3.OperationalError
        if self._watcher.is_inline:
            return self._memory_inline(name)
        if self._run(connection, f"{pragma}.journal_size_limit") == [(_SEEN,)]:
            self._changes.append(_SHARED)
        self._run(connection, f"{pragma}.journal_size_limit = {_SEEN}")
        [(pages,)] = self._run(connection, f"{pragma}.page_count")
        [(page_size,)] = self._run(connection, f"{pragma}.page_size")
        if not pages:
            return {}
        if hasattr(connection, "serialize") and pages * page_size < MOST_SERIALIZED:
            # serialize() would give zeros for pages that have gone to a file that it cannot read.
            if _may_have_spilled() and not self._is_readable(name):
                raise self._sqlite3.OperationalError
            return {"image": pickle.PickleBuffer(connection.serialize(name=name))}
        # A backup would wait for the transaction for ever. This ends only the fork's copy of it.
        if connection.in_transaction and not has_files:
            self._run(connection, "PRAGMA defer_foreign_keys = 0")
            self._run(connection, "COMMIT")
        return {"image": self._backup(name)}

    def _memory_inline(self, name: str) -> dict[str, Any]:
        """It leaves no mark and ends no transaction."""
        connection, pragma = self._connection, f"PRAGMA {quoted(name)}"
        [(pages,)] = self._run(connection, f"{pragma}.page_count")
        [(page_size,)] = self._run(connection, f"{pragma}.page_size")
        if not pages:
            return {}
        if hasattr(connection, "serialize") and pages * page_size <= _MOST_COPIED:
            image = pickle.PickleBuffer(connection.serialize(name=name))
        elif connection.in_transaction:
            raise CannotSave("a database in memory that cannot be copied during its transaction")
        else:
            image = self._backup(name)
        # Equal bytes are the only sign of a shared cache.
        seen = self._watcher.handles.setdefault(Contents, set())
        self._changes += [_MAYBE_SHARED] * ((mark := (pages, bytes(image.raw()[:_SAMPLE]))) in seen)
        seen.add(mark)
        return {"image": image}

    def _backup(self, name: str) -> pickle.PickleBuffer:
        path = os.path.join(tempfile.mkdtemp(dir=self._watcher.scratch), "image")
        with contextlib.closing(self._sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            copy.execute("PRAGMA synchronous = OFF")
            pages = _PAGES_AT_ONCE if self._watcher.is_inline else -1
            self._connection.backup(copy, pages=pages, name=name, progress=self._give_up_if_busy)
        return take_file(path)

    def _is_readable(self, name: str) -> bool:
        found = self._try(self._connection, f"PRAGMA {quoted(name)}.quick_check(1)")
        return found == [("ok",)]

    def _give_up_if_busy(self, status: int, remaining: int, total: int) -> None:
        busy, locked = 5, 6
        self._watcher.tick()
        if status in (busy, locked):
            raise self._sqlite3.OperationalError

    def _run(self, on: Any, statement: str) -> list[Any]:
        """Past a subclass's methods, and the connection's row factory."""
        return list(self._sqlite3.Cursor(on).execute(statement))

    def _try(self, on: Any, statement: str) -> list[Any]:
        try:
            return self._run(on, statement)
        except self._sqlite3.DatabaseError:
            return []


def _spelt(pragma: str, value: Any) -> Any:
    return "FAST" if (pragma, value) == ("secure_delete", 2) else value


def _may_have_spilled() -> bool:
    return any(not file.status.st_nlink for file in descriptors.regular_files().values())
