"""Built-in objects that look at another. A plain pickle would copy what they see, or fail."""

from __future__ import annotations

import gc
import re
import types
import weakref
from collections import OrderedDict
from operator import methodcaller
from typing import Any, Callable

_SEARCHES = ("search", "match", "fullmatch")


def _reduce_dict_view(view: Any) -> Any:
    (mapping,) = gc.get_referents(view)
    base = OrderedDict if type(view).__name__.startswith("odict") else dict
    return getattr(base, type(view).__name__.partition("_")[2]), (mapping,)


def _reduce_proxy(proxy: Any) -> Any:
    (mapping,) = gc.get_referents(proxy)
    owner = getattr(proxy.get("__dict__"), "__objclass__", None)
    if owner and gc.get_referents(vars(owner))[0] is mapping:
        return vars, (owner,)
    return proxy_of, (mapping,)


def proxy_of(mapping: Any) -> Any:
    """Stored."""
    return types.MappingProxyType(mapping)


def _reduce_memory(view: memoryview) -> Any:
    whole = memoryview(view.obj)
    if (whole.format, whole.shape, whole.strides) != (view.format, view.shape, view.strides):
        raise TypeError("cannot pickle part of a buffer")
    return memoryview, (view.obj,)


def _reduce_reference(reference: Any) -> Any:
    """The target lives on if anything else in the snapshot holds it."""
    target = reference()
    return weakref.ref, (set(),) if target is None else (target, reference.__callback__)


def _reduce_weak_table(table: Any) -> Any:
    return type(table), (), None, None, iter(list(table.items()))


def _reduce_match(match: Any) -> Any:
    for start in (match.pos, match.start()):
        for name in _SEARCHES:
            search = methodcaller(name, match.string, start, match.endpos)
            if getattr(search(match.re), "regs", None) == match.regs:
                return search, (match.re,)
    return NotImplemented


REDUCERS: dict[type, Callable[[Any], Any]] = {
    **{
        type(getattr(mapping, name)()): _reduce_dict_view
        for mapping in ({0: 0}, OrderedDict({0: 0}))
        for name in ("keys", "values", "items")
    },
    types.MappingProxyType: _reduce_proxy,
    memoryview: _reduce_memory,
    weakref.ref: _reduce_reference,
    weakref.WeakKeyDictionary: _reduce_weak_table,
    weakref.WeakValueDictionary: _reduce_weak_table,
    re.Match: _reduce_match,
}
