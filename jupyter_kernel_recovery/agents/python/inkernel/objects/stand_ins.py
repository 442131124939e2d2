"""What takes the place of a part that cannot be saved, so that the rest can."""

from __future__ import annotations

import collections
import functools
import types
from typing import Any, NoReturn

from .. import outside
from ..mentions import is_users

_USES = (
    "call iter next aiter anext await enter exit aenter aexit len bool contains getitem setitem "
    "delitem setattr int float index fspath add radd sub rsub mul rmul truediv rtruediv matmul "
    "rmatmul neg lt le gt ge"
)
#: Native classes that only hold what is put in them.
_HOLDERS = (
    list, dict, set, frozenset, tuple, collections.deque, functools.partial, type, BaseException,
    types.SimpleNamespace, types.FunctionType, types.MethodType, types.CellType, property,
    classmethod, staticmethod, types.MappingProxyType,
)  # fmt: skip


class NotRestored(RuntimeError):
    __module__ = "jupyter_kernel_recovery"


class StandIn:
    """Stored."""

    def __init__(self, kind: str, reason: str) -> None:
        vars(self).update(_kind=kind, _reason=reason)

    def __reduce__(self) -> tuple[Any, ...]:
        return StandIn, (self._kind, self._reason)

    def __repr__(self) -> str:
        return f"<a stand-in for a lost {self._kind}: {self._reason}>"

    def __getattr__(self, name: str) -> Any:
        # IPython, pickle and NumPy ask every object for their own hooks.
        if name.startswith("_") and not name.startswith("__array"):
            raise AttributeError(name)
        _refuse(self)


def _refuse(stand_in: StandIn, *_: Any, **__: Any) -> NoReturn:
    raise NotRestored(
        f"This {stand_in._kind} did not come back when the kernel was restarted "
        f"({stand_in._reason}). Make it again, and put it in this one's place."
    )


for _use in _USES.split():
    setattr(StandIn, f"__{_use}__", _refuse)


def change(reason: str) -> str:
    return f"a part of it is lost ({reason}), and has a stand-in that raises an error if it is used"


def change_of(stand_in: StandIn) -> str:
    return change(stand_in._reason)


@functools.lru_cache(maxsize=None)
def is_indivisible(kind: Any) -> bool:
    """With a stand-in inside it would not load, or would be a client that only looks alive."""
    is_holder = issubclass(kind, _HOLDERS) or kind.__name__ == "ndarray"
    if is_holder or is_users(kind.__module__):
        return False
    has_attributes = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    return bool(outside.closers(kind)) or not has_attributes
