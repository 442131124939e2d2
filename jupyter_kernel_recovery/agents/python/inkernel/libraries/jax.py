"""JAX."""

from __future__ import annotations

import enum
import sys
from typing import Any

from .compiled import note_frozen_globals
from .contract import Library, Reducer, Save
from .setting import options

_PLAIN = (type(None), bool, int, float, str, enum.Enum)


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
        return _Jitted(type(jax.jit(len)), save) if hasattr(jax, "jit") else None


class _Jitted(Reducer):
    def __init__(self, kind: type, save: Save) -> None:
        self.types, self._save = (kind,), save

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if getattr(value, "_cache_size", lambda: 1)():
            note_frozen_globals(self._save, value, value)
        return NotImplemented, False
