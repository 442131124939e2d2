"""Writes a snapshot's entries to R, one after another. The server has checked their chunks."""

import base64
import os
import sys
from typing import Any

from ...python.inkernel import manifest
from ...python.inkernel.chunks import CHUNK
from .. import layout


def fetch(folder: str, name: str, left_out: set[int], first: int) -> int:
    # New memory for each chunk would cost more than the copying does.
    buffer = memoryview(bytearray(CHUNK))
    try:
        for place, entry in enumerate(layout.in_loading_order(manifest.read(folder, name))):
            if place >= first and place not in left_out:
                _send(folder, entry["pickle"], buffer)
    except (OSError, manifest.Refused):
        # R has stopped reading, or will name the entry at which the stream ends.
        return 1
    return 0


def _send(folder: str, blob: dict[str, Any], buffer: memoryview) -> None:
    _write_all(memoryview(base64.b64decode(blob.get("inline", ""))))
    for digest, size, _ in blob.get("chunks", ()):
        if digest is None:
            _write_all(memoryview(bytes(size)))
            continue
        with layout.open_chunk(folder, digest) as file:
            if file.readinto(buffer) != size:
                raise manifest.Refused("a chunk has changed")
        _write_all(buffer[:size])


def _write_all(data: memoryview) -> None:
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]
