"""What a snapshot may need to know about a library. Every default does nothing.

A save must never import a library, only look in `sys.modules`. A restore may import one that the
snapshot shows to have been in use.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Iterable

from ..watcher import Watcher
from .setting import Setting


class Reducer:
    """Pickles some of a library's types, for the length of one save."""

    #: With their subclasses.
    types: tuple[type, ...] = ()
    #: It opens a handle again, so its types are not refused for being handles.
    reopens = False

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        """The reduction or NotImplemented, and whether a view becomes a copy by it.

        Raises CannotSave to refuse the value.
        """
        return NotImplemented, False

    def is_named(self, value: Any) -> bool:
        """Its memory is that of one of the user's variables."""
        return False

    def describe_buffer(self, buffer: pickle.PickleBuffer) -> dict[str, Any]:
        """Keys for the buffer's entry in the manifest, which `Library.allocate` will be given."""
        return {}

    def pieces(self, buffer: pickle.PickleBuffer) -> Iterable[memoryview] | None:
        """The bytes that a buffer of its own only stands for."""
        return None


class ArrayLikes:
    """Objects that can share memory with arrays, and so have to be saved together with them."""

    types: tuple[type, ...] = ()

    def is_ordinary(self, value: Any) -> bool:
        """It is one of these, and its values are simply bytes in this process."""
        raise NotImplementedError

    def elements(self, value: Any) -> Any:
        """An array over the same memory."""
        raise NotImplementedError

    def may_lie_in(self, owners: list[Any]) -> None:
        """Told the arrays that own the memory of the user's variables."""
        raise NotImplementedError

    def owner(self, value: Any) -> Any:
        """The largest known array that contains its memory."""
        raise NotImplementedError

    def reduce_unusual(self, value: Any, *, has_secrets: bool) -> Any:
        """None if it is for `reduce_view` or `reduce_copy`."""
        raise NotImplementedError

    def reduce_view(self, value: Any) -> Any:
        raise NotImplementedError

    def reduce_copy(self, value: Any) -> Any:
        """Its own elements alone."""
        raise NotImplementedError


@dataclass(frozen=True)
class Save:
    """What a reducer may know about the save that it is made for."""

    variables: dict[str, Any]
    secret: set[str]
    array_likes: list[ArrayLikes]
    #: Says how the variable that is being pickled will differ when it is back.
    note_change: Callable[[str], None]
    #: What each library's `before_fork` gave.
    prepared: dict[Library, Any]
    #: The execution count of the cell that bound a variable.
    cell_of: Callable[[str], int | None] = lambda _: None
    watcher: Watcher = field(default_factory=Watcher)
    #: Bytes that the variable will take while it loads, beyond those of its buffers.
    note_memory: Callable[[int], None] = lambda _: None


class Library:
    #: The top-level modules whose types it answers for.
    modules: tuple[str, ...] = ()
    #: Why a class is refused, by the `module.name` of that class or of any of its bases.
    refused: ClassVar[dict[str, str]] = {}
    #: `module.name` of objects that a pickle refers to by name, as a new kernel has its own.
    singletons: tuple[str, ...] = ()
    #: Other modules and packages whose pickling code, like that of `modules`, may run inline.
    vouches_for: tuple[str, ...] = ()
    #: Its types are plain data, which runs nothing of note as it is saved or loaded.
    is_plain = False
    #: `module.name` of what a restore may still call after others have crashed the kernel.
    plain_loaders: tuple[str, ...] = ()
    #: Arrays inside its objects may be saved as views of other arrays.
    may_share_arrays = True
    #: In the order in which they are put back.
    settings: tuple[Setting, ...] = ()
    #: As `Setting.covers`, for what `capture_state` or `process_state` has.
    covers: tuple[str, ...] = ()
    #: Calls that look like a setter's, but leave nothing that is not saved in some other way.
    harmless: tuple[str, ...] = ()

    def refusal(self, kind: type) -> str | None:
        """Asked of every class, whatever its module, since a subclass may be anyone's."""
        names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
        return next((self.refused[name] for name in names if name in self.refused), None)

    def class_refusal(self, kind: type) -> str | None:
        """Why a class of the notebook's cannot itself be saved, nor any of its objects."""
        return None

    def size(self, value: Any) -> int | None:
        """Roughly, in bytes, and at once."""
        return None

    def has_no_identity(self, kind: type) -> bool:
        """Its objects load as the very same ones, or as good as. Asked of every class."""
        return False

    def is_immutable(self, value: Any) -> bool:
        """No change can be seen through it, so it does not tie together those that hold it."""
        return False

    def fixed_parts(self, objects: Iterable[Any]) -> list[Any]:
        """Of all that a pickle made: what looks mutable, but is shared freely and never changed."""
        return []

    def is_spent(self, value: Any) -> bool:
        """It has done its work, as a finished progress bar has, and nobody would miss it."""
        return False

    def begin(self) -> None:
        """The kernel's start-up is over, and no cell has run."""

    def before_fork(self) -> Any:
        """What a fork could no longer find out. It delays every cell, so it must be quick."""
        return None

    def reducer(self, save: Save) -> Reducer | None:
        return None

    def inline_reducer(self, save: Save) -> Reducer | None:
        """For what would otherwise disturb the live kernel, or copy too much. It comes first."""
        return None

    def array_likes(self, save: Save) -> ArrayLikes | None:
        return None

    def allocate(self, blob: dict[str, Any]) -> tuple[Any, memoryview] | None:
        """For a buffer that its reducer described: a zeroed object, and that object's bytes."""
        return None

    def capture_state(self) -> dict[str, Any]:
        """Its global state, as JSON under keys of its own in the manifest's `process`."""
        return {}

    def apply_state(self, process: dict[str, Any]) -> None:
        """An older snapshot may lack its keys."""


def nbytes(value: Any) -> int | None:
    return int(value.nbytes) if hasattr(type(value), "nbytes") else None
