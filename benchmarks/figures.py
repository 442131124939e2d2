"""A measured figure, and the servers that most benchmarks compare."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.server import Server


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = "stock"
    #: The most that ours may be: as a multiple of the peer, or in its own unit.
    ratio_target: float | None = None
    target: float | None = None

    @property
    def met(self) -> bool:
        if self.ratio_target is not None and self.peer:
            return self.ours / self.peer <= self.ratio_target
        return self.target is None or self.ours <= self.target

    def __str__(self) -> str:
        text = f"{self.name}: {self.ours:.4g} {self.unit}"
        if self.peer is not None:
            text += f"; {self.peer_name} {self.peer:.4g}"
            text += f"; ratio {self.ours / self.peer:.3g}" if self.peer else ""
        if self.ratio_target is not None:
            text += f" (target: ratio {self.ratio_target:.3g})"
        elif self.target is not None:
            text += f" (target: {self.target:.4g})"
        return text + ("" if self.met else "  MISSED")


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def served(*arguments: str, **options: Any) -> Iterator[Server]:
    with scratch() as home, Server(home, *arguments, **options) as server:
        yield server


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
