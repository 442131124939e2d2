"""Reads an expression: the names that it uses, the calls it makes, and what its value holds."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace

from . import vocabulary
from .steps import Call, Change, Doubt, Function, Names, Read, Step, Value

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FIXED = Value(is_fixed=True)


def together(values: Iterable[Value]) -> Value:
    values = list(values)
    return Value(
        holds=frozenset().union(*(value.holds for value in values)),
        may_hold=frozenset().union(*(value.may_hold for value in values)),
        lazy=tuple(function for value in values for function in value.lazy),
    )


def part_of(value: Value) -> Value:
    return Value(
        holds=value.holds, may_hold=value.may_hold, is_fixed=value.is_fixed, nature=value.nature
    )


class Expressions:
    def __init__(self, steps: list[Step], bind: Callable[[ast.expr, Value], None]) -> None:
        self._steps, self._bind = steps, bind
        #: The names that the code is sure to have bound by now.
        self.bound: set[str] = set()
        #: The variables of the comprehensions and lambdas that are being read.
        self._inner: dict[str, Value] = {}

    def read(self, node: ast.AST | None, *, is_bare: bool = False) -> Value:
        match node:
            case None | ast.Constant():
                return _FIXED
            case ast.Name(name):
                return self._inner.get(name) or self.use(name)
            case ast.Attribute(value):
                return part_of(self.read(value))
            case ast.Starred(value):
                return self.iterate(value)
            case ast.Await(value):
                return self.read(value, is_bare=is_bare)
            case ast.Subscript(value, index):
                whole, _ = self.read(value), self.read(index)
                is_selection = isinstance(index, ast.Compare | ast.List | ast.BinOp | ast.UnaryOp)
                is_copy = is_selection and not _is_arithmetic(index)
                return Value(may_hold=whole.names) if is_copy else part_of(whole)
            case ast.NamedExpr(target, value):
                self._bind(target, result := self.read(value))
                return result
            case ast.Call():
                return self._call(node, is_bare=is_bare)
            case ast.Lambda(arguments, body):
                defaults = [
                    self.read(each) for each in (*arguments.defaults, *arguments.kw_defaults)
                ]
                outer = self._inner
                self._inner = {**outer, **dict.fromkeys(parameters(arguments), Value())}
                self.read(body)
                self._inner = outer
                return together(defaults)
        if isinstance(node, _COMPREHENSIONS):
            return self._comprehension(node)
        children = ast.iter_child_nodes(node)
        parts = [self.read(child) for child in children if isinstance(child, ast.expr)]
        if isinstance(node, ast.JoinedStr):
            return _FIXED
        if isinstance(node, ast.Compare) and isinstance(node.ops[-1], ast.In | ast.NotIn):
            self._consume(parts[-1].holds, Doubt.MAY_BE_ITERATED)
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
            return Value(is_fixed=all(part.is_fixed for part in parts))
        return together(parts)

    def use(self, name: str) -> Value:
        if name not in self.bound:
            self._steps.append(Read(name))
        return Value(name, holds=frozenset({name}))

    def iterate(self, node: ast.expr) -> Value:
        """Returns an item."""
        value = self.read(node)
        self._consume(value.holds)
        return part_of(value)

    def _consume(self, names: Names, doubt: Doubt = Doubt.IF_ITERATOR) -> None:
        if names:
            self._steps.append(Change(names, doubt))

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> Value:
        outer, sources, is_lazy = self._inner, [], isinstance(node, ast.GeneratorExp)
        self._inner, bound, start = dict(outer), self.bound, 0
        for clause in node.generators:
            sources.append(item := self.iterate(clause.iter))
            if is_lazy and len(sources) == 1:
                # All but the first iterable is looked up anew for each item.
                self.bound, start = set(), len(self._steps)
            targets = (each for each in ast.walk(clause.target) if isinstance(each, ast.Name))
            self._inner.update((target.id, item) for target in targets)
            for condition in clause.ifs:
                self.read(condition)
        parts = (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,)
        value = together([*map(self.read, parts), *(sources if is_lazy else ())])
        self._inner, self.bound = outer, bound
        if not is_lazy:
            return replace(value, lazy=())
        body = Function((), frozenset(), tuple(self._steps[start:]), True, frozenset())
        return replace(value, is_iterator=True, lazy=(*value.lazy, body))

    def _call(self, node: ast.Call, *, is_bare: bool) -> Value:
        receiver, path = None, _path(node.func)
        if isinstance(node.func, ast.Attribute):
            receiver = self.read(node.func.value)
        else:
            self.read(node.func)
        arguments = tuple(map(self.read, node.args))
        keywords = tuple((each.arg or "", self.read(each.value)) for each in node.keywords)
        given = together([*arguments, *(value for _, value in keywords)])
        in_place = any(
            each.arg == "inplace" and getattr(each.value, "value", True) for each in node.keywords
        )
        name = path[-1]
        if name in vocabulary.CONSUMES:
            self._consume(given.holds)
        if name in ("next", "anext") and arguments and arguments[0].name:
            self._consume(arguments[0].holds, Doubt.IS_ITERATOR)
        whole = together([given, receiver or _FIXED])
        if vocabulary.may_iterate(name):
            self._consume(whole.holds | {path[0]}, Doubt.MAY_BE_ITERATED)
        self._steps += [
            Change(v.holds) for key, v in keywords if key in vocabulary.CHANGED_KEYWORDS
        ]
        call = Call(
            path, receiver, arguments, keywords, is_bare, _texts(node), in_place, _mode(node, name)
        )
        self._steps.append(call)
        if name in vocabulary.GIVES_FIXED or name in vocabulary.GIVES_A_COPY:
            result = Value(is_fixed=name in vocabulary.GIVES_FIXED and receiver is None)
        elif name in vocabulary.GIVES_A_PART or name in vocabulary.GIVES_AN_ITERATOR:
            result = replace(whole, is_iterator=name in vocabulary.GIVES_AN_ITERATOR)
        else:
            is_reader = any(key in ("chunksize", "iterator") for key, _ in keywords)
            result = Value(may_hold=whole.names, is_iterator=is_reader)
        result = replace(result, nature=vocabulary.nature_of(call))
        if isinstance(node.func, ast.Name):
            return replace(result, made_by=name, may_hold=result.may_hold | {name})
        return result


def parameters(arguments: ast.arguments) -> tuple[str, ...]:
    rest = (arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return tuple(each.arg for each in (*arguments.posonlyargs, *arguments.args, *rest) if each)


def _is_arithmetic(index: ast.expr) -> bool:
    """As in `rows[-1]` or `rows[n + 1]`, and unlike a mask."""
    return isinstance(getattr(index, "op", None), ast.USub | ast.Add | ast.Sub | ast.Mod | ast.Mult)


def _path(node: ast.expr) -> tuple[str, ...]:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(value, name):
            return (*_path(value), name)
        case ast.Call(inner) | ast.Subscript(inner):
            return _path(inner)
    return ("…",)


def _mode(call: ast.Call, name: str) -> str | None:
    named = [keyword.value for keyword in call.keywords if keyword.arg in ("mode", "filemode")]
    is_method = isinstance(call.func, ast.Attribute) and len(call.args) == 1
    # `Path.open` takes it first, and `gzip.open` a file's name.
    first = [a for a in call.args[:1] if is_method and len(str(getattr(a, "value", "name"))) <= 3]
    for given in (*named, *call.args[1:2], *first) if name in vocabulary.OPENS else ():
        return str(given.value) if isinstance(given, ast.Constant) else "?"
    return None


def _texts(call: ast.Call) -> tuple[str, ...]:
    given = (*call.args, *(keyword.value for keyword in call.keywords))
    starts = (g.values[0] if isinstance(g, ast.JoinedStr) and g.values else g for g in given)
    constants = (each.value for each in starts if isinstance(each, ast.Constant))
    return tuple(text[:200] for text in constants if isinstance(text, str))
