"""PyArrow."""

from __future__ import annotations

from typing import Any

from .contract import Library, nbytes


class PyArrow(Library):
    modules = ("pyarrow",)

    def size(self, value: Any) -> int | None:
        return nbytes(value)

    def is_immutable(self, value: Any) -> bool:
        data = ("Array", "ChunkedArray", "Table", "RecordBatch", "Schema", "DataType")
        return any(base.__name__ in data for base in type(value).__mro__)
