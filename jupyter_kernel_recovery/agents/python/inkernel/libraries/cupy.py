"""CuPy. A fork cannot read the GPU."""

from __future__ import annotations

from typing import ClassVar

from .contract import Library


class CuPy(Library):
    modules = ("cupy",)
    refused: ClassVar[dict[str, str]] = {"cupy.ndarray": "GPU memory"}
