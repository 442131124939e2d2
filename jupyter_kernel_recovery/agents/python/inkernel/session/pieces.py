"""One thing outside the namespace, on its way into a snapshot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..manifest import SETTING


@dataclass(frozen=True)
class Piece:
    #: As the user is told it.
    name: str
    #: Where a restore finds it, as JSON: a kind of `targets`, and that one's arguments.
    #: None if it cannot be looked at, and so is always named.
    where: list[Any] | None
    value: Any = None
    cell: int | None = None
    #: Why it is not saved. It is then named if the new kernel's differs.
    reason: str | None = None
    is_early: bool = False
    #: Not worth a word, whether it is put back or lost.
    is_quiet: bool = False
    #: The names of pieces without which it would mislead.
    tied: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Its name among the variables."""
        return SETTING + self.name
