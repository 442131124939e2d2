"""What a `with` block of the standard library leaves behind, and nobody would miss."""

from __future__ import annotations

import gc
from typing import Any, Callable

from ..objects.inert import is_closed_file
from .contract import Library


def _is_over_a_closed_file(rows: Any) -> bool:
    """A reader holds its file, and a writer that file's `write`."""
    return any(is_closed_file(getattr(part, "__self__", part)) for part in gc.get_referents(rows))


_IS_SPENT: dict[str, Callable[[Any], object]] = {
    "_csv.reader": _is_over_a_closed_file,
    "_csv.writer": _is_over_a_closed_file,
    "csv.DictReader": lambda rows: _is_over_a_closed_file(rows.reader),
    "csv.DictWriter": lambda rows: _is_over_a_closed_file(rows.writer),
    "concurrent.futures.thread.ThreadPoolExecutor": lambda pool: pool._shutdown,
    "concurrent.futures.process.ProcessPoolExecutor": lambda pool: pool._shutdown_thread,
    "multiprocessing.pool.Pool": lambda pool: pool._state == "TERMINATE",
    "multiprocessing.pool.ThreadPool": lambda pool: pool._state == "TERMINATE",
    "socket.socket": lambda socket: socket.fileno() < 0,
    "tarfile.TarFile": lambda archive: archive.closed,
    "zipfile.ZipFile": lambda archive: archive.fp is None,
}


class Spent(Library):
    modules = tuple({name.partition(".")[0] for name in _IS_SPENT})

    def is_spent(self, value: Any) -> bool:
        kind = type(value)
        test = _IS_SPENT.get(f"{kind.__module__}.{kind.__qualname__}")
        return bool(test and test(value))
