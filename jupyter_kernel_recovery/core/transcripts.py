"""What each cell of a kernel has shown, until a page has saved it."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .message import Json, Message
from .outputs import Outputs
from .sizes import KiB, MiB

#: For one cell, and for all the cells of a kernel.
CELL_BYTES, KERNEL_BYTES = 16 * MiB, 64 * MiB
#: No cell's share is made smaller than this. The oldest cells are forgotten instead.
_LEAST_SHARE = 16 * KiB
#: What a cell costs beyond its code and outputs.
_OVERHEAD = 4 * KiB
_DISPLAYS = ("display_data", "execute_result", "update_display_data")
_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_UNCAUGHT_WORDS = "[Output that went to a widget while no page was open is missing.]"
_UNCAUGHT = json.dumps({"data": {"text/plain": _UNCAUGHT_WORDS}, "metadata": {}}).encode()


@dataclass(eq=False)
class Transcript:
    #: Of the request.
    header: Json
    cell_id: str
    code: str
    #: The session of the notebook that ran it, if its client has said.
    notebook: str | None
    #: The client that sent it, and those that have taken it up.
    watchers: set[str]
    outputs: Outputs
    count: int | None = None
    #: The content of its reply, less what is not for a page that comes later.
    reply: Json | None = None
    started: bool = False
    idle: bool = False
    #: A page has saved all of it. It is kept only while a later cell may update a display.
    is_saved: bool = False
    #: `outputs.clearings`, when a page last saved what it had so far.
    saved_part: int | None = None
    #: The Output widgets that take what it shows just now.
    captors: set[str] = field(default_factory=set)
    #: `outputs.clearings`, when it was noted that a widget had no page to fill it.
    uncaught: int | None = None
    #: By the wall clock, as a file's time is.
    changed_at: float = field(default_factory=time.time)

    @property
    def msg_id(self) -> str:
        return str(self.header["msg_id"])

    @property
    def is_over(self) -> bool:
        return self.reply is not None and self.idle

    @property
    def start_is_in_file(self) -> bool:
        return self.saved_part == self.outputs.clearings

    @property
    def size(self) -> int:
        return self.outputs.size + len(self.code) + _OVERHEAD


class Transcripts:
    def __init__(
        self,
        cell_bytes: int = CELL_BYTES,
        kernel_bytes: int = KERNEL_BYTES,
        is_watched: Callable[[Transcript], bool] = lambda _: True,
    ) -> None:
        self._is_watched = is_watched
        self._cell_bytes, self._kernel_bytes = cell_bytes, kernel_bytes
        #: By msg_id, oldest first. A run that a newer one has replaced is here until it is over.
        self._all: dict[str, Transcript] = {}
        self._newest: dict[tuple[str | None, str], Transcript] = {}
        self._with_displays: set[Transcript] = set()
        self._share, self.size = cell_bytes, 0
        #: How many unsaved cells have had to go for want of room, since a page last saved.
        self.forgotten = 0

    def find(self, msg_id: object) -> Transcript | None:
        return self._all.get(msg_id) if isinstance(msg_id, str) else None

    def __iter__(self) -> Iterator[Transcript]:
        """The last run of each cell."""
        return iter([each for each in self._all.values() if self._is_newest(each)])

    def begin(self, request: Message, cell_id: str, client: str, notebook: str | None) -> None:
        code, outputs = str(request.content.get("code")), Outputs(self._share)
        transcript = Transcript(request.header, cell_id, code, notebook, {client}, outputs)
        self._all[transcript.msg_id] = transcript
        self.size += transcript.size
        self._make_newest(transcript)
        self._make_room()

    def move(self, transcript: Transcript, notebook: str | None, cell_id: str) -> None:
        """It has turned out to belong to this cell."""
        if self._is_newest(transcript):
            del self._newest[transcript.notebook, transcript.cell_id]
            transcript.notebook, transcript.cell_id = notebook, cell_id
            self._make_newest(transcript)

    def see(self, message: Message) -> Transcript | None:
        """Any message on its way to clients. Returns the cell that it is about."""
        if not self._all:
            return None
        transcript = self.find(message.parent.get("msg_id"))
        display_id = _display_id(message)
        if display_id:
            for other in self._with_displays:
                if display_id in other.outputs.displays:
                    before, other.is_saved, other.changed_at = other.size, False, time.time()
                    other.outputs.update(display_id, message.parts[3])
                    self.size += other.size - before
        if transcript:
            before, transcript.changed_at = transcript.size, time.time()
            try:
                self._apply(transcript, message, display_id)
            finally:
                self.size += transcript.size - before
            if transcript.is_over and not self._is_newest(transcript):
                self.forget(transcript)
        self._make_room()
        return transcript

    def miss(self, transcript: Transcript, message: Message) -> None:
        """It could not be kept, and a page is to know that."""
        before = transcript.size
        transcript.outputs.leave_out(len(message.parts[3]), 0)
        self.size += transcript.size - before

    def saved(self, whole: Iterable[str], in_part: Iterable[str]) -> None:
        for transcript in filter(None, map(self.find, in_part)):
            transcript.saved_part = transcript.outputs.clearings
        for transcript in filter(None, map(self.find, whole)):
            if transcript.is_over:
                transcript.is_saved, transcript.saved_part = True, transcript.outputs.clearings
                if not transcript.outputs.displays:
                    self.forget(transcript)
        self.forgotten = 0

    def forget_saved(self) -> None:
        for transcript in [each for each in self._with_displays if each.is_saved]:
            self.forget(transcript)

    def forget(self, transcript: Transcript) -> None:
        del self._all[transcript.msg_id]
        if self._is_newest(transcript):
            del self._newest[transcript.notebook, transcript.cell_id]
        self._with_displays.discard(transcript)
        self.size -= transcript.size
        if self._share < self._cell_bytes and self.size < self._kernel_bytes // 4:
            self._set_share(self._cell_bytes)

    def _is_newest(self, transcript: Transcript) -> bool:
        return self._newest.get((transcript.notebook, transcript.cell_id)) is transcript

    def _make_newest(self, transcript: Transcript) -> None:
        earlier = self._newest.get(key := (transcript.notebook, transcript.cell_id))
        self._newest[key] = transcript
        if earlier and earlier.is_over:
            self.forget(earlier)

    def _apply(self, transcript: Transcript, message: Message, display_id: str | None) -> None:
        kind, outputs = message.msg_type, transcript.outputs
        if kind in _OUTPUTS:
            if not transcript.captors or message.is_ours:
                outputs.add(message, display_id if kind == "display_data" else None)
                transcript.is_saved = False
                if display_id:
                    self._with_displays.add(transcript)
            elif transcript.uncaught != outputs.clearings and not self._is_watched(transcript):
                # Only a page can put it in the widget that captures it.
                outputs.show("display_data", _UNCAUGHT)
                transcript.uncaught, transcript.is_saved = outputs.clearings, False
        elif kind == "status":
            transcript.idle = message.state == "idle"
        elif kind == "execute_input":
            transcript.started, transcript.count = True, _count(message.content)
        elif kind == "execute_reply":
            _end(transcript, message.content)
        elif kind == "clear_output" and not transcript.captors:
            outputs.clear(wait=bool(message.content.get("wait")))
        elif kind == "comm_msg" and b'"msg_id"' in message.parts[3]:
            _follow_captors(transcript, message.content)

    def _make_room(self) -> None:
        if self.size <= self._kernel_bytes:
            return
        self.forget_saved()
        while self.size > self._kernel_bytes and self._share > _LEAST_SHARE:
            self._set_share(self._share * 3 // 4)
        while self.size > self._kernel_bytes:
            oldest = next((each for each in self._all.values() if each.is_over), None)
            if oldest is None:
                break
            self.forget(oldest)
            self.forgotten += 1

    def _set_share(self, share: int) -> None:
        """The largest cells pay, so that a small one stays whole."""
        self._share = share
        for transcript in self._all.values():
            before = transcript.size
            transcript.outputs.limit_to(share)
            self.size += transcript.size - before


def _display_id(message: Message) -> str | None:
    if message.msg_type not in _DISPLAYS or b'"display_id"' not in message.parts[3]:
        return None
    found = _inside(message.content, "transient", "display_id")
    return found if isinstance(found, str) else None


def _count(content: Json) -> int | None:
    count = content.get("execution_count")
    return count if isinstance(count, int) else None


def _end(transcript: Transcript, reply: Json) -> None:
    transcript.count = _count(reply) or transcript.count
    status = reply.get("status") if reply.get("status") in ("ok", "aborted") else "error"
    error = {"ename": str(reply.get("ename"))[:200], "evalue": "", "traceback": []}
    transcript.reply = {"status": status, **(error if status == "error" else {})}
    # JupyterLab shows the answer to `name?` as an output.
    payloads = reply["payload"] if isinstance(reply.get("payload"), list) else []
    page = next((each for each in payloads if _inside(each, "source") == "page"), None)
    if page and status == "ok":
        content = json.dumps({"data": page.get("data", {}), "metadata": {}})
        transcript.outputs.show("display_data", content.encode())


def _follow_captors(transcript: Transcript, content: Json) -> None:
    """Inside `with widget:`, ipywidgets sets that widget's `msg_id` to the cell's."""
    taken = _inside(content, "data", "state", "msg_id")
    if taken == transcript.msg_id:
        transcript.captors.add(str(content.get("comm_id")))
    elif taken is not None:
        transcript.captors.discard(str(content.get("comm_id")))


def _inside(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
