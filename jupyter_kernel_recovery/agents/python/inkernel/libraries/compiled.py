"""Functions that a compiler has specialized on the values that globals had at their first call."""

from __future__ import annotations

import dis
import inspect
import types
from typing import Any

from .contract import Save

_CONSTANTS = (bool, int, float, complex, str, bytes, tuple, type(None))


def note_frozen_globals(save: Save, compiled: Any, function: Any) -> None:
    """A restored one is compiled again, with the values that they have now."""
    its_name = next((name for name, value in save.variables.items() if value is compiled), "")
    defined = save.cell_of(its_name) or 0

    def may_have_changed(name: str) -> bool:
        value = save.variables[name]
        if callable(value) or isinstance(value, types.ModuleType):
            return (save.cell_of(name) or 0) > defined > 0
        is_constant = type(value) in _CONSTANTS or type(value).__module__.startswith("jax")
        return not (is_constant and (save.cell_of(name) or defined) < defined)

    names = _globals_read(function, save.variables, set())
    doubtful = [f"`{name}`" for name in sorted(names) if may_have_changed(name)]
    code = getattr(inspect.unwrap(function), "__code__", None)
    # A compiled method is tied to its object, whatever has become of that one's attributes.
    if doubtful := doubtful + ["`self`"] * bool(code and code.co_varnames[:1] == ("self",)):
        save.note_change(
            f"it is compiled again, with the present value of {', '.join(doubtful[:5])}"
        )


def _globals_read(function: Any, variables: dict[str, Any], found: set[str]) -> set[str]:
    """By the function, and by the notebook's functions that it calls."""
    function = inspect.unwrap(function)
    is_own = type(function) is types.FunctionType and function.__module__ == "__main__"
    codes = [function.__code__] if is_own else []
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, types.CodeType))
        for step in dis.get_instructions(code):
            if (
                step.opname == "LOAD_GLOBAL"
                and step.argval in variables
                and step.argval not in found
            ):
                found.add(step.argval)
                if type(variables[step.argval]) is types.FunctionType:
                    _globals_read(variables[step.argval], variables, found)
    return found
