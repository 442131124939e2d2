"""Reads a cell's statements into steps. Nothing is run, and no text makes it raise."""

import ast
import contextlib
import functools
import re
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import replace

from .expressions import Expressions, parameters, part_of, together
from .magics import as_python
from .steps import Bind, Call, Change, Function, Step, Unknown, Value

#: Characters. A longer cell is not recorded.
LONGEST = 2**17

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


@functools.lru_cache(maxsize=2048)
def read_cell(code: str, *, failed: bool = False) -> tuple[Step, ...]:
    """Of a cell that `failed`, no statement is sure to have run, and the last did not finish."""
    with contextlib.suppress(RecursionError, MemoryError):
        if (body := _parse(code)) is not None:
            if failed and body and not hasattr(body[-1], "body"):
                body = body[:-1]
            block = _Block(is_sure=not failed)
            block.read(body)
            return tuple(block.steps)
    return () if failed else unread(code)


def unread(code: str) -> tuple[Step, ...]:
    return (Unknown(frozenset(_IDENTIFIER.findall(code[:LONGEST]))),)


def names_beside(code: str, names: set[str]) -> set[str] | None:
    """All that share a statement with these, directly or by way of others. None if unreadable."""
    with contextlib.suppress(RecursionError, MemoryError):
        if (body := _parse(code)) is not None:
            found = set(names)
            groups = [set(_IDENTIFIER.findall(ast.unparse(statement))) for statement in body]
            while joined := [group for group in groups if group & found and group - found]:
                found.update(*joined)
            return found
    return None


def _parse(code: str) -> list[ast.stmt] | None:
    if len(code) > LONGEST:
        return None
    code = textwrap.dedent(code)
    with warnings.catch_warnings():
        # Such as of an invalid escape, which would quote the user's code in the server's log.
        warnings.simplefilter("ignore")
        for form in (str, as_python):
            with contextlib.suppress(SyntaxError, ValueError):
                return ast.parse(form(code)).body
    return None


class _Block:
    """A loop's body and a `try` are taken to run; the branches of an `if` are not."""

    def __init__(self, *, is_sure: bool) -> None:
        self.steps: list[Step] = []
        self._is_sure = is_sure
        self._expressions = Expressions(self.steps, self._assign)
        self._value = self._expressions.read
        self._global: set[str] = set()
        self._returned: list[Value] = []

    def read(self, body: Iterable[ast.stmt]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._value(value, is_bare=True)
            case ast.Assign(targets, value):
                self._assign_all(targets, value)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self._value(value))
            case ast.AugAssign(target, _, value):
                old, more = self._value(target), self._value(value)
                self.steps.append(Change(old.holds, gains=more.holds))
                if isinstance(target, ast.Name):
                    self._bind(target.id, replace(old, is_augmented=True))
            case ast.Delete(targets):
                for each in targets:
                    self._delete(each)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._bind(node.name, Value(function=self._function(node), is_fixed=True))
            case ast.ClassDef():
                self._class(node)
            case ast.For() | ast.AsyncFor():
                self._assign(node.target, self._expressions.iterate(node.iter))
                self.read((*node.body, *node.orelse))
            case ast.While(test, body, otherwise):
                self._value(test)
                self.read((*body, *otherwise))
            case ast.If(test, body, otherwise):
                self._value(test)
                self._branches(body, otherwise)
            case ast.Match(subject, cases):
                self._value(subject)
                self._branches([], *(case.body for case in cases))
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    entered = self._value(item.context_expr)
                    if item.optional_vars:
                        self._assign(item.optional_vars, entered)
                self.read(body)
            case ast.Try(body, handlers, otherwise, last):
                self.read((*body, *otherwise))
                self._branches([], *(handler.body for handler in handlers))
                self.read(last)
            case ast.Global(names):
                self._global.update(names)
            case ast.Return(value):
                self._returned.append(self._value(value))
            case _:
                self._parts(node)

    def _parts(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._branches([], [child])
            elif isinstance(child, ast.expr):
                self._value(child)
            else:
                self._parts(child)

    def _branches(self, *bodies: list[ast.stmt]) -> None:
        """Just one of them runs."""
        expressions, was_sure = self._expressions, self._is_sure
        before, after = expressions.bound, []
        self._is_sure = False
        for body in bodies:
            expressions.bound = set(before)
            self.read(body)
            after.append(expressions.bound)
        expressions.bound, self._is_sure = before, was_sure
        for name in sorted(set.intersection(*after) - before):
            self._bind(name, Value(name))

    def _bind(self, name: str, value: Value | None) -> None:
        self.steps.append(Bind(name, value, self._is_sure))
        self._expressions.bound.add(name)

    def _assign_all(self, targets: list[ast.expr], source: ast.expr) -> None:
        first = targets[0]
        if not isinstance(first, ast.Tuple | ast.List):
            value = self._value(source)
        elif _are_pairs(first, source) and len(targets) == 1:
            values = [self._value(each) for each in getattr(source, "elts", ())]
            is_swap = not together(values).names.isdisjoint(_IDENTIFIER.findall(ast.unparse(first)))
            for target, each in zip(first.elts, values, strict=True):
                self._assign(target, together(values) if is_swap else each)
            return
        else:
            value = self._expressions.iterate(source)
        for target in targets:
            self._assign(target, value)
            if isinstance(target, ast.Name):
                value = Value(target.id, frozenset({target.id}))

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._assign(part, part_of(value))
            case ast.Starred(inner):
                self._assign(inner, value)
            case ast.Attribute(whole) | ast.Subscript(whole):
                self._value(getattr(target, "slice", None))
                self.steps.append(Change(self._value(whole).holds, gains=value.holds))

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._value(target)
            self._bind(target.id, None)
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._delete(part)
        else:
            self._assign(target, Value())

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self.steps.append(Unknown())
            elif isinstance(node, ast.ImportFrom):
                self._bind(
                    alias.asname or alias.name, Value(imported=f"{node.module}.{alias.name}")
                )
            else:
                dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                self._bind(alias.asname or dotted, Value(imported=dotted))

    def _function(self, node: _Definition) -> Function:
        for each in (*node.decorator_list, *node.args.defaults, *node.args.kw_defaults):
            self._value(each)
        for each in node.decorator_list:
            # As in `@app.route("/")` and `@button.on_click`.
            called = each.func if isinstance(each, ast.Call) else each
            if isinstance(called, ast.Attribute):
                receiver = self._value(called.value)
                path = (receiver.name or "…", called.attr)
                self.steps.append(Call(path, receiver, (), (), is_bare=True))
        inner, own = _Block(is_sure=False), parameters(node.args)
        inner._expressions.bound.update(own)
        inner.read(node.body)
        bound = {step.name for step in inner.steps if isinstance(step, Bind)}
        return Function(
            own,
            frozenset((bound | set(own)) - inner._global),
            tuple(inner.steps),
            any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node)),
            together(inner._returned).holds,
        )

    def _class(self, node: ast.ClassDef) -> None:
        given = (*node.decorator_list, *node.bases, *(each.value for each in node.keywords))
        parts, methods = [self._value(each) for each in given], []
        for statement in node.body:
            if isinstance(statement, _Definition):
                methods.append((statement.name, self._function(statement)))
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                parts.append(self._value(statement.value))
        self._bind(node.name, replace(together(parts), methods=tuple(methods)))


def _are_pairs(target: ast.Tuple | ast.List, source: ast.expr) -> bool:
    if not isinstance(source, ast.Tuple | ast.List) or len(source.elts) != len(target.elts):
        return False
    return not any(isinstance(each, ast.Starred) for each in (*target.elts, *source.elts))
