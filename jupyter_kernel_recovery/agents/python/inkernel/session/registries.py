"""Finds the notebook's own functions, classes and objects where libraries hold them.

However one got there, a freshly imported library will not have it.
"""

from __future__ import annotations

import functools
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque
from typing import Any, Callable, Iterator

from ..objects import functions, instances
from .places import Place

_MOST_ITEMS, _DEPTH = 5_000, 3
_CONTAINERS = frozenset((dict, list, set, OrderedDict, defaultdict, deque))
_INERT = frozenset((
    type(None), bool, int, float, str, bytes, tuple, frozenset, types.ModuleType,
    types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType,
    types.GetSetDescriptorType, types.MemberDescriptorType,
))  # fmt: skip
_PLAIN = _INERT - {tuple}
#: What holds the notebook's objects only because it runs them, or watches them.
_MACHINERY = frozenset((
    "__main__", "__mp_main__", "IPython", "ipykernel", "ipywidgets", "comm", "traitlets", "jedi",
    "parso", "debugpy", "_pydevd_bundle", "_pydev_bundle", "pydevd", "tornado", "zmq", "asyncio",
    "concurrent", "threading", "weakref", "sys", "multiprocessing", "cloudpickle", "dill", "typing",
    "typing_extensions", "jupyter_client", "unittest",
))  # fmt: skip
_OURS = __name__.partition(".")[0]
_PASSING = re.compile("cache|memo|^_$|^__builtins__$|last_|instances", re.IGNORECASE)


class Registries:
    def __init__(self, user_ns: dict[str, Any]) -> None:
        self._user_ns = user_ns
        self._seen = {id(user_ns)}

    def search(self, but: set[str], tick: Callable[[], None]) -> Iterator[tuple[Place, bool]]:
        """Each place, and whether it is one of those things, or else a container of some."""
        for name, module in sys.modules.copy().items():
            package = name.partition(".")[0]
            is_skipped = package in _MACHINERY or package.startswith(_OURS) or name in but
            if not is_skipped and type(module) is types.ModuleType and module.__name__ == name:
                tick()
                yield from self._search(Place(name, ()), vars(module), _DEPTH)

    def is_own(self, value: Any, depth: int = 2) -> bool:
        """It is the notebook's, or a wrapper around something that is."""
        kind: Any = type(value)
        if kind is types.FunctionType:
            return value.__globals__ is self._user_ns or value.__module__ == "__main__"
        if kind is tuple:
            parts: Any = value if len(value) < 8 else ()
        elif kind in _INERT or kind in _CONTAINERS:
            return False
        elif issubclass(kind, type):
            return bool(vars(value).get("__module__") == "__main__")
        elif kind.__module__ in ("__main__", "unittest.mock"):
            return True
        elif kind in (types.MethodType, classmethod, staticmethod):
            parts = (value.__func__,)
        elif kind is property:
            parts = (value.fget,)
        elif kind is functools.partial:
            parts = (value.func, *value.args)
        else:
            parts = ()
        return bool(depth) and any(self.is_own(part, depth - 1) for part in parts)

    def wraps_own(self, value: Any) -> bool:
        """As the descriptor that pandas puts around an accessor, or an entry in a registry."""
        if self.is_own(value):
            return True
        attributes = _attributes(value)
        return 0 < len(attributes) < 8 and any(map(self.is_own, attributes.values()))

    def own_items(self, container: Any) -> list[tuple[Any, Any]]:
        """Each with its key or its index."""
        if type(container) is types.FunctionType:
            container = dict(vars(container)["registry"])
        pairs = container.items() if isinstance(container, dict) else enumerate(container)
        return [
            (key, item)
            for key, item in pairs
            if (type(key) not in _PLAIN and self.is_own(key))
            or (type(item) not in _PLAIN and self._holds_own(item))
        ]

    def _holds_own(self, item: Any) -> bool:
        kind = type(item)
        if kind in _CONTAINERS:
            parts = item.values() if isinstance(item, dict) else item
            return len(item) < 32 and any(map(self.is_own, parts))
        return self.is_own(item) if kind in _INERT else self.wraps_own(item)

    def _search(
        self, owner: Place, attributes: dict[Any, Any], depth: int
    ) -> Iterator[tuple[Place, bool]]:
        seen, user_ns = self._seen, self._user_ns
        for name, value in list(attributes.items()):
            kind = type(value)
            if kind in _INERT:
                continue
            if kind is types.FunctionType:
                is_own = value.__globals__ is user_ns or value.__module__ == "__main__"
                is_registry = not is_own and functions.is_dispatcher(value)
                if not (is_own or is_registry):
                    continue
            else:
                is_registry = kind in _CONTAINERS and 0 < len(value) <= _MOST_ITEMS
                is_descriptor = owner.path and hasattr(kind, "__get__")
                is_own = self.wraps_own(value) if is_descriptor else self.is_own(value)
            if type(name) is not str or (id(value) in seen and not is_own):
                continue
            seen.add(id(value))
            inner = depth and not (is_own or is_registry) and _attributes(value)
            if not (is_own or is_registry or inner) or _PASSING.search(name):
                continue
            if is_own or (is_registry and self.own_items(value)):
                yield owner.child(name), is_own
            elif inner and not _is_machinery(value):
                yield from self._search(owner.child(name), inner, depth - 1)


def _attributes(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, type):
        return vars(value)
    if not kind.__dictoffset__ or kind is types.FunctionType or issubclass(kind, types.ModuleType):
        return {}
    try:
        found = instances.attributes(value)
    except Exception:
        return {}
    return found if type(found) is dict else {}


def _is_machinery(value: Any) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    package = str(vars(kind).get("__module__")).partition(".")[0]
    return package in _MACHINERY or package == "logging"
