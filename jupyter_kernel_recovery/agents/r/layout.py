"""What an R snapshot has inside the common manifest, version 1. docs/formats.md describes it."""

import base64
import os
import zlib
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


def read_blob(folder: str, entry: Entry, *, check: bool) -> Iterator[bytes]:
    """Raises `Refused` for a chunk that is gone or unsafe; with `check`, for a damaged one too."""
    blob = entry["pickle"]
    if "inline" in blob:
        yield base64.b64decode(blob["inline"])
    for digest, size, crc in blob.get("chunks", ()):
        if digest is None:
            yield bytes(size)
            continue
        path = os.path.join(folder, manifest.CHUNKS, digest)
        try:
            with open(path, "rb") as file:
                manifest.check_private(path, os.fstat(file.fileno()))
                data = file.read()
        except OSError as error:
            raise manifest.Refused(f"chunk {digest[:12]}: {error.strerror}") from None
        if len(data) != size or (check and zlib.crc32(data) != crc):
            raise manifest.Refused(f"chunk {digest[:12]} fails its check")
        yield data
