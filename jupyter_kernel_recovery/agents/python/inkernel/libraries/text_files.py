"""What a text file that is being read does not tell: its `newline`, and often its position."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import io
from typing import Any, NamedTuple

from ..reducers import CannotSave

#: Bytes: of a byte order mark, and of a character, which may be two that end a line.
_LONGEST_BOM, _WIDEST = 4, 8
_UNTOLD = "a file that is partly read, to a position that cannot be told"


class _Fields(NamedTuple):
    """Offsets in a TextIOWrapper."""

    newline: int
    decoded: int
    used: int


def newline(text: Any) -> str | None:
    return _text_at(text, _fields().newline)


def position(text: Any, path: str | None) -> int:
    """Given its `path`, it reads from a file of its own, and leaves this one where it is."""
    with contextlib.suppress(OSError):
        return int(text.tell())
    # After next(), tell() is refused until a flush, and is right again only from the next chunk.
    with contextlib.suppress(OSError, ValueError):
        if path is None:
            text.flush()
            ahead = text.read(2 * text._CHUNK_SIZE)
            return _start_of(text, ahead, text.tell())
        ahead, end = _unread(text)
        base = max(0, end - _WIDEST * (len(ahead) + 1))
        with open(path, "rb") as file:
            file.seek(base)
            window = io.BytesIO(file.read(end - base))
        own = io.TextIOWrapper(window, text.encoding, text.errors, newline(text))
        return base + _start_of(own, ahead, end - base)
    raise CannotSave(_UNTOLD)


def _unread(text: Any) -> tuple[str, int]:
    """What it has decoded and not yet given out, and the byte at which that ends."""
    fields = _fields()
    used = ctypes.c_ssize_t.from_address(id(text) + fields.used).value
    decoder = next(part for part in gc.get_referents(text) if hasattr(part, "getstate"))
    undecoded, flags = decoder.getstate()
    has_return = 0
    if isinstance(decoder, io.IncrementalNewlineDecoder):
        flags, has_return = divmod(flags, 2)
    if flags:
        # A plain offset says that the decoder has no state.
        raise CannotSave(_UNTOLD)
    width = len("\r\r".encode(text.encoding)) - len("\r".encode(text.encoding))
    end = text.buffer.tell() - len(undecoded) - has_return * width
    return (_text_at(text, fields.decoded) or "")[used:], end


def _start_of(text: Any, ahead: str, end: int) -> int:
    """The place from which the same text leads to the same end."""
    latest = end - len(ahead.encode(text.encoding, text.errors)) + _LONGEST_BOM
    earliest = max(0, latest - _LONGEST_BOM - ahead.count("\n"))
    for start in range(min(end, latest), earliest - 1, -1):
        with contextlib.suppress(UnicodeError):
            text.seek(start)
            if text.read(len(ahead)) == ahead and (text.tell() == end or _is_at_end(text, end)):
                return start
    raise CannotSave(_UNTOLD)


def _is_at_end(text: Any, end: int) -> bool:
    """After a return, tell() gives no plain offset."""
    return not text.read(1) and text.buffer.tell() == end


def _text_at(text: Any, offset: int) -> str | None:
    field = ctypes.py_object.from_address(id(text) + offset)
    return str(field.value) if field else None


@functools.lru_cache(maxsize=None)
def _fields() -> _Fields:
    """They move between versions of Python, so they are found in a known file."""
    content, used = "x" * 4000, 3217
    known = io.TextIOWrapper(io.BytesIO(content.encode()), "ascii", newline="\r\n")
    known.read(used)
    texts = {part: id(part) for part in gc.get_referents(known) if type(part) is str}
    step = ctypes.sizeof(ctypes.c_size_t)
    words = list((ctypes.c_size_t * (type(known).__basicsize__ // step)).from_address(id(known)))
    return _Fields(*(step * words.index(word) for word in (texts["\r\n"], texts[content], used)))
