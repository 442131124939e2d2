"""Large values whose own pickle is a copy of them, for which the kernel may have no room."""

from __future__ import annotations

import pickle
from typing import Any, Callable

from ..objects.recipe import Recipe
from .contract import Save

#: The bytes from which a value is saved in pieces, and about as many as each of them has.
LARGE, PIECE = 2**18, 2**21
TOO_LARGE = "an object that is too large to copy inside the kernel"


def in_pieces(save: Save, cut: Callable[[int, int], Any], rows: int, size: int) -> Recipe:
    """It loads as a list for `loaded`. A pickler keeps no buffer, so one exists at a time."""
    step = max(1, rows * PIECE // max(size, 1))
    pieces = (cut(start, start + step) for start in range(0, max(rows, 1), step))
    buffers = (pickle.PickleBuffer(pickle.dumps(piece, 5)) for piece in pieces)
    save.note_memory(size)
    return Recipe(tuple, (list, (), None, buffers))


def loaded(buffers: list[Any]) -> list[Any]:
    return list(map(pickle.loads, buffers))
