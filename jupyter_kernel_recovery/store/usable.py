"""Whether a folder could be used, found without making it. These functions block."""

import os
import tempfile
from pathlib import Path

from ..agents.python.inkernel import manifest
from .snapshots import is_short_of_room


def why_unwritable(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=_nearest(folder)):
            return None
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror})"


def why_unfit_for_snapshots(folder: Path) -> str | None:
    if problem := why_unwritable(folder):
        return problem
    if is_short_of_room(_nearest(folder)):
        return f"the disk of {folder} has less than 2 GiB free"
    try:
        if folder.exists():
            manifest.check_private(os.path.realpath(folder))
    except manifest.Refused as refusal:
        return str(refusal)
    return None


def _nearest(folder: Path) -> Path:
    """A folder that is not there yet is judged by the nearest that is."""
    return next(place for place in (folder, *folder.parents) if place.exists())
