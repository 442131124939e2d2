"""What the reducers that open a handle again have in common."""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
from typing import Any, Iterable

from .. import descriptors
from ..reducers import CannotSave
from ..reopen import stamps
from ..watcher import Watcher
from .contract import Reducer, Save

TRANSACTION_LOST = "its open transaction is lost"
NO_ROLLBACK = "what its open transaction wrote is kept, and can no longer be rolled back"
ROWS_LOST = "its unread rows are lost"

_MOST_NAMED = 5


class Call:
    """Stands in a pickle for what a reduction will make, and is shared as any object is."""

    def __init__(self, *reduction: Any) -> None:
        self.reduction = reduction


class Handles(Reducer):
    """Looking at a handle uses up a fork's copy of it, so each one is looked at only once.

    Inline it is the user's own, which has to be left just as it was.
    """

    reopens = True

    def __init__(self, save: Save, *types: type) -> None:
        self.types, self._save = (*types, Call), save
        #: By id: the value, its reduction or why it has none, and how it will differ.
        self._known: dict[int, tuple[Any, Any, list[str]]]
        self._known = save.watcher.handles.setdefault(type(self), {})
        self._watcher = save.watcher

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if type(value) is Call:
            return value.reduction, False
        reduction, changes = self.seen(value)
        for change in changes:
            self._save.note_change(change)
        return reduction, False

    def seen(self, value: Any) -> tuple[Any, list[str]]:
        """Its reduction, and how it will differ."""
        if id(value) not in self._known:
            changes: list[str] = []
            try:
                self._known[id(value)] = value, self.look_at(value, changes), changes
            except CannotSave as refusal:
                self._known[id(value)] = value, CannotSave(refusal.args[0], value), []
        _, reduction, changes = self._known[id(value)]
        if isinstance(reduction, CannotSave):
            # A new one, since a traceback that was kept would keep every variable alive.
            raise CannotSave(*reduction.args)
        return reduction, changes

    def look_at(self, value: Any, changes: list[str]) -> Any:
        """Returns its reduction, and adds to `changes` how it will differ."""
        raise NotImplementedError


def open_as(path: str) -> list[descriptors.OpenFile]:
    """What the kernel has open at that path, or had until the file there was deleted."""
    real = os.path.realpath(path)
    names = (real, f"{real} (deleted)")
    return [file for file in descriptors.regular_files().values() if file.path in names]


def stamp_database(path: str, *, has_moved: bool | None = None) -> stamps.Stamp:
    """Unless the connection tells whether its file has moved, any stale descriptor may be its."""
    if has_moved is None:
        has_moved = any(not file.status.st_nlink for file in open_as(path))
    if has_moved or not os.path.exists(path):
        raise CannotSave("a database whose file was deleted or replaced while it was open")
    return stamps.of_file(os.path.realpath(path), os.stat(path))


def reading_again(number: int, watcher: Watcher) -> contextlib.AbstractContextManager[None]:
    """Gives a fork that file under its old number, with a position of its own."""
    if watcher.is_inline:
        return watcher.alone()
    file = descriptors.regular_files()[number]
    again = os.open(file.path, os.O_RDONLY)
    os.lseek(again, file.position, os.SEEK_SET)
    return descriptors.replaced([number], again)


def take_file(path: str) -> pickle.PickleBuffer:
    """The bytes of a file in the scratch folder. Mapped, they need no memory of their own."""
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    # Windows refuses, and there it goes with the scratch folder.
    with contextlib.suppress(PermissionError):
        os.unlink(path)
    return pickle.PickleBuffer(mapped)


def lost(what: str, names: Iterable[str]) -> list[str]:
    """The change that names them, if there are any."""
    listed = sorted(set(names))
    shown = ", ".join(listed[:_MOST_NAMED]) + ", …" * (len(listed) > _MOST_NAMED)
    return [f"{what} are lost ({shown})"] if listed else []
