"""Ordinary files that are open for reading."""

from __future__ import annotations

import io
from typing import Any

from .. import descriptors
from ..reducers import CannotSave
from ..reopen import files, stamps
from . import text_files
from .contract import Library, Reducer, Save
from .handles import Handles, reading_again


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
        file = descriptors.regular_file(number, raw.name, is_read_only=not raw.writable())
        if not file or not file.is_read_only or file.path.startswith(("/proc/", "/sys/")):
            raise CannotSave("an open file")
        stamp = stamps.of_contents(file.path, file.status)
        if value is raw:
            return files.raw, (stamp, raw.name, file.position)
        with reading_again(number, self._watcher):
            self._positions.setdefault(number, below.tell())
            if text is None:
                return files.buffered, (raw, self._positions[number])
            position = text_files.position(text, file.path if self._watcher.is_inline else None)
        newline = text_files.newline(text)
        options = {"encoding": text.encoding, "errors": text.errors, "newline": newline}
        return files.text, (below, options, position), vars(text) or None
