"""A way to pickle a value that the pickler would otherwise never ask us about, such as a dict."""

from __future__ import annotations

from typing import Any, Callable


class Recipe:
    """It loads as the value. It travels as a persistent id of one element."""

    __slots__ = ("_arguments", "_reduce")

    def __init__(self, reduce: Callable[..., Any], *arguments: Any) -> None:
        self._reduce, self._arguments = reduce, arguments

    def reduction(self) -> Any:
        return self._reduce(*self._arguments)


def call(function: Callable[..., Any], *arguments: Any) -> Recipe:
    """It loads as what the function returns."""
    return Recipe(tuple, (function, arguments))
