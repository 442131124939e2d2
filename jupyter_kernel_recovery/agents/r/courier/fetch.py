"""Writes a snapshot's entries to R, one after another. The server has checked their chunks."""

import os
import sys

from ...python.inkernel import manifest
from .. import layout


def fetch(folder: str, name: str, left_out: set[int], first: int) -> int:
    try:
        for place, entry in enumerate(layout.in_loading_order(manifest.read(folder, name))):
            if place >= first and place not in left_out:
                for data in layout.read_blob(folder, entry, check=False):
                    _write_all(memoryview(data))
    except (OSError, manifest.Refused):
        # R has stopped reading, or will name the entry at which the stream ends.
        return 1
    return 0


def _write_all(data: memoryview) -> None:
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]
