"""Why a snapshot is not safe to load, with one command that mends all that is wrong.

Nothing here changes a mode: only the user can say that nobody else has written the files.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from ..agents.python.inkernel import manifest
from .disk import is_only_ours


def refusal_of(line: Path, name: str) -> str | None:
    """Of one manifest. Its chunks are checked as they are loaded."""
    try:
        manifest.check_place(str(line), name)
    except (manifest.Refused, OSError) as refusal:
        return refusal_in(line) or str(refusal)
    return None


def refusal_in(line: Path) -> str | None:
    """Of anything that a restore from that line's folder would read."""
    refused = list(itertools.islice(filter(_why, _places(line)), 2))
    root = Path(os.path.realpath(line.parent))
    with contextlib.suppress(OSError):
        if len(refused) > 1 and is_only_ours(root):
            return _why(refused[0], tree=str(root))
    if len(refused) > 1 and refused[0] != root:
        return _why(refused[0], tree=str(line))
    return _why(refused[0]) if refused else None


def _places(line: Path) -> Iterator[Path]:
    yield from (Path(os.path.realpath(line.parent)), line)
    yield from (line / name for name in manifest.names(str(line)))
    with contextlib.suppress(OSError):
        yield from (line / manifest.CHUNKS).iterdir()


def _why(path: Path, tree: str = "") -> str | None:
    try:
        with contextlib.suppress(OSError):
            manifest.check_private(str(path), tree=tree)
    except manifest.Refused as refusal:
        return str(refusal)
    return None
