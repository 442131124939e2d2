"""Unpicklers, which differ in what they let a pickle call."""

from __future__ import annotations

import pickle
from functools import partial
from typing import Any, Callable, Container

from . import outside, rebuild
from .libraries.table import PLAIN_LOADERS
from .objects import classes, instances
from .reducers import CannotSave
from .session import places, residents


class NotPlain(Exception):
    pass


class Unpickler(pickle.Unpickler):
    resolve: Callable[[Any], Any]
    #: ids of the classes that the kernel has in use.
    own_classes: Container[int] = ()
    #: The modules whose objects are left as they are.
    closed: Container[str] = ()
    #: The modules that the pickle has named.
    modules: set[str]
    #: It made a copy, where a module that is closed has an object of its own.
    has_copied = False

    def persistent_load(self, reference: Any) -> Any:
        return self.resolve(reference)

    def find_class(self, module: str, name: str) -> Any:
        found, own = super().find_class(module, name), self.own_classes
        self.modules.update((module, module.partition(".")[0]))
        is_cloudpickles = name == "_class_setstate" and "cloudpickle" in module
        if own and (is_cloudpickles or found is classes.fill):
            # A class that was loaded before is found again, and would have its attributes reset.
            return lambda kind, state: kind if id(kind) in own else found(kind, state)
        if found is residents.resident or found is rebuild.module or found is places.imported:
            return partial(self._import, found)
        return found

    def _import(self, load: Any, module: str, *arguments: Any) -> Any:
        self.modules.update((module, module.partition(".")[0]))
        if load is residents.resident and module in self.closed:
            self.has_copied = True
            return instances.blank(*arguments[-1])
        return load(module, *arguments)


class WaryUnpickler(Unpickler):
    """For snapshots of the first release, which saved objects that write as they close."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if isinstance(found, type) and (reason := outside.why_stale(found)):
            raise CannotSave(reason)
        return found


class PlainUnpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # By name, since even the import could be what crashes.
        if f"{module}.{name}" not in PLAIN_LOADERS:
            raise NotPlain
        return super().find_class(module, name)
