"""A piece of a library's global state, which cells can change and a restore puts back."""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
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
    #: Otherwise `read` gives only a token for a reducer, which loads as None if nothing changed.
    is_compared: bool = True
    #: So inline it is read only if a cell used something that it covers.
    is_made_by_asking: bool = False


def options(
    name: str,
    module: str,
    read: Callable[[Any], dict[str, Any]],
    write_one: Callable[[Any, str, Any], object],
    covers: tuple[str, ...],
    **details: bool,
) -> Setting:
    """A table of options. Only those that differ are set, and one that fails costs no other."""

    def write(library: Any, saved: dict[str, Any]) -> dict[str, str]:
        fresh, lost = read(library), {}
        for key, value in saved.items():
            # One that it lacks belongs to a part of the library that is not loaded.
            if key in fresh and not _is_equal(fresh[key], value):
                try:
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")
                        write_one(library, key, value)
                except Exception as error:
                    lost[f"{name}: {key}"] = f"it could not be set: {error}"
        return lost

    return Setting(name, module, read, write, covers, **details)


def attributes(
    name: str, module: str, paths: str, covers: tuple[str, ...], **details: bool
) -> Setting:
    """`paths` lead on from the module, and have spaces between them. A version may lack some."""

    def read(library: Any) -> dict[str, Any]:
        found = {}
        for path in paths.split():
            with contextlib.suppress(AttributeError):
                found[path] = operator.attrgetter(path)(library)
        return found

    def write_one(library: Any, path: str, value: Any) -> None:
        *owners, last = path.split(".")
        setattr(functools.reduce(getattr, owners, library), last, value)

    return options(name, module, read, write_one, covers, **details)


def accessors(
    name: str, module: str, pairs: dict[str, str], covers: tuple[str, ...] = (), **details: bool
) -> Setting:
    """For each function of the module that sets one value, the function that gets it."""

    def read(library: Any) -> dict[str, Any]:
        return {put: getattr(library, get)() for put, get in pairs.items() if hasattr(library, get)}

    def write_one(library: Any, put: str, value: Any) -> None:
        getattr(library, put)(value)

    covers += tuple(f"{module}.{put}" for put in pairs)
    return options(name, module, read, write_one, covers, **details)


def _is_equal(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:
        return False
