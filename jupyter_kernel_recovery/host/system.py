"""The one place that asks which operating system this is."""

import sys

from .contract import Host
from .linux import Linux
from .macos import MacOS
from .posix import Posix
from .windows import Windows

HOSTS: dict[str, type[Host]] = {"linux": Linux, "darwin": MacOS, "win32": Windows}

HOST = HOSTS.get(sys.platform, Posix)()
