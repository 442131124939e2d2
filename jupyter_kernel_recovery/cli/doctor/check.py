"""One finding of `doctor`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    #: ok; limited, where something works less well; or problem, which makes the exit code 1.
    status: str
    detail: str
    fix: str | None = None
