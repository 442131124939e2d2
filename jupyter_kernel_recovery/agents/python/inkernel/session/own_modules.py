"""The state of one of the user's own modules: its globals, and what its definitions hold."""

from __future__ import annotations

import dis
import enum
import re
import sys
import types
from typing import Any, Iterator

from ..objects.caches import CACHED
from .places import Place

_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_CHANGING = re.compile(
    r"append|extend|insert|add|update|setdefault|pop(item)?|remove|discard|clear|sort|fill|out"
    r"|inplace|STORE_SUBSCR|DELETE_SUBSCR|STORE_SLICE|INPLACE_.*|[-+*/|&]="
)
_STARTING = re.compile(r"Thread|Timer|Popen|Process|.*Pool.*|atexit|connect|socket|add_\w*handler")


class OwnModule:
    def __init__(self, name: str, own: set[str]) -> None:
        self.name, self._own = name, own
        self._globals = vars(sys.modules[name])
        #: Every place that may hold its state.
        self.places: list[Place] = []
        self._functions: dict[types.FunctionType, None] = {}
        self._add(Place(name, ()), self._globals)
        uses = [_Use(function.__code__) for function in self._functions]
        #: The globals that each of its functions binds.
        self._bound = [use.bound for use in uses if use.bound]
        self._flags = {name for use in uses if use.starts for name in use.bound}
        self._changed = {name for use in uses for name in use.bound | use.changed}

    def bound_with(self, name: str) -> set[str]:
        """As a flag is with the pool that it says is ready."""
        return {other for names in self._bound if name in names for other in names} - {name}

    def is_flag(self, name: str) -> bool:
        """It says that something was started, which a restore does not start."""
        return name in self._flags and self._globals.get(name) is True

    def may_change(self, name: str) -> bool:
        return name in self._changed

    def _add(self, owner: Place, attributes: Any) -> None:
        for name, value in list(attributes.items()):
            if type(name) is not str or name.startswith("__") or name == "_abc_impl":
                continue
            place, kind = owner.child(name), type(value)
            if (
                issubclass(kind, type)
                and f"{value.__module__}.{value.__qualname__}" == place.dotted
            ):
                if not issubclass(value, enum.Enum):
                    self._add(place, vars(value))
                    self._functions.update(dict.fromkeys(self._methods(value)))
            elif kind is types.FunctionType and self._is_its(value):
                self._add_function(place, value)
            elif self._holds_state(value, is_in_class=bool(owner.path)):
                self.places.append(place)

    def _add_function(self, place: Place, function: types.FunctionType) -> None:
        if function in self._functions:
            return
        self._functions[function] = None
        if function.__globals__.get("__name__") not in self._own:
            # A library's decorator made it, and what it holds is that library's.
            self.places += [place] * ("registry" in vars(function))
        else:
            self._add(place, vars(function))
            if any(type(each) in (dict, list, set) for each in function.__defaults__ or ()):
                self.places.append(place.child("__defaults__"))
            for index in range(len(function.__closure__ or ())):
                its = place.child("__closure__").child(str(index))
                self._add(its, {"cell_contents": its.child("cell_contents").get()})
        if type(inner := vars(function).get("__wrapped__")) is types.FunctionType:
            self._add_function(place.child("__wrapped__"), inner)

    def _is_its(self, function: types.FunctionType) -> bool:
        return function.__globals__ is self._globals or function.__module__ == self.name

    def _methods(self, kind: type) -> Iterator[types.FunctionType]:
        methods = (
            getattr(each, "__func__", each)
            for each in vars(kind).values()
            if type(each) in (types.FunctionType, classmethod, staticmethod)
        )
        return (each for each in methods if type(each) is types.FunctionType)

    def _holds_state(self, value: Any, *, is_in_class: bool) -> bool:
        if type(value) is CACHED:
            return bool(value.__module__ == self.name)
        return not (is_in_class and hasattr(type(value), "__get__")) and not self._is_fixture(value)

    def _is_fixture(self, value: Any) -> bool:
        """A module has it as soon as it is imported, and it holds none of that module's state."""
        kind = type(value)
        if issubclass(kind, _DEFINITIONS):
            return getattr(value, "__module__", None) != "__main__"
        if kind is object or kind.__module__ in ("typing", "__future__", "logging", "re"):
            return True
        # As `np.add`, or a function under a library's decorator.
        is_borrowed = callable(value) and kind.__module__ not in self._own
        return is_borrowed and isinstance(getattr(value, "__name__", None), str)


class _Use:
    """What a function's code does with globals."""

    def __init__(self, code: types.CodeType) -> None:
        codes = [code]
        steps: list[dis.Instruction] = []
        for each in codes:
            codes += (inner for inner in each.co_consts if isinstance(inner, types.CodeType))
            steps += dis.get_instructions(each)
        words = {
            word
            for step in steps
            for word in (step.opname, step.argrepr.rpartition(" ")[2], str(step.argval))
        }
        self.bound = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        self.changed = read if any(map(_CHANGING.fullmatch, words)) else set()
        self.starts = any(map(_STARTING.fullmatch, words))
