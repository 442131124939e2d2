"""Reads listings and whole databases out of a DuckDB connection."""

from __future__ import annotations

import contextlib
import os
import pickle
import tempfile
from typing import Any, Iterator

from ..reopen.duckdb import STAGING, literal
from .handles import take_file


def rows(connection: Any, selection: str) -> list[Any]:
    return list(connection.execute(f"SELECT {selection}").fetchall())


def names_in(connection: Any, selection: str) -> list[str]:
    return [name for (name,) in rows(connection, selection)]


def records(connection: Any, source: str) -> list[dict[str, Any]]:
    """The columns differ between versions."""
    found = rows(connection, f"* FROM {source}")
    return [dict(zip((column[0] for column in connection.description), row)) for row in found]


@contextlib.contextmanager
def staging(connection: Any, scratch: str | None) -> Iterator[list[pickle.PickleBuffer]]:
    """Attaches an empty database. Afterwards the list holds its bytes."""
    images: list[pickle.PickleBuffer] = []
    path = os.path.join(tempfile.mkdtemp(dir=scratch), "image")
    connection.execute(f"ATTACH {literal(path)} AS {STAGING} (READ_WRITE)")
    try:
        yield images
        connection.execute(f"CHECKPOINT {STAGING}")
    finally:
        connection.execute(f"DETACH {STAGING}")
    images.append(take_file(path))
