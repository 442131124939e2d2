"""Parses R, as far as a plan needs. As in R itself, every operator and keyword becomes a call."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Name:
    text: str


@dataclass(frozen=True)
class Literal:
    #: None unless it is a string. Its escapes are as written.
    text: str | None = None


@dataclass(frozen=True)
class Apply:
    """Of `function`, the arguments are its parameters with their defaults, and then its body."""

    callee: "Node"
    arguments: "tuple[tuple[str | None, Node], ...]"

    @property
    def verb(self) -> str:
        return self.callee.text if isinstance(self.callee, Name) else ""

    @property
    def values(self) -> "list[Node]":
        return [value for _, value in self.arguments]


Node = Name | Literal | Apply

_TOKEN = re.compile(
    r"""(?P<space>[^\S\n]+|\#[^\n]*)
    |[rR](?P<quote>["'])(?P<dashes>-*)
        (?:\((?P<raw>.*?)\)|\[(?P<raw2>.*?)\]|\{(?P<raw3>.*?)\}|(?P<open>[(\[{]).*)
        (?(open)|(?P=dashes)(?P=quote))
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<number>0[xX][\w.]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[Li]?)
    |(?P<name>[\w.]+)
    |(?P<sign><<-|->>|:::|<-|->|::|:=|\|>|[<>=!]=|&&|\|\||\*\*|%[^%\n]*%|.)""",
    re.VERBOSE | re.DOTALL,
)
#: From the loosest to the tightest.
_LEVELS = (
    "?", "=", "<- <<- :=", "-> ->>", "~", "| ||", "& &&", "!", "== != < > <= >=", "+ -", "* /",
    "% |>", ":", "sign", "^ **",
)  # fmt: skip
_POWER = {sign: power for power, level in enumerate(_LEVELS, 1) for sign in level.split()}
_FROM_THE_RIGHT = ("=", "<-", "<<-", ":=", "^", "**")
_PREFIXES = {"-": "sign", "+": "sign", "!": "!", "~": "~", "?": "?"}
_CONSTANTS = ("TRUE", "FALSE", "NULL", "NA", "Inf", "NaN", "break", "next")
_KEYWORDS = ("function", "if", "else", "for", "in", "while", "repeat")
_END = ""


def parse(code: str) -> list[Node]:
    """Raises ValueError for what is not R, and RecursionError for what is nested too deeply."""
    return _Parser(_tokens(code)).statements(_END)


def call(verb: str, *values: Node) -> Apply:
    return Apply(Name(verb), tuple((None, value) for value in values))


def _tokens(code: str) -> list[Name | Literal | str]:
    tokens: list[Name | Literal | str] = []
    for found in _TOKEN.finditer(code):
        text = found[0]
        if found["open"] or found["sign"] in ("'", '"', "`"):
            raise ValueError("a string has no end")
        if found["quote"]:
            tokens.append(Literal(found["raw"] or found["raw2"] or found["raw3"] or ""))
        elif found["string"]:
            tokens.append(Literal(text[1:-1]))
        elif found["quoted"]:
            tokens.append(Name(text[1:-1]))
        elif found["number"] or text in _CONSTANTS:
            tokens.append(Literal())
        elif found["name"] and text not in _KEYWORDS:
            tokens.append(Name(text))
        elif not found["space"]:
            tokens.append(text)
    return [*tokens, _END]


class _Parser:
    def __init__(self, tokens: list[Name | Literal | str]) -> None:
        self._tokens, self._at = tokens, 0
        #: Inside round and square brackets, the end of a line ends nothing.
        self._in_brackets = [False]

    def statements(self, closer: str) -> list[Node]:
        self._in_brackets.append(False)
        found = []
        while not self._takes(closer):
            if not (self._takes("\n") or self._takes(";")):
                found.append(self._expression(0))
                if self._next() not in ("\n", ";", closer):
                    raise ValueError("a statement has no end")
        self._in_brackets.pop()
        return found

    def _next(self, *, past_lines: bool = False) -> Name | Literal | str:
        while (past_lines or self._in_brackets[-1]) and self._tokens[self._at] == "\n":
            self._at += 1
        return self._tokens[self._at]

    def _take(self) -> Name | Literal | str:
        token = self._next(past_lines=True)
        self._at += token != _END
        return token

    def _takes(self, sign: str) -> bool:
        is_there = self._next() == sign
        self._at += is_there and sign != _END
        return is_there

    def _expect(self, sign: str) -> None:
        if self._take() != sign:
            raise ValueError(f"{sign} is missing")

    def _expression(self, loosest: int) -> Node:
        left = self._operand()
        while isinstance(sign := self._next(), str):
            power = _POWER.get("%" if len(sign) > 1 and sign[0] == "%" else sign, 0)
            if self._takes("("):
                left = Apply(left, self._arguments(")"))
            elif self._takes("["):
                left = self._subscript(left)
            elif sign in ("$", "@", "::", ":::"):
                self._take()
                left = call(sign, left, self._operand())
            elif power > loosest and sign != "!":
                self._take()
                left = call(sign, left, self._expression(power - (sign in _FROM_THE_RIGHT)))
            else:
                break
        return left

    def _subscript(self, whole: Node) -> Node:
        is_double = self._takes("[")
        arguments = self._arguments("]")
        if is_double:
            self._expect("]")
        return Apply(Name("["), ((None, whole), *arguments))

    def _operand(self) -> Node:
        match token := self._take():
            case Name() | Literal():
                return token
            case "(":
                return Apply(Name("("), self._arguments(")"))
            case "{":
                return call("{", *self.statements("}"))
            case "function" | "\\":
                self._expect("(")
                parameters = tuple(map(_parameter, self._arguments(")")))
                return Apply(Name("function"), (*parameters, (None, self._body())))
            case "if":
                return call("if", self._condition(), self._body(), *self._otherwise())
            case "while":
                return call("while", self._condition(), self._body())
            case "repeat":
                return call("while", Literal(), self._body())
            case "for":
                self._expect("(")
                counter = self._operand()
                self._expect("in")
                return call("for", counter, Apply(Name("("), self._arguments(")")), self._body())
            case str() if token in _PREFIXES:
                return call(token, self._expression(_POWER[_PREFIXES[token]]))
        raise ValueError("a value is missing")

    def _body(self) -> Node:
        return self._expression(_POWER["?"])

    def _condition(self) -> Node:
        self._expect("(")
        return Apply(Name("("), self._arguments(")"))

    def _otherwise(self) -> list[Node]:
        before = self._at
        if self._take() == "else":
            return [self._body()]
        self._at = before
        return []

    def _arguments(self, closer: str) -> tuple[tuple[str | None, Node], ...]:
        self._in_brackets.append(True)
        found: list[tuple[str | None, Node]] = []
        while not self._takes(closer):
            if self._takes(","):
                continue
            value, key = self._expression(_POWER["="]), None
            if self._takes("="):
                key = None if isinstance(value, Apply) else value.text
                is_empty = self._next() in (",", closer)
                value = Literal() if is_empty else self._expression(_POWER["="])
            if self._next() not in (",", closer):
                raise ValueError("a comma is missing")
            found.append((key, value))
        self._in_brackets.pop()
        return tuple(found)


def _parameter(argument: tuple[str | None, Node]) -> tuple[str | None, Node]:
    key, value = argument
    return (value.text, Literal()) if key is None and isinstance(value, Name) else argument
