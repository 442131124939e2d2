"""Polars."""

from __future__ import annotations

from typing import Any

from .contract import Library


class Polars(Library):
    modules = ("polars",)

    def size(self, value: Any) -> int | None:
        return int(value.estimated_size()) if hasattr(type(value), "estimated_size") else None
