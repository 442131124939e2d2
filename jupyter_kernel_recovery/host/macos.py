"""macOS."""

from pathlib import Path

from .posix import Posix


class MacOS(Posix):
    def cache_folder(self) -> Path:
        return Path("~/Library/Caches")
