"""Python's standard library."""

from __future__ import annotations

import array
import concurrent.futures
import datetime
import decimal
import io
import pickle
import random
from typing import Any, ClassVar, Iterator

from ..objects import sets
from ..reducers import CannotSave
from .contract import Library, Reducer, Save
from .pieces import LARGE, PIECE

_VALUES = (
    datetime.tzinfo, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, type(...),
)  # fmt: skip
_PATHS = "Path PosixPath WindowsPath PurePath PurePosixPath PureWindowsPath"
_PLAIN_LOADERS = {
    "builtins": "bool int float complex str bytes bytearray tuple list dict set frozenset range "
    "slice Ellipsis",
    "array": "array _array_reconstructor",
    "collections": "ChainMap Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "pathlib": _PATHS,
    # Where Python 3.13 has them.
    "pathlib._local": _PATHS,
    "types": "SimpleNamespace",
    "uuid": "UUID",
    sets.__name__: "fill frozen",
    __name__: "typed_array",
}


def typed_array(typecode: str, data: Any) -> Any:
    """Stored."""
    made = array.array(typecode)
    made.frombytes(data)
    return made


class Standard(Library):
    modules = ("builtins", "collections", "datetime", "decimal", "fractions", "pathlib")
    refused: ClassVar[dict[str, str]] = {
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
        "_asyncio.Future": "a task or future of asyncio",
        "weakref.finalize": "a finalizer",
        "mmap.mmap": "a memory mapping",
        "multiprocessing.shared_memory.SharedMemory": "shared memory",
        "multiprocessing.shared_memory.ShareableList": "shared memory",
    }
    #: The last is what `from random import randint` and the like are bound to.
    singletons = ("os.environ", "sys.path", "sys.modules", "dataclasses.MISSING", "random._inst")
    covers = ("os.environ", "os.environ.*", "sys.path", "sys.path.*")
    harmless = ("random.*", "sys.modules.*")
    is_plain = True
    plain_loaders = tuple(
        f"{module}.{name}" for module, names in _PLAIN_LOADERS.items() for name in names.split()
    )

    def refusal(self, kind: type) -> str | None:
        if issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
            return "an open file"
        return super().refusal(kind)

    def has_no_identity(self, kind: type) -> bool:
        return issubclass(kind, _VALUES) or kind.__name__ == "cython_function_or_method"

    def is_immutable(self, value: Any) -> bool:
        kind = type(value)
        return kind in (type(None), bool, int, float, complex, str, bytes, range, slice) or (
            kind.__module__.startswith(("datetime", "decimal", "fractions", "pathlib"))
        )

    def reducer(self, save: Save) -> Reducer:
        return _Futures()

    def inline_reducer(self, save: Save) -> Reducer:
        return _Arrays(save)

    def capture_state(self) -> dict[str, Any]:
        return {"random": random.getstate()}

    def apply_state(self, process: dict[str, Any]) -> None:
        version, keys, gauss = process["random"]
        random.setstate((version, tuple(keys), gauss))


class _Arrays(Reducer):
    types = (array.array,)

    def __init__(self, save: Save) -> None:
        self._save = save
        self._pending: tuple[Any, Any] = None, None

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        size = len(value) * value.itemsize
        if type(value) is not array.array or size <= LARGE:
            return NotImplemented, False
        self._save.note_memory(size)
        # While there was a view of it, it could not grow.
        self._pending = buffer, _ = pickle.PickleBuffer(bytearray()), value
        return (typed_array, (value.typecode, buffer)), False

    def pieces(self, buffer: pickle.PickleBuffer) -> Iterator[memoryview] | None:
        its_buffer, value = self._pending
        if buffer is not its_buffer:
            return None
        step = PIECE // value.itemsize
        return (memoryview(value[i : i + step]).cast("B") for i in range(0, len(value), step))


class _Futures(Reducer):
    types = (concurrent.futures.Future,)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if not value._state.startswith(("FINISHED", "CANCELLED")):
            raise CannotSave("a future whose work is not done", value)
        return NotImplemented, False
