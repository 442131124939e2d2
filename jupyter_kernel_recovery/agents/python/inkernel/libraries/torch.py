"""torch. Tensors are seen as NumPy arrays: the two can share memory, and only an address tells."""

from __future__ import annotations

import bisect
import importlib
import sys
import types
from typing import Any

from .. import rebuild
from ..opt_out import OPT_OUT
from ..reducers import CannotSave
from .contract import ArrayLikes, Library, Reducer, Save, nbytes
from .pieces import LARGE
from .torch_settings import SETTINGS


def typed_storage(untyped: Any, dtype: Any) -> Any:
    """Stored."""
    kind = importlib.import_module("torch").storage.TypedStorage
    return kind(wrap_storage=untyped, dtype=dtype, _internal=True)


class Torch(Library):
    modules = ("torch",)
    #: A hook is found where torch put it.
    harmless = ("torch.nn.*", "torch.enable_grad")
    settings = SETTINGS

    def size(self, value: Any) -> int | None:
        return nbytes(value)

    def has_no_identity(self, kind: type) -> bool:
        return (kind.__module__, kind.__name__) == ("torch", "dtype")

    def is_immutable(self, value: Any) -> bool:
        return type(value).__name__ in ("device", "Size")

    def array_likes(self, save: Save) -> ArrayLikes | None:
        torch = sys.modules.get("torch")
        return _Tensors(torch, sys.modules.get("numpy"), save) if hasattr(torch, "Tensor") else None

    def inline_reducer(self, save: Save) -> Reducer | None:
        return _Storages(sys.modules["torch"]) if "numpy" in sys.modules else None


class _Storages(Reducer):
    """Those of the tensors that torch pickles itself. It would copy each."""

    def __init__(self, torch: Any) -> None:
        self.types = (torch.storage.TypedStorage,)

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        raw = value._untyped_storage
        if raw.device.type != "cpu" or raw.nbytes() <= LARGE or not raw.data_ptr():
            return NotImplemented, False
        return (typed_storage, (_Storage(_bytes_of(raw)), value.dtype)), False


