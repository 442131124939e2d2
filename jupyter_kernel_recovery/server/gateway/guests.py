"""What a far server knows of the kernels that it runs for near ones, which have the sessions.

A near server's notebooks get paths in a folder that is not on disk, one for each user and root.
So two users' notebooks of one name share neither snapshots nor incidents.
"""

import re
from dataclasses import dataclass
from pathlib import PurePath

_FOLDER = ".kernel-recovery-guests"
_SEPARATORS = re.compile(r"[/\\]")
_GUEST_PATH = re.compile(rf"{re.escape(_FOLDER)}/([0-9a-f]{{32}})/(.*)", re.DOTALL)


@dataclass(frozen=True)
class GuestStart:
    kernel_name: str
    #: As `guest_path` takes it, and the id of this run of the near server.
    owner: str
    server: str
    #: Of the notebook that its session is about to have, for the seed of its string hashes.
    path: str | None = None


@dataclass(frozen=True)
class GuestNotebook:
    """As the near server's sessions and files have it."""

    owner: str
    paths: tuple[str, ...] = ()
    cell_ids: tuple[str, ...] = ()
    is_blank: bool = False
    title: str | None = None


@dataclass(frozen=True)
class GuestMove:
    old: str
    #: Null if it was deleted.
    new: str | None


@dataclass(frozen=True)
class GuestRef:
    kernel_id: str
    server: str


@dataclass(frozen=True)
class GuestList:
    guests: tuple[GuestRef, ...]


@dataclass(frozen=True)
class Guest:
    start: GuestStart
    notebook: GuestNotebook | None = None


def guest_path(owner: str, path: str) -> str:
    parts = (part for part in _SEPARATORS.split(path) if part not in ("", ".", ".."))
    return f"{_FOLDER}/{owner}/{'/'.join(parts)}"


def near_path(owner: str, path: str) -> str | None:
    """None if it is not that owner's."""
    found = _GUEST_PATH.fullmatch(path)
    return found[2] if found and found[1] == owner else None


def is_guest_path(path: str) -> bool:
    """As `guest_path` makes them, and so with no way out of its folder."""
    found = _GUEST_PATH.fullmatch(path)
    return bool(found and found[2] and guest_path(found[1], found[2]) == path)


def is_guests_file(absolute: str) -> bool:
    return _FOLDER in PurePath(absolute).parts
