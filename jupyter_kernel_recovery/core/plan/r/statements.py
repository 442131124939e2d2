"""Reads an R cell into steps. Nothing is run, and no text makes it raise."""

import contextlib
import functools
import re
from dataclasses import replace

from ..statements import LONGEST
from ..steps import Bind, Change, Doubt, Function, Names, Read, Step, Unknown, Value
from . import vocabulary
from .syntax import Apply, Literal, Name, Node, call, parse

_IDENTIFIER = re.compile(r"[\w.]+")
_PIPES = ("|>", "%>%", "%T>%")
#: Their arguments are evaluated in a scope of their own.
_SCOPES = ("local", "with", "within")
_NOTHING = Value(is_fixed=True)


@functools.lru_cache(maxsize=2048)
def read_r_cell(code: str, *, failed: bool = False) -> tuple[Step, ...]:
    """Of a cell that `failed`, no statement is sure to have run, and the last did not finish."""
    with contextlib.suppress(ValueError, RecursionError):
        if len(code) <= LONGEST:
            body = parse(code)
            block = _Block(is_sure=not failed)
            for statement in body[: -1 if failed and _is_one_step(body[-1:]) else None]:
                block.read(statement, is_bare=True)
            return tuple(block.steps)
    return () if failed else (Unknown(frozenset(_IDENTIFIER.findall(code[:LONGEST]))),)


def _is_one_step(last: list[Node]) -> bool:
    return not any(isinstance(n, Apply) and n.verb in ("{", "if", "for", "while") for n in last)


