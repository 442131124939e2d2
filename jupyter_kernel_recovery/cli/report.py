"""What a command has to say, for a person and for a program."""

from collections.abc import Sequence
from dataclasses import dataclass


class Trouble(Exception):
    """The command cannot do its job. The message names the cause."""


@dataclass(frozen=True)
class Report:
    data: object
    lines: Sequence[str]
    ok: bool = True


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
