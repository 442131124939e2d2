"""How a writer and the server share a snapshot folder. The writer adds, and the server removes."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Collection, Iterator
from json import dumps
from typing import Callable

from . import manifest

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

#: Room that is held back for a manifest.
MANIFEST_ROOM = 64 * 1024
#: Seconds between looks, and the longest wait for a server to answer.
_LOOK, _ANSWER_WAIT = 0.02, 5.0


@contextlib.contextmanager
def locked(folder: str, while_waiting: Callable[[], None] | None) -> Iterator[bool]:
    """Whoever has the lock knows that a chunk which no manifest names is of no use.

    With no `while_waiting` it does not wait. It gives False if it did not get the lock, as on a
    file system that has none. Only the writer then removes such chunks.
    """
    descriptor = _open_lock(folder)
    try:
        while (got := _try_lock(descriptor)) is None and while_waiting:
            while_waiting()
            time.sleep(_LOOK)
        yield bool(got)
    finally:
        with contextlib.suppress(OSError):
            _unlock(descriptor)
        os.close(descriptor)


def remove_unused(folder: str, used: Collection[str]) -> None:
    """Call under the lock, with the chunks of all its manifests."""
    place = os.path.join(folder, manifest.CHUNKS)
    for name in os.listdir(place):
        if name not in used:
            manifest.remove_file(os.path.join(place, name))


def free_room(folder: str, quota: int) -> int:
    """For chunks, with those of every kernel counted."""
    root = os.path.dirname(folder)
    places = (os.path.join(root, name) for name in os.listdir(root))
    ours = (place for place in places if os.path.isdir(os.path.join(place, manifest.CHUNKS)))
    return quota - MANIFEST_ROOM - sum(map(manifest.folder_size, ours))


def is_given_room(
    folder: str, quota: int, sizes: list[int], on_asked: Callable[[], None] = lambda: None
) -> bool:
    """Asks the server, and waits. Commit what did fit first: it may remove the snapshot before."""
    request = os.path.join(folder, manifest.WANTED)
    manifest.write_file(request, dumps(sizes).encode())
    on_asked()
    for _ in range(int(_ANSWER_WAIT / _LOOK)):
        if not os.path.exists(request):
            break
        time.sleep(_LOOK)
    return free_room(folder, quota) >= min(sizes)


def _try_lock(descriptor: int) -> bool | None:
    """None if another has it."""
    try:
        _lock(descriptor)
    except _TAKEN:
        return None
    except OSError:
        return False
    return True


if sys.platform == "win32":
    _TAKEN = PermissionError

    def _open_lock(folder: str) -> int:
        """A folder cannot be locked here."""
        return os.open(os.path.join(folder, manifest.LOCK), os.O_RDWR | os.O_CREAT, 0o600)

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int) -> None:
        """A close gives it up only when the system gets round to that."""
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    _TAKEN = BlockingIOError

    def _open_lock(folder: str) -> int:
        return os.open(folder, os.O_RDONLY)

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        """A fork that another thread made meanwhile would hold it past the close."""
        fcntl.flock(descriptor, fcntl.LOCK_UN)
