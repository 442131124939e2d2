"""What a text file that is being read does not tell: its `newline`, and often its position."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import io
from typing import Any, NamedTuple

from ..reducers import CannotSave

_LONGEST_BOM = 4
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
        with open(path, encoding=text.encoding, errors=text.errors, newline=newline(text)) as own:
            return _start_of(own, *_unread(text))
    raise CannotSave(_UNTOLD)


def _unread(text: Any) -> tuple[str, int]:
    """What it has decoded and not yet given out, and the byte at which that ends."""
    fields = _fields()
    used = ctypes.c_ssize_t.from_address(id(text) + fields.used).value
    decoder = next(part for part in gc.get_referents(text) if hasattr(part, "getstate"))
    undecoded, flags = decoder.getstate()
    has_return = isinstance(decoder, io.IncrementalNewlineDecoder) and flags & 1
    end = text.buffer.tell() - len(undecoded) - has_return
    return (_text_at(text, fields.decoded) or "")[used:], end


def _start_of(text: Any, ahead: str, end: int) -> int:
    """The place from which the same text leads to the same end."""
    latest = end - len(ahead.encode(text.encoding, text.errors)) + _LONGEST_BOM
    earliest = max(0, latest - _LONGEST_BOM - ahead.count("\n"))
    for start in range(min(end, latest), earliest - 1, -1):
        with contextlib.suppress(UnicodeError):
            text.seek(start)
            if text.read(len(ahead)) == ahead and text.tell() == end:
                return start
    raise CannotSave(_UNTOLD)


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
