"""Ordinary files that are open for reading."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from typing import Any

from .. import descriptors
from ..reducers import CannotSave
from ..reopen import files, stamps
from .contract import Library, Reducer, Save
from .handles import Handles, reading_again

_PROBE = "a\rb\nc\r\n"
#: The first line of `_PROBE` under each `newline`, and the second. A file does not tell its own.
_NEWLINES = {
    ("a\n", "b\n"): None,
    ("a\r", "b\n"): "",
    ("a\rb\n", "c\r\n"): "\n",
    ("a\r", "b\nc\r"): "\r",
    (_PROBE, ""): "\r\n",
}
_LONGEST_BOM = 4


class Files(Library):
    def reducer(self, save: Save) -> Reducer:
        return _Files(save, io.FileIO, io.BufferedReader, io.TextIOWrapper)


class _Files(Handles):
    def __init__(self, save: Save, *types: type) -> None:
        super().__init__(save, *types)
        #: By descriptor. To look at a text file moves the buffered one below it.
        self._positions: dict[int, int] = {}

    def look_at(self, value: Any, changes: list[str]) -> Any:
        text = value if type(value) is io.TextIOWrapper else None
        below = text.buffer if text else value
        buffered = below if type(below) is io.BufferedReader else None
        raw = buffered.raw if buffered else below
        if type(raw) is not io.FileIO:
            raise CannotSave("an open file")
        if raw.closed:
            raise CannotSave("a closed file")
        number = raw.fileno()
        file = descriptors.regular_files().get(number)
        if not file or not file.is_read_only or file.path.startswith(("/proc/", "/sys/")):
            raise CannotSave("an open file")
        stamp = stamps.of_contents(file.path, file.status)
        if value is raw:
            return files.raw, (stamp, raw.name, file.position)
        with reading_again(number):
            self._positions.setdefault(number, below.tell())
            if text is None:
                return files.buffered, (raw, self._positions[number])
            position = _position(text)
        options = {"encoding": text.encoding, "errors": text.errors, "newline": _newline(text)}
        return files.text, (below, options, position), vars(text) or None


def _position(text: Any) -> int:
    with contextlib.suppress(OSError):
        return int(text.tell())
    # After next(), tell() is refused until a flush, and is right again only from the next chunk.
    # So read on to there, and find the place from which the same text leads to the same end.
    with contextlib.suppress(OSError, ValueError):
        text.flush()
        ahead = text.read(2 * text._CHUNK_SIZE)
        end = text.tell()
        latest = end - len(ahead.encode(text.encoding, text.errors)) + _LONGEST_BOM
        earliest = max(0, latest - _LONGEST_BOM - ahead.count("\n"))
        for start in range(min(end, latest), earliest - 1, -1):
            with contextlib.suppress(UnicodeError):
                text.seek(start)
                if text.read(len(ahead)) == ahead and text.tell() == end:
                    return start
    raise CannotSave("a file that is partly read, to a position that cannot be told")


def _newline(text: Any) -> str | None:
    probe, path = tempfile.mkstemp()
    os.unlink(path)
    os.write(probe, _PROBE.encode(text.encoding))
    with descriptors.replaced([text.fileno()], probe):
        # A seek to the end drops what is buffered.
        text.seek(0, os.SEEK_END)
        text.seek(0)
        return _NEWLINES[text.readline(), text.readline()]
