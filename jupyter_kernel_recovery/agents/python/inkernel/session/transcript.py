"""What the cells' code does to what it imports: the names that it binds, assigns to and calls.

Only dotted names are kept, with the last cell that had each, and nothing that a cell spells out.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import enum
import os
import re
import sys
import types
import warnings
from collections import deque
from dataclasses import dataclass, field
from typing import Any

#: Cells that are left for the writer to read. Older ones are read by the kernel, one for each new.
_BACKLOG = 300
_TELLING = re.compile(r"import|hash|[.(\[]")
_DEFINING = re.compile(r"\b(def|class|lambda|run_line_magic|patch)\b")
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun")
_PYLAB = "import numpy as np, matplotlib.pyplot as plt; from matplotlib.pylab import *"
_SETTER = re.compile(
    r"_?((un|de)?(set|register|install|activate|patch)|enable|disable|(re)?config(ure)?|init(ialize)?"
    r"|(manual_)?seed|use|login|monkey)([_A-Z].*)?|set[a-z]+|.*_(config|options|style|theme|seed)"
)
_NO_SETTER = re.compile(
    r"set(diff|xor|p$|attr|item|_trace).*|.*warning.*|(get|show|print|load|save|list)_.*"
)
#: A setter's only if it is given nothing, or only words: `np.add(a, b)` is none.
_PERHAPS_SETTER = re.compile(r"(add|apply|override|switch)([_A-Z].*)?")
_SETTINGS = (type(None), bool, int, float, str, bytes, tuple, list, dict, os.PathLike)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@dataclass
class Facts:
    #: The modules of import statements, and those of `from … import *`.
    modules: dict[str, int] = field(default_factory=dict)
    stars: dict[str, int] = field(default_factory=dict)
    #: Variable -> the dotted name that it was imported from, or assigned from.
    imports: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    #: `a.b = …`; `a.b[…] = …`; `a.b(…)`; and the calls that look as if they set something.
    assigned: dict[str, int] = field(default_factory=dict)
    filled: dict[str, int] = field(default_factory=dict)
    called: dict[str, int] = field(default_factory=dict)
    setters: dict[str, int] = field(default_factory=dict)
    #: Those that look so, but were given a variable, which may be all that they set.
    perhaps: dict[str, int] = field(default_factory=dict)
    #: Those that were given a function or class of the notebook's.
    handed: dict[str, int] = field(default_factory=dict)


class Transcript:
    def __init__(self, user_ns: dict[str, Any]) -> None:
        self._user_ns, self._facts = user_ns, Facts()
        #: The notebook may have functions or classes of its own.
        self.has_definitions = False
        self._unread: deque[tuple[str, int]] = deque()

    def note(self, code: str, count: int) -> None:
        """`code` is a cell as IPython has turned it into Python."""
        self.has_definitions = self.has_definitions or bool(_DEFINING.search(code))
        if _TELLING.search(code):
            self._unread.append((code, count))
            if len(self._unread) > _BACKLOG:
                self._read(*self._unread.popleft())

    def facts(self) -> Facts:
        while self._unread:
            self._read(*self._unread.popleft())
        return self._facts

    def continue_from(self, recorded: dict[str, dict[str, Any]], has_definitions: bool) -> None:
        self.has_definitions |= has_definitions
        for name, own in vars(self.facts()).items():
            own.update({**recorded.get(name, {}), **own})

    def note_merge(self, recorded: dict[str, dict[str, Any]]) -> None:
        """Only a snapshot's variables have come, but they may hold hashes. No cell here is 0."""
        if "hash" in recorded.get("called", ()):
            self._facts.called.setdefault("hash", 0)

    def _read(self, code: str, count: int) -> None:
        _Reader(self._facts, count, self._user_ns).read(code)


