"""SQLAlchemy's engines on local databases, and their connections."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Iterator

from .stamps import checked


def engine(saved: dict[str, Any]) -> Any:
    sqlalchemy, url = importlib.import_module("sqlalchemy"), saved["url"]
    absolute = url.set(database=checked(saved["file"])) if saved["file"] else saved["target"]
    made = sqlalchemy.create_engine(absolute, **saved["options"])
    made.url = url
    for event, listener in saved["listeners"]:
        sqlalchemy.event.listen(made.pool, event, listener)
    if saved["pooled"] is not None:
        with _connecting_to(made, saved["pooled"]):
            made.raw_connection().close()
    return made


def with_options(of: Any, options: dict[str, Any]) -> Any:
    return of.execution_options(**options)


def connection(of: Any, below: Any, options: dict[str, Any], begin: bool) -> Any:
    """`below` is None where the pool has the one connection that all share."""
    with contextlib.ExitStack() as stack:
        if below is not None:
            # The pool makes a new connection only once it has no idle one.
            for _ in range(getattr(of.pool, "checkedin", int)()):
                stack.callback(of.raw_connection().close)
            stack.enter_context(_connecting_to(of, below))
        made = of.connect().execution_options(**options)
    if begin:
        made.begin()
    return made


@contextlib.contextmanager
def _connecting_to(made: Any, below: Any) -> Iterator[None]:
    made.dialect.connect = lambda *_, **__: below
    try:
        yield
    finally:
        del made.dialect.connect
