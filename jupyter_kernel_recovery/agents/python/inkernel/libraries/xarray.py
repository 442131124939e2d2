"""xarray."""

from __future__ import annotations

from typing import Any

from .contract import Library, nbytes
from .setting import options


class Xarray(Library):
    modules = ("xarray",)
    harmless = ("xarray.register_*",)
    settings = (
        options(
            "xarray's options",
            "xarray",
            lambda xarray: dict(xarray.get_options()),
            lambda xarray, key, value: xarray.set_options(**{key: value}),
            ("xarray.set_options",),
        ),
    )

    def size(self, value: Any) -> int | None:
        return nbytes(value)
