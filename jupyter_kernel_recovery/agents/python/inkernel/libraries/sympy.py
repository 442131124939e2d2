"""SymPy. What `init_printing` tells IPython is among that one's formatters."""

from __future__ import annotations

import copyreg
import sys
from typing import Any

from .contract import Library, Reducer, Save
from .setting import Setting, attributes

_KINDS = ("Add", "Mul", "Pow", "Function", "Rel")


def expression(kind: Any, arguments: tuple[Any, ...]) -> Any:
    """Stored. A plain pickle would evaluate one that was made with `evaluate=False`."""
    made = kind(*arguments)
    is_same = type(made) is kind and made.args == arguments
    return made if is_same else kind(*arguments, evaluate=False)


def _write_assumptions(assume: Any, facts: set[Any]) -> None:
    assume.global_assumptions.clear()
    assume.global_assumptions.add(*facts)


class SymPy(Library):
    modules = ("sympy",)
    settings = (
        attributes(
            "SymPy's printing",
            "sympy",
            "printing.printer.Printer._global_settings "
            + " ".join(f"printing.defaults.Printable._repr_{n}_" for n in ("latex", "png", "svg")),
            ("sympy*.init_printing", "sympy*.init_session", "sympy*.set_global_settings"),
        ),
        attributes(
            "SymPy's parameters",
            "sympy.core.parameters",
            " ".join(f"global_parameters.{n}" for n in ("evaluate", "distribute", "exp_is_pow")),
            ("sympy.core.parameters.global_parameters.*",),
        ),
        Setting(
            "SymPy's assumptions",
            "sympy.assumptions.assume",
            lambda assume: set(assume.global_assumptions),
            _write_assumptions,
            ("sympy*.global_assumptions.*",),
        ),
        attributes(
            "SymPy's count of dummies",
            "sympy.core.symbol",
            "Dummy._count Dummy._base_dummy_index",
            (),
            drifts=True,
        ),
        Setting(
            "SymPy's random state",
            "sympy.core.random",
            lambda random: random.rng.getstate(),
            lambda random, state: random.rng.setstate(state),
            ("sympy.core.random.seed",),
            drifts=True,
        ),
    )

    def reducer(self, save: Save) -> Reducer | None:
        sympy = sys.modules.get("sympy")
        kinds = tuple(getattr(sympy, name) for name in _KINDS if hasattr(sympy, name))
        return _Expressions(kinds) if kinds else None


class _Expressions(Reducer):
    def __init__(self, kinds: tuple[type, ...]) -> None:
        self.types = kinds

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        reduction = value.__reduce_ex__(5)
        is_usual = reduction[0] is copyreg.__newobj__ and not any(reduction[2:])  # type: ignore[attr-defined]
        return ((expression, (type(value), reduction[1][1:])) if is_usual else reduction), False
