"""A cell's outputs as JupyterLab would have them after all its messages, within a bound.

A piece is a line of text, or an output that is not text. Where some are left out, a note counts
them, so that a page can put back those that the notebook's file has.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from .excerpts import ends_of_stream
from .message import METADATA, Json, Message, parse
from .sizes import KiB, format_size

#: What an output costs beyond its content.
_OVERHEAD = 256
#: Past this, `\r` no longer reaches the start of a line.
_LONGEST_LINE = 64 * KiB
_MOVES = re.compile("([\r\b\n])")


@dataclass(eq=False)
class _Display:
    """Any output that is not text."""

    msg_type: str
    content: bytes
    display_id: str | None = None
    pieces = 1

    @property
    def size(self) -> int:
        return len(self.content) + _OVERHEAD


@dataclass(eq=False)
class _Gap:
    missing: int = 0
    pieces: int = 0
    size = _OVERHEAD

    @property
    def content(self) -> bytes:
        words = f"[{format_size(self.missing)} of output is missing: the server could not keep it.]"
        metadata = {METADATA: {"missing": self.pieces}}
        return json.dumps({"data": {"text/plain": words}, "metadata": metadata}).encode()


class _Text:
    def __init__(self, name: str, settled: bytes | bytearray = b"") -> None:
        self.name, self._settled = name, bytearray(settled)
        self._line, self._cursor = "", 0

    @property
    def size(self) -> int:
        return len(self._settled) + len(self._line) + _OVERHEAD

    @property
    def pieces(self) -> int:
        return self._settled.count(b"\n")

    def content(self, *, with_cursor: bool) -> bytes:
        text = self._settled.decode(errors="ignore") + self._line
        if with_cursor and self._cursor < len(self._line):
            text += "\r" + self._line[: self._cursor]
        return json.dumps({"name": self.name, "text": text}, ensure_ascii=False).encode(
            errors="replace"
        )

    def write(self, text: str) -> None:
        """In slices, since splitting a text costs many times its size."""
        for start in range(0, len(text), _LONGEST_LINE):
            self._write(text[start : start + _LONGEST_LINE])

    def _write(self, text: str) -> None:
        text = text.replace("\r\n", "\n")
        if self._cursor == len(self._line) and "\r" not in text and "\b" not in text:
            lines, newline, rest = text.rpartition("\n")
            if newline:
                self._settle(lines + newline)
            self._overwrite(rest)
            return
        for part in _MOVES.split(text):
            if part == "\r":
                self._cursor = 0
            elif part == "\n":
                self._settle(part)
            elif part == "\b" and self._cursor:
                self._line = self._line[: self._cursor - 1] + self._line[self._cursor + 1 :]
                self._cursor -= 1
            elif part and part != "\b":
                self._overwrite(part)

    def take(self, count: int, *, at_least: bool) -> "_Text":
        """Its first bytes, ending where a line does if one ends nearby."""
        if count > len(self._settled):
            self._settle("")
        near = min(count, _LONGEST_LINE) // 2
        if at_least:
            end = self._settled.find(b"\n", count - 1, count + _LONGEST_LINE // 64) + 1
        else:
            end = self._settled.rfind(b"\n", count - near, count) + 1
        taken = _Text(self.name, self._settled[: end or count])
        del self._settled[: end or count]
        return taken

    def _overwrite(self, text: str) -> None:
        start, self._cursor = self._cursor, self._cursor + len(text)
        self._line = self._line[:start] + text + self._line[self._cursor :]
        if len(self._line) > _LONGEST_LINE:
            self._settle("")

    def _settle(self, more: str) -> None:
        self._settled += (self._line + more).encode(errors="replace")
        self._line, self._cursor = "", 0


_Item = _Display | _Gap | _Text


class Outputs:
    def __init__(self, most: int) -> None:
        self._most = most
        #: How often it has been emptied.
        self.clearings = 0
        self._clear()

    def _clear(self) -> None:
        #: Until there is a gap, all is in `_end`.
        self._start: deque[_Item] = deque()
        self._gap: _Gap | None = None
        self._end: deque[_Item] = deque()
        #: Those that may be updated, by their id.
        self.displays: dict[str, list[_Display]] = {}
        self.size, self.is_whole, self.clears_next = 0, True, False

    def messages(self, *, with_cursor: bool) -> Iterator[tuple[str, bytes]]:
        """The type and content of the fewest iopub messages that would make them."""
        for item in (*self._start, *filter(None, [self._gap]), *self._end):
            if isinstance(item, _Text):
                yield "stream", item.content(with_cursor=with_cursor)
            else:
                yield item.msg_type if isinstance(item, _Display) else "display_data", item.content

    def add(self, message: Message, display_id: str | None = None) -> None:
        """A stream, a display, a result or an error."""
        content = message.parts[3]
        if message.msg_type != "stream":
            self.show(message.msg_type, content, display_id)
        elif len(content) <= 2 * self._most:
            # `message.content` would stay parsed in each queue that holds the message.
            fields = parse(content)
            self.write(str(fields.get("name")), str(fields.get("text", "")))
        else:
            name, first, last = ends_of_stream(content, self._most // 8)
            self.write(name, first)
            lines = content.count(b"\\n") - first.count("\n") - last.count("\n")
            self.leave_out(len(content) - len(first) - len(last), lines)
            self.write(name, last)

    def show(self, msg_type: str, content: bytes, display_id: str | None = None) -> None:
        if len(content) > self._most * 3 // 4:
            self.leave_out(len(content), 1)
            return
        self._append(display := _Display(msg_type, content, display_id))
        if display_id:
            self.displays.setdefault(display_id, []).append(display)
        self._trim()

    def write(self, name: str, text: str) -> None:
        last = self._end[-1] if self._end and not self.clears_next else None
        if not (isinstance(last, _Text) and last.name == name):
            self._append(last := _Text(name))
        before = last.size
        last.write(text)
        self.size += last.size - before
        self._trim()

    def leave_out(self, size: int, pieces: int) -> None:
        self._append(_Gap(size, pieces))
        self.is_whole = False
        self._trim()

    def update(self, display_id: str, content: bytes) -> None:
        for display in self.displays.get(display_id, ()):
            self.size += len(content) - len(display.content)
            display.content = content
        self._trim()

    def clear(self, *, wait: bool) -> None:
        if wait:
            self.clears_next = True
        else:
            self.clearings += 1
            self._clear()

    def limit_to(self, most: int) -> None:
        self._most = most
        if self._gap and self.size > most:
            start = self._take(self._start, most // 4, at_least=False)
            self._drop(self._start, self._gap)
            self._start = start
        self._trim()

    def _append(self, item: _Item) -> None:
        if self.clears_next:
            self.clear(wait=False)
        self._end.append(item)
        self.size += item.size

    def _trim(self) -> None:
        if self.size <= self._most:
            return
        if self._gap is None:
            self._start = self._take(self._end, self._most // 4, at_least=False)
            self._gap, self.is_whole = _Gap(), False
        self._drop(self._take(self._end, self.size - self._most, at_least=True), self._gap)

    def _take(self, items: deque[_Item], room: int, *, at_least: bool) -> deque[_Item]:
        taken: deque[_Item] = deque()
        while items and room > 0:
            first = items[0]
            if isinstance(first, _Text) and first.size - _OVERHEAD > room:
                taken.append(first.take(room, at_least=at_least))
                self.size += _OVERHEAD
                break
            if first.size > room and not at_least:
                break
            taken.append(items.popleft())
            room -= first.size
        return taken

    def _drop(self, items: deque[_Item], gap: _Gap) -> None:
        for item in items:
            self.size -= item.size
            gap.missing += item.missing if isinstance(item, _Gap) else item.size - _OVERHEAD
            gap.pieces += item.pieces
            if isinstance(item, _Display) and item.display_id:
                self.displays[item.display_id].remove(item)
                if not self.displays[item.display_id]:
                    del self.displays[item.display_id]


def as_in_a_file(outputs: Outputs) -> Iterator[Json]:
    for msg_type, content in outputs.messages(with_cursor=False):
        fields = parse(content)
        fields.pop("transient", None)
        yield {**fields, "output_type": msg_type}
