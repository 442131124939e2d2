"""JAX."""

from __future__ import annotations

import enum
import importlib
import sys
from typing import Any

from ..reducers import NOT_READY, CannotSave
from .compiled import note_frozen_globals
from .contract import Library, Reducer, Save
from .pieces import LARGE, TOO_LARGE
from .setting import options

_PLAIN = (type(None), bool, int, float, str, enum.Enum)
_MOST_COPIED = 2**26


def array(values: Any) -> Any:
    """Stored."""
    return importlib.import_module("jax").device_put(values)


def _read_config(jax: Any) -> dict[str, Any]:
    return {name: value for name, value in jax.config.values.items() if isinstance(value, _PLAIN)}


class Jax(Library):
    modules = ("jax", "jaxlib")
    settings = (
        # Without `jax_enable_x64`, an array would load with half its precision.
        options(
            "JAX's config",
            "jax",
            _read_config,
            lambda jax, name, value: jax.config.update(name, value),
            ("jax.config.update",),
            is_early=True,
        ),
    )

    def reducer(self, save: Save) -> Reducer | None:
        jax: Any = sys.modules.get("jax")
        return _Objects(jax, save) if hasattr(jax, "jit") else None


class _Objects(Reducer):
    def __init__(self, jax: Any, save: Save) -> None:
        self._jitted, self._save = type(jax.jit(len)), save
        self.types = (self._jitted, jax.Array)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if type(value) is self._jitted:
            if getattr(value, "_cache_size", lambda: 1)():
                note_frozen_globals(self._save, value, value)
        # The threads that were computing it are not in the fork, so a read would wait for ever.
        elif hasattr(type(value), "is_ready") and not value.is_ready():
            raise CannotSave(NOT_READY, value)
        elif self._save.watcher.is_inline and value.nbytes > LARGE:
            return self._reduce_large(value), False
        return NotImplemented, False

    def _reduce_large(self, value: Any) -> Any:
        """Its own pickle has a copy of it."""
        if any(device.platform != "cpu" for device in value.devices()):
            raise CannotSave("GPU memory", value)
        numpy = sys.modules["numpy"]
        if isinstance(value.dtype, numpy.dtype) and not value.weak_type:
            return array, (numpy.asarray(value),)
        if value.nbytes > _MOST_COPIED:
            raise CannotSave(TOO_LARGE, value)
        return NotImplemented
