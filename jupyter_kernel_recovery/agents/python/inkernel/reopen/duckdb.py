"""DuckDB's databases and connections."""

from __future__ import annotations

import contextlib
import importlib
import os
import tempfile
from typing import Any, Iterator

from .sqlite import quoted
from .stamps import checked

STAGING = "kernel_recovery_staging"


def instance(saved: dict[str, Any]) -> list[Any]:
    """What connections share. It gives a list, in which the first of them waits to be taken."""
    duckdb, (first, *attached) = importlib.import_module("duckdb"), saved["databases"]
    if "file" in first:
        made = duckdb.connect(checked(first["file"]), read_only=first["read_only"])
    else:
        made = duckdb.connect()
    for extension in saved["extensions"]:
        # Unlike a query that needs it, this never downloads one.
        made.execute(f"LOAD {quoted(extension)}")
    for database in attached:
        path = checked(database["file"]) if "file" in database else ":memory:"
        mode = "READ_ONLY" if database["read_only"] else "READ_WRITE"
        # A live kernel may still have the instance of that file, with all that is attached to it.
        attach = "ATTACH IF NOT EXISTS" if "file" in database else "ATTACH"
        made.execute(f"{attach} {literal(path)} AS {quoted(database['name'])} ({mode})")
    for database in saved["databases"]:
        if "image" in database:
            with _staged(made, database["image"]):
                made.execute(f"COPY FROM DATABASE {STAGING} TO {quoted(database['name'])}")
    for statement in saved["settings"]:
        made.execute(statement)
    return [made, False]


def connection(shared: list[Any], saved: dict[str, Any]) -> Any:
    first, is_taken = shared
    made = first.cursor() if is_taken else first
    shared[1] = True
    for name, frame in saved["frames"].items():
        made.register(name, frame)
    with _staged(made, saved["image"]) if saved["image"] else contextlib.nullcontext():
        for statement in saved["statements"]:
            made.execute(statement)
    if saved["begin"]:
        made.begin()
    return made


def closed_connection() -> Any:
    made = importlib.import_module("duckdb").connect()
    made.close()
    return made


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextlib.contextmanager
def _staged(on: Any, image: Any) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "image")
        with open(path, "wb") as file:
            file.write(image)
        on.execute(f"ATTACH {literal(path)} AS {STAGING} (READ_ONLY)")
        try:
            yield
        finally:
            on.execute(f"DETACH {STAGING}")
