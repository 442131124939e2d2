"""What an R snapshot has inside the common manifest, version 1. docs/formats.md describes it."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from ..python.inkernel import manifest

Entry = dict[str, Any]

VERSION = 1
#: The reason of a variable that the user keeps off the disk.
OPTED_OUT = "listed in .no_snapshot"
#: The `role` of what S4 keeps in the global environment. Nobody counts it.
METADATA = "metadata"
#: The kinds of entry that are no settings.
VARIABLE, SHARED = "variable", "shared"


def kind_of(entry: Entry) -> str:
    return str(entry["where"][0]) if "where" in entry else VARIABLE


def in_loading_order(body: dict[str, Any]) -> list[Entry]:
    """An entry's *place* is its index here."""
    early = [entry for entry in body["settings"] if entry.get("early")]
    shared = [entry for entry in body["settings"] if kind_of(entry) == SHARED]
    late = [e for e in body["settings"] if not e.get("early") and kind_of(e) != SHARED]
    return [*early, *shared, *body["variables"], *late]


@contextlib.contextmanager
def open_chunk(folder: str, digest: str) -> Iterator[io.FileIO]:
    """Raises `Refused` for one that is gone or unsafe."""
    path = os.path.join(folder, manifest.CHUNKS, digest)
    try:
        with io.FileIO(path) as file:
            manifest.check_private(path, os.fstat(file.fileno()))
            yield file
    except OSError as error:
        raise manifest.Refused(f"chunk {digest[:12]}: {error.strerror}") from None
