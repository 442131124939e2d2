"""Pickles a value again if it was too deep, or if something else changed it meanwhile."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, TypeVar

from .chunks import ChunkStore
from .reducers import CannotSave
from .watcher import Watcher

NEVER_STILL = "another thread or task kept changing it while it was being saved"
_MOST_REPEATS = 4

T = TypeVar("T")


def write_whole(
    write: Callable[[], T], entry: dict[str, Any], store: ChunkStore, watcher: Watcher
) -> T:
    """Each call of `write` fills in the entry anew."""
    untorn = partial(_write_untorn, write, entry, store, watcher)
    attempt = untorn if watcher.is_restless(entry["name"]) else write
    try:
        return attempt()
    except RecursionError:
        if not watcher.go_deeper():
            raise
    except RuntimeError as error:
        if not (watcher.is_inline and _was_resized(error)):
            raise
        attempt = untorn
    store.begin_variable(entry["name"])
    return attempt()


def _write_untorn(
    write: Callable[[], T], entry: dict[str, Any], store: ChunkStore, watcher: Watcher
) -> T:
    """Either nothing else runs meanwhile, or it is the same twice in a row."""
    before = None
    for _ in range(_MOST_REPEATS):
        has_stood_still = watcher.watch()
        try:
            made = write()
            if has_stood_still() or before == (entry["pickle"], entry["buffers"]):
                return made
            before = entry["pickle"], entry["buffers"]
        except RuntimeError as error:
            if not _was_resized(error):
                raise
        store.begin_variable(entry["name"])
    raise CannotSave(NEVER_STILL)


def _was_resized(error: RuntimeError) -> bool:
    return str(error).endswith("during iteration")
