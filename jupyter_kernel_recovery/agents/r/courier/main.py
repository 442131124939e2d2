"""The courier's command line."""

import signal
import sys

from .fetch import fetch
from .store import store


def main(arguments: list[str]) -> int:
    # An interrupt goes to the kernel's whole process group, and is the kernel's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if arguments == ["store"]:
        return store(sys.stdin.buffer)
    _, folder, name, left_out, first = arguments
    places = {int(place) for place in left_out.split(",") if place}
    return fetch(folder, name, places, int(first))
