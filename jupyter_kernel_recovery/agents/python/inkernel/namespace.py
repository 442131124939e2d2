"""The user's variables, and the cell that bound each."""

from __future__ import annotations

import contextlib
import copy
import importlib
import re
import sys
from typing import Any, Callable

from . import opt_out
from .libraries.table import SINGLETONS

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_HISTORY = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h")
_MODULE_NAMES = frozenset(
    f"__{name}__"
    for name in (
        "name", "doc", "package", "loader", "spec", "builtin", "builtins", "file", "session",
        "annotations", "warningregistry", "vsc_ipynb_file", "conditional_annotations", "annotate",
        "nonzero",
    )
)  # fmt: skip


class Namespace:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        #: The execution count of the last cell that this state includes.
        self.as_of = 0
        self._given: set[str] | None = None
        #: name -> (id of the value, execution count, cell id)
        self.origins: dict[str, tuple[int, int | None, str | None]] = {}
        self._locals: dict[str, Any] = {}
        #: Cells that name these stay off the disk, even once the list is changed or deleted.
        self.once_secret: set[str] = set()
        #: Is shown each result of `variables`.
        self.on_read: Callable[[object], None] = lambda _: None

    def variables(self) -> dict[str, Any]:
        """All but what IPython and the start-up files put there, which a new kernel has too."""
        given = self._given
        hidden = {
            name: value
            for name, value in self.shell.user_ns_hidden.copy().items()
            if given is None or name in given or _HISTORY.fullmatch(name)
        }
        found = {
            name: value
            for name, value in {**self.shell.user_ns, **self._locals}.items()
            if isinstance(name, str)
            and name not in _MODULE_NAMES
            and not (name in hidden and hidden[name] is value)
        }
        self.on_read(found)
        return found

    def view(self) -> Namespace:
        """One to which locals can be added, with no change to the user's."""
        view = copy.copy(self)
        view.origins, view._locals = dict(self.origins), {}
        return view

    def add_local(self, name: str, value: Any, count: int) -> str:
        """Returns its name, which is made longer if it is taken."""
        while name in self.shell.user_ns or name in self._locals:
            name += "_"
        self._locals[name], self.origins[name] = value, (id(value), count, None)
        return name

    def results(self) -> dict[int, Any]:
        """What `Out` holds. IPython drops its history as it exits."""
        return dict(getattr(self.shell.history_manager, "output_hist", {}))

    def singletons(self) -> dict[str, Any]:
        """Objects that a pickle refers to by name, since the new kernel has its own."""
        found = {"namespace": self.shell.user_ns, "shell": self.shell}
        for name in SINGLETONS:
            module, _, attribute = name.rpartition(".")
            if hasattr(sys.modules.get(module), attribute):
                found[name] = getattr(sys.modules[module], attribute)
        return found

    def singleton(self, name: str) -> Any:
        if name == "namespace":
            return self.shell.user_ns
        if name in SINGLETONS:
            importlib.import_module(name.rpartition(".")[0])
        return self.singletons()[name]

    def begin(self) -> None:
        """Call once start-up is over. What is hidden later, as by %pylab, is the user's."""
        self._given = set(self.shell.user_ns_hidden)

    def opted_out(self) -> set[str]:
        return opt_out.listed_in(self.shell.user_ns)

    def note_cell(self, code: str, count: int, cell_id: str | None) -> set[str]:
        """Returns the variables that the cell mentions. Only those can it have bound."""
        self.as_of = count
        values = self.shell.user_ns
        with contextlib.suppress(ValueError):
            self.once_secret |= self.opted_out()
        mentioned = {name for name in _IDENTIFIER.findall(code) if name in values}
        for name in mentioned:
            identity = id(values.get(name))
            if self.origins.get(name, (None,))[0] != identity:
                self.origins[name] = (identity, count, cell_id)
        return mentioned

    def cell_of(self, name: str) -> int | None:
        """None if no cell has mentioned it."""
        return self.origins.get(name, (0, None))[1]

    def origin(self, name: str) -> dict[str, Any]:
        _, count, cell_id = self.origins.get(name, (0, None, None))
        return {"cell": count, "cell_id": cell_id}

    def bound_since(self, count: int) -> dict[str, Any]:
        """The variables that are not known to have their value from that cell or an earlier one."""

        def is_older(name: str, value: Any) -> bool:
            identity, cell, _ = self.origins.get(name, (None, None, None))
            return identity == id(value) and (cell or 0) <= count

        return {name: v for name, v in self.variables().items() if not is_older(name, v)}

    def bind(self, name: str, value: Any, count: int | None, cell_id: str | None) -> None:
        self.shell.user_ns[name] = value
        self.origins[name] = (id(value), count, cell_id)

    def unbind(self, name: str, before: dict[str, Any]) -> None:
        """`before` may have a value that a start-up file gave the name."""
        self.origins.pop(name, None)
        self.shell.user_ns.pop(name, None)
        if name in before:
            self.shell.user_ns[name] = before[name]

    def continue_from(self, as_of: int, last_count: int) -> None:
        """Go on numbering after the dead kernel's cells, so that a count names one cell."""
        self.as_of = as_of
        shell, history = self.shell, self.shell.history_manager
        shell.execution_count = max(shell.execution_count, last_count + 1)
        for inputs in (history.input_hist_parsed, history.input_hist_raw):
            inputs.extend([""] * (shell.execution_count - len(inputs)))
