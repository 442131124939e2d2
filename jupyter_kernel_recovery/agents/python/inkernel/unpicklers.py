"""Unpicklers, which differ in what they let a pickle call."""

from __future__ import annotations

import pickle
from typing import Any, Callable, Container

from . import outside
from .libraries.table import PLAIN_LOADERS
from .reducers import CannotSave


class NotPlain(Exception):
    pass


class Unpickler(pickle.Unpickler):
    resolve: Callable[[Any], Any]
    #: ids of the classes that the kernel has in use.
    own_classes: Container[int] = ()

    def persistent_load(self, reference: Any) -> Any:
        return self.resolve(reference)

    def find_class(self, module: str, name: str) -> Any:
        found, own = super().find_class(module, name), self.own_classes
        if own and name == "_class_setstate" and "cloudpickle" in module:
            # cloudpickle finds a class that it has loaded before, and would reset its attributes.
            return lambda kind, state: kind if id(kind) in own else found(kind, state)
        return found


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