class _Reader(ast.NodeVisitor):
    def __init__(self, facts: Facts, count: int, user_ns: dict[str, Any]) -> None:
        self._facts, self._count, self._user_ns = facts, count, user_ns
        #: Inside a function or class: its own names, and what each stands for if that is known.
        self._local: dict[str, str | None] | None = None

    def read(self, code: str) -> None:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            if "\\" in code:
                # IPython has already warned of any odd escape in it.
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    tree = ast.parse(code)
            else:
                tree = ast.parse(code)
            self.visit(tree)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._facts.modules.setdefault(alias.name, self._count)
            self._bind(alias.asname or top, alias.name if alias.asname else top, is_import=True)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.level or not node.module:
            return
        self._facts.modules.setdefault(node.module, self._count)
        for alias in node.names:
            dotted = f"{node.module}.{alias.name}"
            if alias.name == "*":
                self._facts.stars.pop(node.module, None)
                self._facts.stars[node.module] = self._count
            else:
                self._bind(alias.asname or alias.name, dotted, is_import=True)
                if dotted in sys.modules:
                    self._facts.modules.setdefault(dotted, self._count)

    def visit_Assign(self, node: ast.Assign) -> None:
        dotted = self._dotted(node.value)
        # As in `old = seterr(…)`.
        if isinstance(node.value, ast.Call) and getattr(node.value.func, "attr", "").startswith(
            "set"
        ):
            self._command(node.value)
        for part in (node.value, *node.targets):
            self.visit(part)
        for target in node.targets:
            if dotted and isinstance(target, ast.Name):
                self._bind(target.id, dotted)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None)
        elif node.id == "hash":
            self._facts.called["hash"] = self._count

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load):
            if self._dotted(node):
                self._note(self._facts.assigned, node)
            else:
                self._note(self._facts.filled, _container(node.value))
        self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._note(self._facts.filled, _container(node))
        self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Call):
            self._command(node.value)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        function, arguments = node.func, node.args
        texts = [a.value for a in arguments if isinstance(a, ast.Constant) and type(a.value) is str]
        self._note(self._facts.called, function)
        name = function.id if isinstance(function, ast.Name) else getattr(function, "attr", "")
        if name in ("hash", "__hash__"):
            self._facts.called["hash"] = self._count
        elif name in ("setattr", "delattr") and arguments[1:]:
            if isinstance(arguments[1], ast.Constant) and texts and texts[0].isidentifier():
                self._note(self._facts.assigned, ast.Attribute(arguments[0], texts[0]))
            else:
                self._note(self._facts.filled, arguments[0])
        elif name in ("run_cell_magic", "run_line_magic") and texts:
            if texts[0] in _PYTHON_MAGICS or texts[0] == "pylab":
                self.read(_PYLAB if texts[0] == "pylab" else texts[-1])
        elif isinstance(function, ast.Attribute) and not self._dotted(function):
            self._note(self._facts.filled, _container(function.value))
        self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> None:
        if not isinstance(node, _SCOPES):
            super().generic_visit(node)
            return
        for decorator in getattr(node, "decorator_list", ()):
            self._command(decorator, is_decorator=True)
        outer = self._local
        given = getattr(node, "args", ast.Pass())
        arguments = (each.arg for each in ast.walk(given) if isinstance(each, ast.arg))
        self._local = {**(outer or {}), **dict.fromkeys(arguments)}
        super().generic_visit(node)
        self._local = outer
        self._bind(getattr(node, "name", ""), None)

    def _command(self, node: ast.expr, *, is_decorator: bool = False) -> None:
        """Its result is not used, or it is a decorator."""
        arguments: list[ast.expr] = []
        while isinstance(node, ast.Call):
            arguments, node = node.args, node.func
        self._note(self._facts.called, node)
        name = (self._dotted(node) or "").rpartition(".")[2]
        if _PERHAPS_SETTER.fullmatch(name):
            is_setter = all(type(getattr(each, "value", None)) is str for each in arguments)
            is_setter |= (
                name.startswith("add_") and bool(arguments) and self._is_class(arguments[0])
            )
        else:
            is_setter = bool(_SETTER.fullmatch(name)) and not _NO_SETTER.fullmatch(name)
        if is_setter:
            is_given_data = arguments and self._is_data(arguments[0])
            self._note(self._facts.perhaps if is_given_data else self._facts.setters, node)
            if is_decorator or any(map(self._is_own, arguments)):
                self._note(self._facts.handed, node)

    def _is_own(self, node: ast.expr) -> bool:
        value = self._user_ns.get(node.id) if isinstance(node, ast.Name) else None
        is_definition = issubclass(type(value), (type, types.FunctionType))
        return isinstance(node, ast.Lambda) or (is_definition and value.__module__ == "__main__")

    def _is_class(self, node: ast.expr) -> bool:
        name = node.id if isinstance(node, ast.Name) else ""
        return issubclass(type(self._user_ns.get(name, vars(builtins).get(name))), type)

    def _is_data(self, node: ast.expr) -> bool:
        """As the graph of `set_node_attributes(graph, …)`, which is what that call sets."""
        value = self._user_ns.get(node.id) if isinstance(node, ast.Name) else None
        is_enum = issubclass(type(value), enum.Enum)
        return not (issubclass(type(value), _SETTINGS) or callable(value) or is_enum)

    def _note(self, facts: dict[str, int], node: ast.expr | None) -> None:
        if node and (dotted := self._dotted(node)):
            facts[dotted] = self._count

    def _bind(self, name: str, dotted: str | None, *, is_import: bool = False) -> None:
        facts = self._facts
        if self._local is not None:
            self._local[name] = dotted
        elif dotted:
            (facts.aliases if is_import else facts.imports).pop(name, None)
            (facts.imports if is_import else facts.aliases)[name] = dotted
        else:
            facts.imports.pop(name, None)
            facts.aliases.pop(name, None)

    def _dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._dotted(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        name, facts = node.id, self._facts
        if self._local and name in self._local:
            return self._local[name]
        value = self._user_ns.get(name)
        if dotted := facts.imports.get(name) or facts.aliases.get(name):
            return dotted
        if type(value) is types.ModuleType:
            return value.__name__
        return starred(facts, name, value) if name in self._user_ns else None


def starred(facts: Facts, name: str, value: Any) -> str | None:
    """The dotted name of a variable that `import *` gave this value."""
    for module in reversed(facts.stars):
        if is_as_given(getattr(sys.modules.get(module), "__dict__", {}).get(name, facts), value):
            return f"{module}.{name}"
    return None


def is_as_given(given: Any, value: Any) -> bool:
    """A number or a text that was restored is a copy."""
    is_copy = type(given) is type(value) and type(value) in (int, float, complex, str, bytes)
    return given is value or (is_copy and (given == value or value != value))


def _container(node: ast.expr) -> ast.expr | None:
    """The `a.b` of `a.b[0].c[1]`."""
    found = None
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        found, node = node.value if isinstance(node, ast.Subscript) else found, node.value
    return found
