"""Whose snapshot it is. A notebook is known by its cell ids as well as by its path."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Notebook:
    #: Absolute. A kernel may serve several files, or none.
    paths: tuple[str, ...] = ()
    cell_ids: tuple[str, ...] = ()
    #: It is a notebook file, and no cell of it has any text.
    is_blank: bool = False


def is_same(saved: Notebook, opened: Notebook) -> bool:
    """It is at the same path, and its cells do not show it to be a new file of that name."""
    if set(saved.paths).isdisjoint(opened.paths):
        return False
    if saved.cell_ids and opened.cell_ids:
        return not set(saved.cell_ids).isdisjoint(opened.cell_ids)
    return not opened.is_blank


def has_same_cells(saved: Notebook, opened: Notebook) -> bool:
    """Wherever it is now. One cell that was pasted across is not enough."""
    before, now = _telling(saved.cell_ids), _telling(opened.cell_ids)
    shared = len(before & now)
    return not opened.is_blank and shared > 0 and 2 * shared >= min(len(before), len(now))


def _telling(cell_ids: Collection[str]) -> set[str]:
    """nbstripout numbers the cells of every notebook from 0."""
    return {cell_id for cell_id in cell_ids if not (cell_id.isdigit() and len(cell_id) < 6)}
