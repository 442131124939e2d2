"""xarray."""

from __future__ import annotations

from typing import Any

from .contract import Library, nbytes


class Xarray(Library):
    modules = ("xarray",)

    def size(self, value: Any) -> int | None:
        return nbytes(value)
