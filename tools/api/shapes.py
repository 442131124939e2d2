"""Reads the fields, types and descriptions of the dataclasses."""

import ast
import dataclasses
import functools
import inspect
import itertools
import types
import typing
from collections.abc import Mapping
from enum import Enum
from typing import Any

from jupyter_kernel_recovery.core.health import Health, SnapshotInfo
from jupyter_kernel_recovery.core.incident import CellRef, Incident, Orphan, Variables
from jupyter_kernel_recovery.core.plan.rows import Plan, Row

#: The published names under components/schemas. Any other class is written where it is used.
COMPONENTS: dict[type, str] = {
    SnapshotInfo: "Snapshot",
    Health: "Health",
    CellRef: "Cell",
    Orphan: "Process",
    Variables: "Variables",
    Incident: "Incident",
    Row: "Row",
    Plan: "Plan",
}


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    kind: Any
    description: str | None
    has_default: bool
    constraints: Mapping[str, Any]


@functools.cache
def fields(kind: type) -> tuple[Field, ...]:
    hints = typing.get_type_hints(kind)
    comments: dict[str, str] = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        comments.update(_comments(base))
    return tuple(
        Field(
            field.name,
            hints[field.name],
            comments.get(field.name) or None,
            field.default is not dataclasses.MISSING,
            field.metadata,
        )
        for field in dataclasses.fields(kind)
    )


def description(kind: type) -> str | None:
    """From the source, because `dataclass` makes up a `__doc__` where there is none."""
    docstring = ast.get_docstring(_source(kind)[1])
    return docstring and " ".join(docstring.split())


def unless_null(kind: Any) -> Any:
    """The `X` of `X | None`, or None for any other type."""
    if typing.get_origin(kind) not in (types.UnionType, typing.Union):
        return None
    inner, *others = (each for each in typing.get_args(kind) if each is not types.NoneType)
    if others:
        raise TypeError(f"{kind} cannot be described: the only union is with None")
    return inner


def item(kind: Any) -> Any:
    """The `X` of `tuple[X, ...]`, or None for any other type."""
    return typing.get_args(kind)[0] if typing.get_origin(kind) is tuple else None


def choices(kind: Any) -> list[str]:
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [member.value for member in kind] if isinstance(kind, type(Enum)) else []


@functools.cache
def _source(kind: type) -> tuple[list[str], ast.ClassDef]:
    source = inspect.getsource(kind)
    return source.splitlines(), typing.cast(ast.ClassDef, ast.parse(source).body[0])


def _comments(kind: type) -> dict[str, str]:
    lines, definition = _source(kind)
    found = {}
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            above = (line.strip() for line in reversed(lines[: node.lineno - 1]))
            comment = list(itertools.takewhile(lambda line: line.startswith("#:"), above))
            found[ast.unparse(node.target)] = " ".join(line[2:].strip() for line in comment[::-1])
    return found
