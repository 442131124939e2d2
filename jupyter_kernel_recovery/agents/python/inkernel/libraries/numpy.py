"""NumPy. How its arrays are pickled is in `numpy_arrays`."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from .. import rebuild
from . import numpy_pieces
from .contract import Library, Reducer, Save, nbytes
from .numpy_arrays import Arrays
from .setting import Setting, accessors


def _read_errors(numpy: Any) -> tuple[Any, Any]:
    return numpy.geterr(), numpy.geterrcall()


def _write_errors(numpy: Any, state: tuple[Any, Any]) -> None:
    numpy.seterr(**state[0])
    numpy.seterrcall(state[1])


def _read_generator(random: Any) -> Any:
    """`capture_state` has the usual one."""
    generator = random.get_bit_generator()
    return None if type(generator) is random.MT19937 else generator


class NumPy(Library):
    modules = ("numpy",)
    #: What `from numpy.random import rand` and the like are bound to.
    singletons = ("numpy.random.mtrand._rand",)
    harmless = ("numpy.random.*",)
    settings = (
        Setting(
            "NumPy's print options",
            "numpy",
            lambda numpy: numpy.get_printoptions(),
            lambda numpy, options: numpy.set_printoptions(**options),
            ("numpy.set_printoptions",),
        ),
        Setting("NumPy's error handling", "numpy", _read_errors, _write_errors, ("numpy.seterr*",)),
        accessors("NumPy's buffer size", "numpy", {"setbufsize": "getbufsize"}),
        Setting(
            "NumPy's bit generator",
            "numpy.random",
            _read_generator,
            lambda random, generator: random.set_bit_generator(generator),
            ("numpy.random.set_bit_generator",),
        ),
    )
    is_plain = True
    plain_loaders = (
        "numpy.dtype",
        "numpy.ndarray",
        f"{rebuild.__name__}.array",
        f"{rebuild.__name__}.view",
        f"{numpy_pieces.__name__}.viewed",
        *(
            f"numpy.{core}.{name}"
            for core in ("core", "_core")
            for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
        ),
    )

    def size(self, value: Any) -> int | None:
        return 0 if type(value).__name__ == "memmap" else nbytes(value)

    def has_no_identity(self, kind: type) -> bool:
        return str(kind.__module__).startswith("numpy.dtype") or kind.__name__ in ("ufunc", "dtype")

    def is_immutable(self, value: Any) -> bool:
        numpy: Any = sys.modules["numpy"]
        # A record of a structured array is a view of it.
        return isinstance(value, (numpy.generic, numpy.dtype)) and not isinstance(value, numpy.void)

    def reducer(self, save: Save) -> Reducer:
        """Even if NumPy is not loaded, since array-likes may still have to be refused."""
        return Arrays(sys.modules.get("numpy"), save)

    def allocate(self, blob: dict[str, Any]) -> tuple[Any, memoryview] | None:
        if not (layout := blob.get("array")):
            return None
        array = importlib.import_module("numpy").zeros(**layout)
        return array, memoryview(array.reshape(-1, order=layout["order"]).view("u1"))

    def capture_state(self) -> dict[str, Any]:
        with contextlib.suppress(KeyError, AttributeError, ValueError, TypeError):
            name, keys, *rest = sys.modules["numpy.random"].get_state()
            return {"numpy_random": [name, keys.tolist(), *rest]}
        return {"numpy_random": None}

    def apply_state(self, process: dict[str, Any]) -> None:
        if process["numpy_random"]:
            with contextlib.suppress(ImportError):
                importlib.import_module("numpy.random").set_state(tuple(process["numpy_random"]))
