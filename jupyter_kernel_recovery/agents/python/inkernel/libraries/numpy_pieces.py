"""Arrays that NumPy would copy whole in order to pickle them, as it does any that has gaps."""

from __future__ import annotations

from typing import Any, Iterator

from ..objects.recipe import Recipe

#: Elements that take a few milliseconds to gather.
_STEP, _OBJECTS, _MOST_BYTES = 2**19, 2**16, 2**22


def viewed(plain: Any, dtype: Any, kind: Any) -> Any:
    """Stored. `plain` has the bytes."""
    return plain.view(dtype=dtype, type=kind)


def set_attributes(array: Any, attributes: dict[str, Any]) -> None:
    """Stored."""
    vars(array).update(attributes)


def gathered(array: Any) -> Iterator[memoryview]:
    """Its bytes in C's order."""
    step = max(1, min(_STEP, _MOST_BYTES // array.itemsize))
    for start in range(0, array.size, step):
        yield memoryview(array.flat[start : start + step].view("u1"))


def reduce_objects(numpy: Any, array: Any) -> Any:
    """It is filled a stretch at a time, so that no one step takes long."""
    if array.size <= _OBJECTS:
        return NotImplemented
    axis = max(range(array.ndim), key=array.shape.__getitem__)
    step = max(1, _OBJECTS * array.shape[axis] // array.size)
    stretches = (slice(start, start + step) for start in range(0, array.shape[axis], step))
    places = ((*[slice(None)] * axis, stretch) for stretch in stretches)
    items = ((place, Recipe(array[place].__reduce__)) for place in places)
    order = "F" if array.flags.fnc else "C"
    return numpy.ndarray, (array.shape, array.dtype, None, 0, None, order), None, None, items
