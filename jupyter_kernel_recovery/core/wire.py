"""Frozen dataclasses to JSON values and back."""

import dataclasses
import functools
import types
import typing
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return value.value if isinstance(value, Enum) else value


def from_json(kind: type[T], data: object) -> T:
    """Build `kind`, ignoring unknown keys. Raise ValueError naming the field that is wrong."""
    return typing.cast(T, _read(kind, data, kind.__name__))


def _read(kind: Any, data: object, where: str) -> object:
    arguments = typing.get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if data is None else _read(arguments[0], data, where)
    if typing.get_origin(kind) is tuple:
        if isinstance(data, list):
            return tuple(_read(arguments[0], item, where) for item in data)
    elif dataclasses.is_dataclass(kind):
        if isinstance(data, dict):
            return _read_fields(kind, data, where)
    elif issubclass(kind, Enum):
        if any(data == member.value for member in kind):
            return kind(data)
    elif type(data) is kind or (kind is float and type(data) is int):
        return data
    raise ValueError(f"{where} cannot be {data!r:.40}")


def _read_fields(kind: Any, data: dict[str, object], where: str) -> object:
    values = {}
    for field in dataclasses.fields(kind):
        place = f"{where}.{field.name}"
        if field.name in data:
            values[field.name] = _read(_hints(kind)[field.name], data[field.name], place)
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"{place} is missing")
    return kind(**values)
