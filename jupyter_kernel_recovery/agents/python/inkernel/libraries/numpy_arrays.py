"""NumPy arrays, and what can share their memory: out of band, and with views kept as views."""

from __future__ import annotations

import mmap
import pickle
import types
from typing import Any, Iterator

from .. import rebuild
from ..objects.recipe import Recipe
from . import numpy_pieces
from .contract import ArrayLikes, Reducer, Save
from .numpy_maps import reduce_mapped
from .pieces import LARGE


class Arrays(Reducer):
    def __init__(self, numpy: Any, save: Save) -> None:
        """`numpy` is None if it is not loaded."""
        variables, secret = save.variables, save.secret
        self._numpy, self._array_likes = numpy, save.array_likes
        self._array_types = (numpy.ndarray,) if hasattr(numpy, "ndarray") else ()
        self.types = sum((likes.types for likes in self._array_likes), self._array_types)
        #: id of a PickleBuffer -> the array to allocate for it at a restore.
        self._layouts: dict[int, dict[str, Any]] = {}
        #: id of an empty PickleBuffer -> the array whose bytes it stands for.
        self._scattered: dict[int, Any] = {}
        self._has_secrets, self._is_inline = bool(secret), save.watcher.is_inline
        kept = (self._as_array(value) for name, value in variables.items() if name not in secret)
        named = [value for value in kept if self._is_array(value)]
        for likes in self._array_likes:
            likes.may_lie_in([self._owner(value) for value in named])
        #: id of an owner -> the variables that lie in it.
        self._named_owners: dict[int, list[Any]] = {}
        for value in named:
            self._named_owners.setdefault(id(self._owner(value)), []).append(value)
        #: ids of the owners that are written whole.
        self._shared = {id(self._owner(value)) for value in named if self._may_bring_owner(value)}
        self._named = set(map(id, variables.values()))
        #: id of an owner -> the first array of its memory that was pickled on its own.
        self._first: dict[int, Any] = {}

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if not self._is_array(value):
            return self._reduce_array_like(value)
        owner = self._owner(value)
        source = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
        if isinstance(source, mmap.mmap):
            return reduce_mapped(self._numpy, value, owner), False
        exact = type(value) is type(owner) is self._numpy.ndarray and not value.dtype.hasobject
        is_view = owner is not value and id(owner) in self._shared
        if is_view and exact and may_share and owner.flags.forc and value.size:
            offset = value.ctypes.data - owner.ctypes.data
            layout = {"shape": value.shape, "dtype": value.dtype, "strides": value.strides}
            arguments = (owner, {**layout, "offset": offset}, value.flags.writeable)
            return (rebuild.view, arguments), False
        if owner is not value and not is_view:
            others = (
                other for other in self._named_owners.get(id(owner), ()) if other is not value
            )
            is_view = any(self._numpy.may_share_memory(other, value) for other in others)
        if may_share and not is_view:
            first = self._first.setdefault(id(owner), value)
            is_view = first is not value and self._numpy.may_share_memory(first, value)
            is_view |= source is not None and id(source) in self._named
            if owner is value and first is value:
                self._shared.add(id(owner))
        is_plain = type(value) is self._numpy.ndarray and _is_simple(value.dtype)
        if is_plain and value.flags.forc and value.nbytes:
            return self._reduce_whole(value), is_view
        if self._is_inline and value.nbytes > LARGE:
            return self._reduce_without_a_copy(value), is_view
        return NotImplemented, is_view

    def is_named(self, value: Any) -> bool:
        return id(self._owner(self._as_array(value))) in self._named_owners

    def describe_buffer(self, buffer: pickle.PickleBuffer) -> dict[str, Any]:
        return {"array": self._layouts.pop(id(buffer), None)}

    def pieces(self, buffer: pickle.PickleBuffer) -> Iterator[memoryview] | None:
        array = self._scattered.pop(id(buffer), None)
        return None if array is None else numpy_pieces.gathered(array)

    def _reduce_without_a_copy(self, value: Any) -> Any:
        numpy, kind, dtype = self._numpy, type(value), value.dtype
        plain = numpy.ndarray.view(value, numpy.ndarray)
        if dtype.hasobject:
            inner = numpy_pieces.reduce_objects(numpy, plain)
        else:
            plain = plain if _is_simple(dtype) else plain.view(f"V{dtype.itemsize}")
            inner = (self._reduce_whole if plain.flags.forc else self._reduce_scattered)(plain)
        if inner is NotImplemented or (kind is numpy.ndarray and plain.dtype is dtype):
            return inner
        attributes = getattr(value, "__dict__", None)
        arguments = (Recipe(tuple, inner), dtype, kind)
        fill = (attributes, None, None, numpy_pieces.set_attributes) if attributes else ()
        return (numpy_pieces.viewed, arguments, *fill)

    def _reduce_scattered(self, value: Any) -> Any:
        buffer = pickle.PickleBuffer(bytearray())
        self._layouts[id(buffer)] = {"shape": value.shape, "dtype": value.dtype.str, "order": "C"}
        self._scattered[id(buffer)] = value
        return rebuild.array, (buffer, True)

    def _reduce_whole(self, value: Any) -> Any:
        order = "C" if value.flags.c_contiguous else "F"
        flat = value.reshape(-1, order=order).view("u1")
        # A read-only buffer would be wrapped at the load, and then not be the array itself.
        buffer = pickle.PickleBuffer(flat if flat.flags.writeable else self._writeable(flat))
        self._layouts[id(buffer)] = {"shape": value.shape, "dtype": value.dtype.str, "order": order}
        return rebuild.array, (buffer, value.flags.writeable)

    def _writeable(self, flat: Any) -> Any:
        interface = {**flat.__array_interface__, "data": (flat.ctypes.data, False)}
        return self._numpy.asarray(types.SimpleNamespace(__array_interface__=interface, keep=flat))

    def _reduce_array_like(self, value: Any) -> tuple[Any, bool]:
        likes = next(each for each in self._array_likes if issubclass(type(value), each.types))
        reduction = likes.reduce_unusual(value, has_secrets=self._has_secrets)
        if reduction is not None:
            return reduction, False
        elements = likes.elements(value)
        if id(self._owner(elements)) in self._shared or self._may_bring_owner(elements):
            return likes.reduce_view(value), False
        return likes.reduce_copy(value), True

    def _may_bring_owner(self, value: Any) -> bool:
        """The rest of the memory that it views may be a secret's, as with a column of a table."""
        if not self._has_secrets:
            return True
        owner = self._owner(value)
        return value is owner or (value.nbytes == owner.nbytes and _is_dense(value))

    def _is_array(self, value: Any) -> bool:
        return issubclass(type(value), self._array_types)

    def _as_array(self, value: Any) -> Any:
        likes = self._viewer_of(value)
        return likes.elements(value) if likes else value

    def _viewer_of(self, value: Any) -> ArrayLikes | None:
        for likes in self._array_likes:
            if likes.is_ordinary(value):
                return likes
        return None

    def _owner(self, value: Any) -> Any:
        while self._is_array(base := _base(value)):
            value = base
        likes = self._viewer_of(base)
        return likes.owner(base) if likes else value


def _is_simple(dtype: Any) -> bool:
    return bool(dtype.kind in "biufcmMSU" and dtype.metadata is None and dtype.isbuiltin != 2)


def _base(array: Any) -> Any:
    """NumPy's stride tricks put a plain object between a view and its array, and so do we."""
    attributes = getattr(array.base, "__dict__", {})
    return attributes.get("base") if "__array_interface__" in attributes else array.base


def _is_dense(array: Any) -> bool:
    """Its elements neither overlap nor leave gaps."""
    step = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True