class _Tensors(ArrayLikes):
    def __init__(self, torch: Any, numpy: Any, save: Save) -> None:
        """`numpy` is None if it is not loaded."""
        self.types = (torch.Tensor,)
        self._torch, self._numpy, self._note_change = torch, numpy, save.note_change
        self._watcher = save.watcher
        self._usable = bool(numpy and hasattr(torch.Tensor, "untyped_storage"))
        self._storages: dict[tuple[int, int], _Storage] = {}
        #: Arrays that may contain a storage, in the order of their addresses.
        self._hosts: list[Any] = []
        self._starts: list[int] = []

    def is_ordinary(self, value: Any) -> bool:
        torch = self._torch
        if not self._usable or type(value) not in (torch.Tensor, torch.nn.Parameter):
            return False
        if value.device.type != "cpu" or value.layout != torch.strided or value.is_nested:
            return False
        if value.is_quantized or value.is_conj() or value.is_neg() or not value.numel():
            return False
        try:
            # A storage can be freed under its tensor, and one that escaped from vmap has none.
            return bool(value.untyped_storage().data_ptr() and self.elements(value).size)
        except (RuntimeError, ValueError, TypeError):
            return False

    def elements(self, tensor: Any) -> Any:
        """The array's type is opaque, since NumPy lacks some of torch's."""
        size = tensor.element_size()
        return self._numpy.ndarray(
            tuple(tensor.size()),
            f"V{size}",
            buffer=self._storage(tensor).data,
            offset=tensor.storage_offset() * size,
            strides=[stride * size for stride in tensor.stride()],
        )

    def may_lie_in(self, owners: list[Any]) -> None:
        if not self._usable:
            return
        exact = self._numpy.ndarray
        arrays = (o for o in owners if o.flags.owndata or (type(o) is exact and o.flags.forc))
        # Of two over the same bytes, NumPy's own comes first, because its views lead to it.
        for array in sorted(arrays, key=lambda a: (_start(a), -a.nbytes, self._is_ours(a))):
            if not self._hosts or _end(array) > _end(self._hosts[-1]):
                self._hosts.append(array)
                self._starts.append(_start(array))

    def owner(self, tensor: Any) -> Any:
        data = self._storage(tensor).data
        index = bisect.bisect_right(self._starts, _start(data)) - 1
        return self._hosts[index] if index >= 0 and _end(data) <= _end(self._hosts[index]) else data

    def reduce_unusual(self, value: Any, *, has_secrets: bool) -> Any:
        if value.device.type not in ("cpu", "meta"):
            raise CannotSave("GPU memory")
        if value.grad_fn is not None:
            self._note_change("it has, or holds, a tensor that is back without its autograd graph")
            return rebuild.same, (value.detach(),)
        if value._backward_hooks:
            self._note_change("it has, or holds, a tensor that is back without its hooks")
        if any(getattr(value, "names", ())):
            raise CannotSave("a tensor with named dimensions")
        exact = type(value) is self._torch.Tensor
        if value.grad is not None:
            # torch's own pickling leaves the gradient out.
            plain = None if exact else value.__reduce_ex__(5)
            rebuilt = plain or (rebuild.same, (value.detach().requires_grad_(value.requires_grad),))
            return (*rebuilt[:2], value.grad, None, None, rebuild.set_gradient)
        if not exact or vars(value) or not self.is_ordinary(value):
            # torch writes the whole storage. A Parameter it writes as a tensor, which comes here.
            if has_secrets and self._is_part(value) and type(value) is not self._torch.nn.Parameter:
                if value.numel():
                    raise CannotSave(f"part of a tensor that may be listed in {OPT_OUT}")
                return value.detach().clone().requires_grad_(value.requires_grad).__reduce_ex__(5)
            return NotImplemented
        if value.is_shared():
            raise CannotSave("shared memory")
        return None

    def reduce_view(self, value: Any) -> Any:
        return _reduction(value, self._storage(value), value.storage_offset(), value.stride())

    def reduce_copy(self, value: Any) -> Any:
        """NumPy copies the elements, because torch's threads hang after a fork."""
        once = tuple(slice(None if stride else 1) for stride in value.stride())
        with self._watcher.alone():
            copy = self.elements(value)[(*once, ...)].copy()
        pairs = zip(copy.strides, value.stride())
        strides = tuple(new // copy.itemsize if old else 0 for new, old in pairs)
        return _reduction(value, _Storage(copy.reshape(-1).view("u1")), 0, strides)

    def _is_ours(self, array: Any) -> bool:
        return self.is_ordinary(getattr(array.base, "base", array.base))

    def _is_part(self, value: Any) -> bool:
        try:
            size = value.untyped_storage().nbytes()
            return bool(size > value.numel() * value.element_size() and not value.is_meta)
        except (RuntimeError, ValueError):
            # Sparse tensors and lazy parameters have no storage.
            return False

    def _storage(self, tensor: Any) -> _Storage:
        raw = tensor.untyped_storage()
        key = (raw.data_ptr(), raw.nbytes())
        if key not in self._storages:
            self._storages[key] = _Storage(_bytes_of(raw))
        return self._storages[key]


class _Storage:
    """One object for each tensor storage, so that tensors which shared it still do."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild.storage, (self.data,)


def _bytes_of(storage: Any) -> Any:
    """`Tensor.numpy` would forbid the storage ever to be resized."""
    data = (storage.data_ptr(), False)
    interface = {"shape": (storage.nbytes(),), "typestr": "|u1", "data": data, "version": 3}
    torch, numpy = sys.modules["torch"], sys.modules["numpy"]
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return numpy.asarray(types.SimpleNamespace(__array_interface__=interface, base=tensor))


def _reduction(value: Any, storage: _Storage, offset: int, strides: tuple[int, ...]) -> Any:
    layout = (offset, tuple(value.size()), strides)
    dtype = str(value.dtype).rpartition(".")[2]
    return rebuild.tensor, (storage, dtype, layout, value.requires_grad)


def _start(array: Any) -> int:
    return int(array.ctypes.data)


def _end(array: Any) -> int:
    return _start(array) + int(array.nbytes)
