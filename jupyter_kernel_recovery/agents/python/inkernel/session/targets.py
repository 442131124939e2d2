"""Where each kind of piece lies in the new kernel: how it is read there, and how written."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Callable, NamedTuple

from ..libraries import table
from ..libraries.setting import Partly
from ..objects import caches
from . import history
from .fingerprints import outline
from .places import Missing, Place
from .registries import Registries


class Target(NamedTuple):
    #: None if it has nothing to compare with.
    read: Callable[[], Any] | None
    #: It may return the parts that it left out, and why.
    write: Callable[[Any], Any]


def target(shell: Any, kind: str, *arguments: Any) -> Target:
    """Imports the module that has it."""
    if kind == "history":
        return Target(None, partial(history.put_back, shell))
    if kind == "result":
        return Target(None, partial(history.put_result, shell, *arguments))
    if kind == "setting":
        return _setting(*arguments)
    place = Place(arguments[0], tuple(arguments[1]))
    importlib.import_module(place.module)
    if kind == "outline":
        return Target(lambda: outline(place.get()), place.set)
    if kind == "context":
        return Target(lambda: place.get().get(Missing), lambda value: place.get().set(value))
    if kind == "cache":
        return Target(lambda: caches.contents(place.get()), partial(caches.refill, place.get()))
    if kind == "local":
        return Target(lambda: vars(place.get()), vars(place.get()).update)
    if kind == "items":
        return Target(None, partial(_put_items, Registries(shell.user_ns), place))
    return Target(place.get, place.set)


def _setting(name: str) -> Target:
    setting = {each.name: each for each in table.SETTINGS}[name]
    module = importlib.import_module(setting.module)

    def read() -> Any:
        try:
            value = setting.read(module)
        except Exception:
            return Missing
        return value.value if isinstance(value, Partly) else value

    return Target(read if setting.is_compared else None, partial(setting.write, module))


def _put_items(registries: Registries, place: Place, items: list[tuple[Any, Any]]) -> None:
    """What is the library's own stays. A class may have registered itself anew as it loaded."""
    container = place.get()
    if container is Missing:
        raise LookupError("the library has not made it yet")
    if callable(container):
        for kind, function in items:
            container.register(kind, function)
        return
    for key, item in reversed(registries.own_items(container)):
        if isinstance(container, set):
            container.remove(item)
        elif not isinstance(container, dict) or key not in dict(items):
            del container[key]
    for key, item in items:
        if isinstance(container, set):
            container.add(item)
        elif isinstance(container, dict):
            container[key] = item
        else:
            container.insert(key, item)
