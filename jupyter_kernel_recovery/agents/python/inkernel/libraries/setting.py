"""A piece of a library's global state, which cells can change and a restore puts back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, NamedTuple


class Partly(NamedTuple):
    """What `read` gives when it has to leave something out."""

    value: Any
    #: The name of each part that is left out, and why.
    lost: dict[str, str]


@dataclass(frozen=True)
class Setting:
    """A restore reads it again in the new kernel, and writes it only if that gives something else.

    So `read` need not know the defaults, and must give equal values in two untouched kernels.
    """

    #: As the user is told it. Snapshots store it, so it never changes.
    name: str
    #: It is read only if this module is loaded, and both functions are given the module.
    module: str
    #: Runs in the writer, on the cells' thread and in their context. Its result is pickled with the
    #: variables, and so shares objects with them. None means that there is nothing to put back.
    #: It may raise CannotSave.
    read: Callable[[Any], Any]
    #: Runs in the new kernel. It may raise CannotSave, or return the parts that it left out.
    write: Callable[[Any, Any], dict[str, str] | None]
    #: The calls that change it and the places that hold it, as dotted names with `*` wildcards.
    #: They give its cell, and keep `changes` from naming or saving it a second time.
    covers: tuple[str, ...] = ()
    #: Variables load differently without it. It then cannot share an object with one.
    is_early: bool = False
    #: It differs between untouched kernels, as a random state does. So it is put back, but is
    #: worth a word only if a cell used something that it covers.
    drifts: bool = False
