"""A manifest's `variables`, while they are being saved. As dicts they take three times the room."""

from __future__ import annotations

from typing import Any, Container, Iterator

_KEYS = ("name", "cell", "cell_id", "buffers", "needs", "copy", "memory")


class Entries:
    def __init__(self, exporters: Container[str]) -> None:
        """`exporters` are the variables into whose memos later ones refer."""
        self._rows: list[tuple[Any, ...]] = []
        self._exporters = exporters

    def add(self, entry: dict[str, Any], role: str | None) -> None:
        pickle = entry["pickle"]
        self._rows.append((*map(entry.get, _KEYS), role, pickle.get("inline", pickle)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for *row, role, pickle in self._rows:
            entry = dict(zip(_KEYS, row), exports=row[0] in self._exporters)
            entry["pickle"] = {"inline": pickle} if type(pickle) is str else pickle
            yield {**entry, "role": role} if role else entry
