"""How to pickle what a plain pickle would get wrong, and what to refuse."""

from __future__ import annotations

import contextlib
import functools
import io
import linecache
import sys
import types
from typing import Any

from . import rebuild


class CannotSave(Exception):
    """The message is the reason that the user reads."""


#: By the module and name of a class or of any of its bases.
_REFUSED = {
    "builtins.generator": "a generator",
    "builtins.coroutine": "a coroutine",
    "builtins.async_generator": "a generator",
    "_thread.lock": "a lock",
    "_thread.RLock": "a lock",
    "threading.Thread": "a thread",
    "concurrent.futures._base.Executor": "a pool of workers",
    "multiprocessing.pool.Pool": "a pool of workers",
    "multiprocessing.process.BaseProcess": "a process",
    "subprocess.Popen": "a process",
    "_socket.socket": "a socket",
    "sqlite3.Connection": "a database connection",
    "sqlite3.Cursor": "a database connection",
    "multiprocessing.connection._ConnectionBase": "an open connection",
    "multiprocessing.managers.BaseProxy": "an open connection",
    "comm.base_comm.BaseComm": "a live widget",
    "weakref.finalize": "a finalizer",
    "mmap.mmap": "a memory mapping",
    "multiprocessing.shared_memory.SharedMemory": "shared memory",
    "multiprocessing.shared_memory.ShareableList": "shared memory",
    "cupy.ndarray": "GPU memory",
}
_CACHED = type(functools.lru_cache(maxsize=1)(len))
_FUNCTION_ATTRIBUTES = (
    "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__",
    "__annotations__", "__dict__",
)  # fmt: skip


@functools.lru_cache(maxsize=None)
def refusal(kind: type) -> str | None:
    if issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
        return "an open file"
    names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    return next((_REFUSED[name] for name in names if name in _REFUSED), None)


def reduce_code(value: Any, namespace: dict[str, Any], secret: set[str]) -> Any:
    """Modules, closures and the user's functions, which must see the live globals again."""
    kind = type(value)
    if kind is types.FunctionType and value.__globals__ is namespace:
        attributes = {name: getattr(value, name) for name in _FUNCTION_ATTRIBUTES}
        source = linecache.cache.get(value.__code__.co_filename, ())
        lines = source[2] if len(source) == 4 else None
        # The source is that of its whole cell, which may spell out a secret's value.
        if lines and any(name in line for name in secret for line in lines):
            lines = None
        state = (attributes, lines)
        arguments = (value.__code__, namespace, value.__closure__)
        return rebuild.function, arguments, state, None, None, rebuild.fill_function
    if kind is types.CellType:
        # The cell itself is pickled, so that closures which shared it still do.
        try:
            contents: tuple[Any, ...] = (value.cell_contents,)
        except ValueError:
            contents = ()
        return rebuild.cell, (), contents, None, None, rebuild.fill_cell
    if kind is _CACHED and value.__module__ == "__main__":
        parameters = getattr(value, "cache_parameters", None)
        size = {"maxsize": value.cache_info().maxsize}
        return rebuild.cached, (value.__wrapped__, parameters() if parameters else size)
    if issubclass(kind, types.ModuleType) and id(sys.modules.get(value.__name__)) == id(value):
        prefix = value.__name__ + "."
        public = [
            name for name in sys.modules.copy() if name.startswith(prefix) and "._" not in name
        ]
        return rebuild.module, (value.__name__, public)
    return NotImplemented


class Frames:
    """Under copy-on-write, pandas frames may hold one array, and track that in a way that a
    pickle forgets. Loaded as they are, a write to one would change the others."""

    def __init__(self) -> None:
        pandas: Any = sys.modules.get("pandas")
        self.types: tuple[type, ...] = ()
        with contextlib.suppress(AttributeError):
            if int(pandas.__version__.split(".")[0]) >= 3 or pandas.options.mode.copy_on_write:
                self.types = (pandas.DataFrame, pandas.Series)

    def reduce(self, value: Any) -> Any:
        reduction = value.__reduce_ex__(5)
        state = reduction[2] if len(reduction) > 2 else None
        if not (isinstance(state, dict) and "_mgr" in state):
            return reduction
        plain = next(kind for kind in self.types if isinstance(value, kind))
        # A slice has array objects of its own, over the same memory.
        own = plain(value, copy=False).iloc[0 : len(value)]
        own.index = value.index
        return (*reduction[:2], {**state, "_mgr": own.__getstate__()["_mgr"]}, *reduction[3:])
