"""A manifest's `variables`, while they are being saved. As dicts they take three times the room."""

from __future__ import annotations

from typing import Any, Iterator

_KEYS = ("name", "cell", "cell_id", "buffers", "needs", "copy", "memory")


class Entries:
    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        #: The variables into whose memos later ones refer.
        self.exporters: set[str] = set()

    def add(self, entry: dict[str, Any]) -> None:
        pickle = entry["pickle"]
        self._rows.append((*map(entry.get, _KEYS), pickle.get("inline", pickle)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self._rows:
            pickle = {"inline": row[-1]} if type(row[-1]) is str else row[-1]
            yield dict(zip(_KEYS, row), pickle=pickle, exports=row[0] in self.exporters)
