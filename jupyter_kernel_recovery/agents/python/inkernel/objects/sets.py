"""Sets that are walked in the same order as before.

That order is the order of a hash table, which depends on the table's size and on the order in which
colliding items came. So the table is read, and the items are added in an order that gives the same
one. If that cannot be done, they are still all added.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import operator
import sys
from typing import Any, Iterator, Sequence, Tuple

#: The slots of one table, and of all that a snapshot keeps in order.
MOST_SLOTS, MOST_IN_ALL = 2**19, 2**21
_SMALLEST, _LINEAR_PROBES, _SHIFT = 8, 9, 5
_Header = ctypes.c_ssize_t * 4
_copy_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)

#: The size of a table, the slots of its items, and the slots from which items were removed.
Layout = Tuple[int, Sequence[int], Sequence[int]]


def table_size(value: Any) -> int:
    """0 if it has no order to keep, or this Python lays a set out in a way that is not known."""
    if sys.implementation.name != "cpython":
        return 0
    fill, used, mask, _ = _Header.from_address(id(value) + object.__basicsize__)
    return (
        mask + 1 if fill > 1 and used == len(value) <= fill <= mask and not mask & (mask + 1) else 0
    )


def reduce(value: Any) -> Any:
    state = (list(value), _layout(value))
    return (set, (), state, None, None, fill) if type(value) is set else (frozen, state)


def fill(target: set[Any], state: tuple[list[Any], Layout]) -> None:
    """Stored."""
    items, layout = state
    target.update(items)
    if _is_laid_out(target, items, layout):
        return
    with contextlib.suppress(Exception):
        first, rest, gaps = _additions(items, layout)
        target.clear()
        target.update(first)
        target.update(rest)
        for gap in gaps:
            target.remove(gap)
        if len(target) == len(items):
            return
    target.clear()
    target.update(items)


def frozen(items: list[Any], layout: Layout) -> frozenset[Any]:
    """Stored."""
    plain = frozenset(items)
    if not layout[2] and not _is_laid_out(plain, items, layout):
        with contextlib.suppress(Exception):
            first, rest, _ = _additions(items, layout)
            made = frozenset(first).union(rest) if rest else frozenset(first)
            return made if len(made) == len(items) else plain
    return plain


class _Filler:
    """Takes a slot, or with a `twin` counts as that item once `is_armed` is not empty."""

    def __init__(self, its_hash: int, twin: Any = None, is_armed: Sequence[bool] = ()) -> None:
        self._hash, self._twin, self._is_armed = its_hash, twin, is_armed

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return True if self._is_armed and other is self._twin else NotImplemented


def _layout(value: Any) -> Layout:
    header = _Header.from_address(id(value) + object.__basicsize__)
    seen = bytes(header)
    fill, used, mask, table = _Header.from_buffer_copy(seen)
    # Another thread may free the table. No bytecode runs between this check and the copy.
    if_unchanged = itertools.compress([table], map(seen.__eq__, map(bytes, [header])))
    copies = list(
        map(_copy_bytes, if_unchanged, [2 * (mask + 1) * ctypes.sizeof(ctypes.c_ssize_t)])
    )
    entries = (ctypes.c_ssize_t * (2 * mask + 2)).from_buffer_copy(b"".join(copies))[:]
    taken = list(itertools.compress(itertools.count(), entries[::2]))
    if fill == used:
        return mask + 1, taken, []
    gaps = [slot for slot in taken if entries[2 * slot + 1] == -1]
    return mask + 1, [slot for slot in taken if entries[2 * slot + 1] != -1], gaps


def _is_laid_out(value: Any, items: list[Any], layout: Layout) -> bool:
    return all(map(operator.is_, value, items)) and _layout(value) == layout


def _additions(items: list[Any], layout: Layout) -> tuple[dict[Any, None], list[Any], list[Any]]:
    """A set that is first given a dict of n keys takes the least table of more than 2n slots."""
    size, slots, empty_slots = layout
    gaps = list(map(_Filler, empty_slots))
    order = _in_order(dict(zip([*slots, *empty_slots], items + gaps)), size - 1)
    count = max(size // 4, _SMALLEST // 2 + 1) if size > _SMALLEST else 0
    is_armed: list[bool] = []
    twins = (_Filler(hash(item), item, is_armed) for item in itertools.cycle(order))
    keys = len(order) if count <= len(order) < size // 2 else count
    first = dict.fromkeys(itertools.islice(itertools.chain(order, twins), keys))
    is_armed.append(True)
    return first, order[keys:], gaps


def _in_order(table: dict[int, Any], mask: int) -> list[Any]:
    """Each item after those that it had to pass. Raises KeyError if hashes have changed."""
    order: list[Any] = []
    met: set[int] = set()
    pending: list[tuple[int, Iterator[int]]] = [(-1, iter(table))]
    while pending:
        slot, passed = pending[-1]
        if (other := next(passed, slot)) == slot:
            pending.pop()
            order += [table[slot]] if pending else []
        elif other not in met:
            met.add(other)
            pending.append((other, _probes(hash(table[other]), mask)))
    return order


def _probes(its_hash: int, mask: int) -> Iterator[int]:
    perturb = its_hash % (2 * sys.maxsize + 2)
    slot = perturb & mask
    while True:
        yield from range(slot, slot + 1 + _LINEAR_PROBES * (slot + _LINEAR_PROBES <= mask))
        perturb >>= _SHIFT
        slot = (slot * 5 + 1 + perturb) & mask
