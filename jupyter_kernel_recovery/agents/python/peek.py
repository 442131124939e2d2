"""Reads a kernel's Python stacks from its memory, for when native code holds the GIL.

Nothing is sent to the kernel and it is not paused, so this cannot harm it. A signal would cut
short its system calls, and faulthandler can crash on a stack that moves.
"""

import contextlib
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ...core.stack import Call
from ...host.waits import memory_of
from .inkernel.calls import DEEPEST, shorten

_MOST_THREADS, _LONGEST = 256, 2**20
#: Offsets that all versions share: an object's type, a length, a string's flags, a bytes' data.
_TYPE, _LENGTH, _FLAGS, _BYTES = 8, 16, 32, 32


@dataclass(frozen=True)
class _Layout:
    #: The pointers that lead from a thread's state to its innermost frame.
    top: tuple[int, ...]
    code: int
    caller: int
    instruction: int


#: By the first minor version that has it. A wrong one finds no code object, and so no calls.
_LAYOUTS = {
    8: _Layout((24,), 32, 24, 104),
    10: _Layout((24,), 32, 24, 96),
    11: _Layout((56, 8), 32, 48, 56),
    12: _Layout((56, 0), 0, 8, 56),
    13: _Layout((72,), 0, 8, 56),
}


def peek(pid: int, anatomy: Mapping[str, int]) -> list[list[Call]]:
    """Blocks. The main thread first, each with its innermost call first. Empty if it is refused."""
    stacks: list[list[Call]] = []
    with contextlib.suppress(OSError, ValueError, OverflowError), memory_of(pid) as read:
        reader, thread = _Reader(read, anatomy), anatomy["thread"]
        while thread and len(stacks) < _MOST_THREADS:
            stacks.append(shorten(list(reader.calls(thread))))
            thread = reader.word(thread)
    return stacks


class _Reader:
    def __init__(self, read: Callable[[int, int], bytes], anatomy: Mapping[str, int]) -> None:
        self._read, self._at, self._minor = read, anatomy, anatomy["minor"]
        self._layout = _LAYOUTS[max(minor for minor in _LAYOUTS if minor <= self._minor)]
        self._known: dict[tuple[int, int], Call] = {}

    def word(self, address: int, kind: str = "Q") -> int:
        return int(struct.unpack(kind, self._read(address, struct.calcsize(kind)))[0])

    def calls(self, frame: int) -> Iterator[Call]:
        layout = self._layout
        for offset in layout.top:
            frame = self.word(frame + offset)
        for _ in range(DEEPEST):
            if not frame:
                return
            # Since 3.14 the lowest bits are a tag. Where C calls Python, there is no code.
            code = self.word(frame + layout.code) & ~3
            if code and self.word(code + _TYPE) == self._at["code_type"]:
                call = self._call(code, self._offset(frame + layout.instruction, code))
                yield from [call] * (call[0] != "<shim>")
            frame = self.word(frame + layout.caller)

    def _offset(self, instruction: int, code: int) -> int:
        if self._minor >= 11:
            return self.word(instruction) - code - self._at["bytecode"]
        return self.word(instruction, "i") * (2 if self._minor == 10 else 1)

    def _call(self, code: int, offset: int) -> Call:
        if (code, offset) not in self._known:
            file, name, lines = (self.word(code + self._at[k]) for k in ("file", "name", "lines"))
            table = self._read(lines + _BYTES, self._length(lines))
            line = self.word(code + self._at["first_line"], "i")
            line += lines_past_first(table, offset, self._minor)
            self._known[code, offset] = self._text(file), line, self._text(name)
        return self._known[code, offset]

    def _length(self, address: int) -> int:
        return min(self.word(address + _LENGTH), _LONGEST)

    def _text(self, address: int) -> str:
        flags = self.word(address + _FLAGS, "B")
        width, start = flags >> 2 & 7, self._at["ascii" if flags & 64 else "wide"]
        raw = self._read(address + start, self._length(address) * width)
        return raw.decode({2: "utf-16", 4: "utf-32"}.get(width, "latin-1"), errors="replace")


def lines_past_first(table: bytes, offset: int, minor: int) -> int:
    """Of the instruction at `offset`, by a code object's table of lines in that version."""
    line = end = 0
    for length, step in _locations(table) if minor >= 11 else _pairs(table):
        end += length
        # Before 3.10, an entry's length comes before its step takes effect.
        if minor < 10 and end > offset:
            break
        line += 0 if (minor, step) == (10, -128) else step
        if end > offset:
            break
    return line


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) // 2 * 2])


def _locations(table: bytes) -> Iterator[tuple[int, int]]:
    """An entry begins with the only byte of it that has the top bit set."""
    for index, head in enumerate(table):
        if head & 128:
            kind = head >> 3 & 15
            step = kind - 10 if 10 <= kind <= 12 else 0
            if kind in (13, 14):
                step = _signed_varint(table[index + 1 : index + 7])
            yield 2 * ((head & 7) + 1), step


def _signed_varint(data: bytes) -> int:
    value = 0
    for place, byte in enumerate(data):
        value |= (byte & 63) << 6 * place
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
