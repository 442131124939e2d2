"""What Python's sqlite3 does not tell about a connection."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
import threading
from typing import Any, Iterator

from ..reducers import CannotSave

#: No flag of `detect_types`, and unlike any other field.
_TELLTALE = 0x5A3C7100
_HAS_MOVED, _COLUMNS = 20, 2
_URI_FLAGS = (b"immutable", b"nolock")


class Native:
    def __init__(self, sqlite3: Any) -> None:
        """The fields move between versions of Python, so they are found in a known connection."""
        with contextlib.closing(sqlite3.connect(":memory:", detect_types=_TELLTALE)) as known:
            self._detect_types = _offset(known, ctypes.c_int, _TELLTALE)
            self._thread = _offset(known, ctypes.c_ulong, threading.get_ident())
            self._callbacks = _callback_offsets(known) if sys.version_info < (3, 10) else []
        self._sqlite3 = sqlite3
        #: A Python that has SQLite built in may not export its functions.
        self._library: Any = None
        with contextlib.suppress(OSError, AttributeError):
            module = getattr(sys.modules["_sqlite3"], "__file__", None)
            library = ctypes.PyDLL("sqlite3" if sys.platform == "win32" else module)
            library.sqlite3_db_filename.restype = ctypes.c_void_p
            library.sqlite3_libversion.restype = ctypes.c_char_p
            if library.sqlite3_libversion().decode() == sqlite3.sqlite_version:
                self._library = library

    def take_over(self, connection: Any) -> dict[str, Any]:
        """Lets this thread use it. Returns the arguments that it was made with."""
        thread = ctypes.c_ulong.from_address(id(connection) + self._thread)
        made_on, thread.value = thread.value, 0
        try:
            self._sqlite3.Connection.cursor(connection)
            checks = False
        except self._sqlite3.ProgrammingError:
            checks = True
        thread.value = threading.get_ident() if made_on else 0
        detect_types = ctypes.c_int.from_address(id(connection) + self._detect_types).value
        return {"check_same_thread": checks, "detect_types": detect_types}

    @contextlib.contextmanager
    def borrowed(self, connection: Any) -> Iterator[None]:
        """Afterwards it is its own thread's again."""
        thread = ctypes.c_ulong.from_address(id(connection) + self._thread)
        made_on = thread.value
        try:
            yield
        finally:
            thread.value = made_on

    def held_by(self, connection: Any) -> list[Any]:
        """Before Python 3.10, the collector is not told."""
        fields = (id(connection) + offset for offset in self._callbacks)
        filled = (field for field in fields if ctypes.c_void_p.from_address(field).value)
        pinned = [ctypes.py_object.from_address(field).value for field in filled]
        return gc.get_referents(connection) + pinned

    def thread_of(self, connection: Any) -> int:
        return ctypes.c_ulong.from_address(id(connection) + self._thread).value

    def uri_query(self, connection: Any, database: str) -> str | None:
        """What opens the file in the same mode, and cannot create it. None if that is not known."""
        if not (library := self._library):
            return None
        handle, name = _handle(connection), database.encode()
        file = ctypes.c_void_p(library.sqlite3_db_filename(handle, name))
        flags = [flag.decode() for flag in _URI_FLAGS if library.sqlite3_uri_boolean(file, flag, 0)]
        mode = "mode=ro" if library.sqlite3_db_readonly(handle, name) else "mode=rw"
        return "&".join([mode, *(f"{flag}=1" for flag in flags)])

    def main_path(self, connection: Any) -> str | None:
        if not self._library:
            return None
        name = self._library.sqlite3_db_filename(_handle(connection), b"main")
        return ctypes.string_at(name).decode() if name else None

    def limit_columns(self, connection: Any, most: int) -> int | None:
        """Returns the limit as it was, or None if it cannot be set."""
        if hasattr(connection, "setlimit"):
            return int(self._sqlite3.Connection.setlimit(connection, _COLUMNS, most))
        if self._library:
            return int(self._library.sqlite3_limit(_handle(connection), _COLUMNS, most))
        return None

    def has_moved(self, connection: Any, database: str) -> bool | None:
        if not self._library:
            return None
        control, moved = self._library.sqlite3_file_control, ctypes.c_int()
        failed = control(_handle(connection), database.encode(), _HAS_MOVED, ctypes.byref(moved))
        return None if failed else bool(moved.value)


def _handle(connection: Any) -> ctypes.c_void_p:
    """The `sqlite3 *` is the first field in every version."""
    return ctypes.c_void_p.from_address(id(connection) + object.__basicsize__)


def _callback_offsets(known: Any) -> list[int]:
    known.set_trace_callback(id)
    known.set_authorizer(abs)
    known.set_progress_handler(len, 0)
    return [_offset(known, ctypes.c_void_p, id(each)) for each in (id, abs, len)]


def _offset(known: Any, kind: Any, value: int) -> int:
    for offset in range(object.__basicsize__, type(known).__basicsize__, ctypes.sizeof(kind)):
        if kind.from_address(id(known) + offset).value == value:
            return offset
    raise CannotSave("a database connection")
