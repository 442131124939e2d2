"""What a cell gave, collected within a bound."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from ..core.message import METADATA, Message
from ..core.sizes import format_size
from ..core.text import plain

_OUTPUTS = ("stream", "display_data", "update_display_data", "execute_result", "error")


@dataclass(frozen=True)
class Output:
    #: The type and content of the iopub message: stream, display_data, execute_result, …
    kind: str
    content: dict[str, Any]


@dataclass(frozen=True)
class CellError:
    ename: str
    evalue: str
    traceback: str


@dataclass(frozen=True)
class Result:
    #: The plain text of the cell's value, or "" if it had none.
    text: str = ""
    stdout: str = ""
    stderr: str = ""
    #: Displays and the value, with all their MIME types.
    outputs: tuple[Output, ...] = ()
    error: CellError | None = None
    #: That the kernel was restarted, why and at what cost; or that memory is low. Given once.
    notice: str | None = None
    execution_count: int | None = None
    #: Output past `max_output` was left out.
    truncated: bool = False


class _Stream:
    """Keeps the start and the end."""

    def __init__(self, most: int) -> None:
        self._half, self._start, self._end = most // 2, "", deque[str]()
        self._end_size = self.dropped = 0

    def add(self, text: str) -> None:
        room = self._half - len(self._start)
        self._start += text[:room]
        self._end.append(text[room:])
        self._end_size += len(self._end[-1])
        while (excess := self._end_size - self._half) > 0:
            first = self._end.popleft()
            if excess < len(first):
                self._end.appendleft(first[excess:])
            self._end_size -= min(excess, len(first))
            self.dropped += min(excess, len(first))

    def __str__(self) -> str:
        gap = f"\n[{format_size(self.dropped)} of output was cut]\n" if self.dropped else ""
        return self._start + gap + "".join(self._end)


class Collector:
    def __init__(self, most: int) -> None:
        self._room = self._most = most
        self._streams = {"stdout": _Stream(most), "stderr": _Stream(most)}
        self._text = _Stream(most)
        self._outputs: list[Output] = []
        self._cut = False
        self.notice: str | None = None

    def add(self, message: Message) -> Output | None:
        """Returns the message as an output, if it is one."""
        if message.msg_type not in _OUTPUTS:
            return None
        output, content = Output(message.msg_type, message.content), message.content
        if message.metadata.get(METADATA, {}).get("kind") == "notice":
            self.notice = str(content["text"]).strip()
            return None
        if output.kind == "stream":
            self._streams.get(content["name"], self._streams["stdout"]).add(content["text"])
        elif output.kind != "error":
            if output.kind == "execute_result":
                self._text.add(content["data"].get("text/plain", ""))
            if message.size <= self._room:
                self._room -= message.size
                self._outputs.append(output)
            else:
                self._cut = True
        return output

    def result(self, reply: dict[str, Any]) -> Result:
        error = None
        if reply.get("status") not in ("ok", None):
            name, value = reply.get("ename") or "Error", str(reply.get("evalue", ""))[: self._most]
            lines = map(str, reply.get("traceback") or ())
            error = CellError(str(name), value, plain("\n".join(lines)[-self._most :]))
        return Result(
            text=str(self._text),
            stdout=str(self._streams["stdout"]),
            stderr=str(self._streams["stderr"]),
            outputs=tuple(self._outputs),
            error=error,
            notice=self.notice,
            execution_count=reply.get("execution_count"),
            truncated=self._cut or any(s.dropped for s in (self._text, *self._streams.values())),
        )