class _Block:
    """A loop's body is taken to run; the branches of an `if` are not."""

    def __init__(self, *, is_sure: bool, local: set[str] | None = None) -> None:
        self.steps: list[Step] = []
        #: A function's own names. None at the top level.
        self._is_sure, self._local = is_sure, local

    def read(self, node: Node, *, is_bare: bool = False) -> Value:
        if isinstance(node, Literal):
            return _NOTHING
        if isinstance(node, Name):
            self.steps.append(Read(node.text))
            return Value(node.text, holds=frozenset([node.text]))
        match node.verb, node.values:
            case (("<-" | "=" | "<<-") as verb, [target, source]) | (
                ("->" | "->>") as verb,
                [source, target],
            ):
                return self._assign(target, self.read(source), is_outer=len(verb) == 3)
            case "%<>%", [target, Apply() as then]:
                return self._assign(target, self.read(call("|>", target, then)), is_outer=False)
            case verb, [source, then] if verb in _PIPES:
                then = then if isinstance(then, Apply) else Apply(then, ())
                piped = Apply(then.callee, ((None, source), *then.arguments))
                return self.read(piped, is_bare=is_bare)
            case "function", [*defaults, body]:
                keys = (key for key, _ in node.arguments if key)
                return self._function(tuple(keys), call("{", *defaults, body))
            case "{" | "(", parts:
                for part in parts[:-1]:
                    self.read(part, is_bare=True)
                return self.read(parts[-1], is_bare=is_bare) if parts else _NOTHING
            case "if", [condition, *branches]:
                self.read(condition)
                return self._maybe(branches, is_bare=is_bare)
            case "for", [counter, items, body]:
                self._assign(counter, Value(holds=self.read(items).names), is_outer=False)
                return self.read(body, is_bare=True)
            case "while", parts:
                return self.read(call("{", *parts, Literal()))
            case "$" | "@", [whole, _]:
                return Value(holds=self.read(whole).names)
            case "::" | ":::", _:
                return _NOTHING
            case "[", [whole, *indexes]:
                return self._subscript(whole, indexes)
        return self._call(node, is_bare=is_bare)

    def _maybe(self, nodes: list[Node], *, is_bare: bool) -> Value:
        was_sure, self._is_sure = self._is_sure, False
        names = _names([self.read(node, is_bare=is_bare) for node in nodes])
        self._is_sure = was_sure
        return Value(may_hold=names)

    def _assign(self, target: Node, value: Value, *, is_outer: bool) -> Value:
        root = target
        while isinstance(root, Apply) and root.values:
            root = root.values[0]
        if isinstance(root, Apply) or root.text is None:
            return value
        name, bound = root.text, value
        if root is not target:
            # It binds a changed copy; or if the value is an environment, it changes that.
            self.read(target)
            self.steps.append(Change(frozenset([name]), gains=value.holds))
            bound = Value(name, is_augmented=True)
        self._bind(name, bound, is_outer=is_outer)
        return value

    def _bind(self, name: str, value: Value | None, *, is_outer: bool) -> None:
        if self._local is not None and not is_outer:
            if value and value.is_augmented and name not in self._local:
                # The function's own copy, or else the very environment that is global.
                return
            self._local.add(name)
        self.steps.append(Bind(name, value, self._is_sure and self._local is None))

    def _function(self, parameters: tuple[str, ...], body: Node) -> Value:
        local = set(parameters)
        inner = _Block(is_sure=False, local=local)
        returns = inner.read(body).names
        steps = tuple(inner.steps)
        return Value(function=Function(parameters, frozenset(local), steps, False, returns))

    def _subscript(self, whole: Node, indexes: list[Node]) -> Value:
        names = self.read(whole).names
        for index in indexes:
            is_update = isinstance(index, Apply) and index.verb in (":=", "let")
            self.read(index)
            if is_update:
                self.steps.append(Change(names))
        return Value(holds=names)

    def _call(self, node: Apply, *, is_bare: bool) -> Value:
        callee, name = node.callee, node.verb
        if isinstance(callee, Apply) and callee.verb in ("::", ":::") and callee.values:
            name = last.text if isinstance(last := callee.values[-1], Name) else ""
        if self._binds_by_text(name, node):
            return _NOTHING
        is_operator = bool(name) and not _IDENTIFIER.fullmatch(name)
        receiver = _NOTHING if is_operator else self.read(callee)
        values = [self._argument(each, is_scoped=name in _SCOPES) for each in node.values]
        given = _names(values)
        if not name:
            # A method, as of R6 or a reference class.
            self.steps.append(Change(receiver.names, Doubt.NONE if is_bare else Doubt.USED))
            self.steps.append(Change(given, Doubt.HANDED if is_bare else Doubt.USED))
        elif not is_operator:
            act = vocabulary.act_of(name, node, given, is_bare=is_bare)
            if act.doubt is Doubt.NONE:
                act = replace(act, given=_names(values[:1]))
            self.steps.append(act)
            # What is called for its effect may have had one on the session.
            if vocabulary.BINDS_ANYTHING.fullmatch(name) or act.doubt is Doubt.HANDED:
                self.steps.append(Unknown())
        return Value(may_hold=given | receiver.names, made_by=None if is_operator else name or None)

    def _argument(self, node: Node, *, is_scoped: bool) -> Value:
        """A function that is written as an argument is taken to be called."""
        value = self._function((), node) if is_scoped else self.read(node)
        if function := value.function:
            own = function.local
            self.steps += filter(None, (_outside(step, own) for step in function.steps))
            return Value(may_hold=function.returns - own)
        return value

    def _binds_by_text(self, name: str, node: Apply) -> bool:
        """Returns whether it is a call that spells out the names that it binds or removes."""
        texts = [None if key or isinstance(v, Apply) else v.text for key, v in node.arguments]
        if name in ("rm", "remove") and all(texts):
            for text in filter(None, texts):
                self._bind(text, None, is_outer=False)
            return True
        if name == "assign" and len(texts) == 2 and isinstance(node.values[0], Literal):
            self._assign(node.values[0], self.read(node.values[1]), is_outer=False)
            return True
        return False


def _names(values: list[Value]) -> Names:
    return frozenset[str]().union(*(value.names for value in values))


def _outside(step: Step, own: Names) -> Step | None:
    """What a step of a function does to the names that are not its own."""
    match step:
        case Read(name) | Bind(name) if name in own:
            return None
        case Change(names):
            return replace(step, names=names - own)
    return step
