"""What each finished pickle holds, so that later ones can refer into it.

It also keeps their temporary objects alive, so that no id is used again.
"""

from __future__ import annotations

from typing import Any

#: A pickler takes kilobytes, and the copy of a large memo takes more than the pickler.
_FEW = 64


class Memos:
    def __init__(self) -> None:
        #: The objects of a small pickle, in the order of its memo.
        self._small: dict[str, tuple[Any, ...]] = {}
        self._picklers: dict[str, Any] = {}
        self._copied: dict[str, dict[int, tuple[int, Any]]] = {}
        self._kept: list[Any] = []

    def keep_alive(self, value: Any) -> None:
        self._kept.append(value)

    def keep(self, name: str, pickler: Any, objects: int) -> None:
        if objects > _FEW:
            self._picklers[name] = pickler
        elif memo := dict(pickler.memo.copy().values()):
            self._small[name] = tuple(map(memo.get, range(max(memo) + 1)))

    def index(self, name: str, value: Any) -> int | None:
        if name not in self._picklers:
            held = self._small.get(name, ())
            return next((index for index, other in enumerate(held) if other is value), None)
        if name not in self._copied:
            self._copied[name] = self._picklers[name].memo.copy()
        return self._copied[name].get(id(value), (None,))[0]
