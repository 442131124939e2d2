"""The courier's command line."""

import contextlib
import signal
import sys

from .fetch import fetch
from .store import store

if sys.platform == "linux":
    import fcntl

#: With the usual 64 KiB, the two ends would take turns sixteen times as often.
_PIPE_BYTES = 2**20


def main(arguments: list[str]) -> int:
    # An interrupt goes to the kernel's whole process group, and is the kernel's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    is_storing = arguments == ["store"]
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(sys.stdin if is_storing else sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if is_storing:
        return store(sys.stdin.buffer)
    _, folder, name, left_out, first = arguments
    places = {int(place) for place in left_out.split(",") if place}
    return fetch(folder, name, places, int(first))
