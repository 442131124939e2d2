"""What the server and an R kernel say to each other beyond the common orders and reports."""

from dataclasses import dataclass

from ..protocol import Order, Report


@dataclass(frozen=True)
class SaveAgain(Order):
    """The last snapshot failed for a reason that may have passed."""


@dataclass(frozen=True)
class Load(Order):
    """A `Restore` whose snapshot has been chosen and checked."""

    folder: str
    name: str
    #: Each has a `name`, `kind`, `place`, the number of its `records`, and its `needs`.
    entries: list[dict[str, str | int | list[str]]]
    #: The places of the other entries, with commas between, for the courier.
    left_out: str
    #: What crashed or hung an earlier try, such as a package, and the words for that.
    skip: dict[str, str]
    #: The names that keep the value which the user's profile gave them.
    spared: list[str]
    automatic: bool
    #: For the kernel's history: counts, the cells that ran, and the cell of each variable.
    as_of: int
    count: int
    runs: list[dict[str, str | int | None]]
    origins: dict[str, dict[str, str | int | None]]


@dataclass(frozen=True)
class LoadEnded(Report):
    #: By name: the entries that were not loaded, and why.
    lost: dict[str, str]
    #: Variables of which the kernel has another value.
    kept: list[str]
    #: The settings that were put back; and each that was not, with the reason.
    settings: list[str]
    settings_lost: dict[str, str]
    #: The kernel had run no cell.
    is_untouched: bool
    #: No fault of ours cut it short.
    is_complete: bool
