"""Reads what an R worker writes: commands, and between them the bytes of its values.

R cannot tell a value's length before it has written it. So each command begins with a mark of
random bytes, which the stream also begins with, and goes on as a line of JSON.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

MARK_BYTES = 16


@dataclass(frozen=True)
class Command:
    verb: str
    fields: Any


def read_stream(source: BinaryIO, block: int = 2**20) -> Iterator[Command | bytes]:
    """It ends early, with no error, if the stream is cut. Raises ValueError for a bad command."""
    mark = unread = source.read(MARK_BYTES)
    start = 0
    while len(mark) == MARK_BYTES:
        at = unread.find(mark, start)
        # Without a mark, the last few bytes may still be the beginning of one.
        end = at if at >= 0 else max(start, len(unread) - MARK_BYTES + 1)
        if end > start:
            yield unread[start:end]
        line_end = unread.find(b"\n", at + MARK_BYTES) if at >= 0 else -1
        if line_end >= 0:
            yield _command(unread[at + MARK_BYTES : line_end])
            start = line_end + 1
        elif more := source.read(block):
            unread, start = unread[end:] + more, 0
        else:
            return


def _command(line: bytes) -> Command:
    try:
        verb, fields = json.loads(line)
    except (TypeError, RecursionError):
        raise ValueError("not a command") from None
    return Command(str(verb), fields)
