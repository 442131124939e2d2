"""The messages that we send in a kernel's name."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from ..core import explain
from ..core.incident import Incident
from ..core.ledger import CellStatus, Request, Settlement
from ..core.message import METADATA, Json, Message
from ..core.transcripts import Transcript

#: JupyterLab asks each kernel whether its debugger runs, and expects this shape of answer.
_NO_DEBUGGER = {
    "status": "ok",
    "type": "response",
    "command": "debugInfo",
    "success": True,
    "body": {
        "isStarted": False,
        "hashMethod": "Murmur2",
        "hashSeed": 0,
        **dict.fromkeys(("tmpFilePrefix", "tmpFileSuffix"), ""),
        **{name: [] for name in ("breakpoints", "stoppedThreads", "exceptionPaths")},
    },
}


@dataclass(frozen=True)
class Refusal:
    """Why a request gets an error, without being sent to a kernel."""

    name: str
    text: str
    incident_id: str | None = None


class Replies:
    def __init__(self, language: str) -> None:
        #: The kernel's last kernel_info_reply; until there is one, the least that is valid.
        self._kernel_info: Json = {
            "status": "ok",
            "protocol_version": "5.3",
            "language_info": {"name": language},
            "help_links": [],
            **dict.fromkeys(("implementation", "implementation_version", "banner"), ""),
        }
        #: JupyterLab drops a message that it is still handling when one of another session comes.
        self._session = uuid.uuid4().hex

    def follow_session(self, from_kernel: Message) -> None:
        self._session = str(from_kernel.header.get("session", ""))

    def remember_info(self, reply: Message) -> None:
        self._kernel_info = {"status": "ok", **reply.content}

    def status(self, state: str, parent: Json | None = None) -> Message:
        return self._iopub("status", {"execution_state": state}, parent)

    def restarting(self, *, quietly: bool) -> Message:
        """JupyterLab forgets its pending cells on `restarting`, unless this is its parent."""
        parent = self._iopub("shutdown_request", {}, None).header if quietly else None
        return self.status("restarting", parent)

    def shutdown_reply(self) -> Message:
        """Ends JupyterLab's wait for input, which otherwise blocks every later cell."""
        return self._iopub("shutdown_reply", {"status": "ok", "restart": True}, None)

    def stderr(self, request: Request, text: str, kind: str = "note") -> Message:
        content = {"name": "stderr", "text": text + "\n"}
        return self._iopub("stream", content, request.message.header, {"kind": kind})

    def pong(self) -> Message:
        """Not a status, which other extensions take as their cue to ask the kernel something."""
        return Message.make("control", "kernel_recovery_pong", {}, session=self._session)

    def echo(self, parent: Json, text: str) -> Message:
        """What JupyterLab adds to a cell whose prompt is answered."""
        return self._iopub("stream", {"name": "stdin", "text": text}, parent, {"kind": "answer"})

    def replay(self, transcript: Transcript) -> Iterator[Message]:
        parent, outputs = transcript.header, transcript.outputs
        about = {"kind": "replay", "start_is_in_file": transcript.start_is_in_file}
        yield from self._set_captors(transcript, "")
        yield self._iopub("clear_output", {"wait": False}, parent, about)
        for msg_type, content in outputs.messages(with_cursor=True):
            yield self._iopub(msg_type, content, parent)
        if outputs.clears_next:
            yield self._iopub("clear_output", {"wait": True}, parent)
        yield from self._set_captors(transcript, transcript.msg_id)

    def _set_captors(self, transcript: Transcript, msg_id: str) -> Iterator[Message]:
        """An Output widget that is listening would take a replay for its own."""
        data = {"method": "update", "state": {"msg_id": msg_id}, "buffer_paths": []}
        for comm_id in transcript.captors:
            yield self._iopub("comm_msg", {"comm_id": comm_id, "data": data}, transcript.header)

    def end_of(self, cell: Json, content: Json, *, is_idle: bool = True) -> list[Message]:
        """For a page that was not there when it ended."""
        reply = Message.make("shell", "execute_reply", content, session=self._session, parent=cell)
        return [reply, self.status("idle", cell)] if is_idle else [reply]

    def info(self, request: Request) -> list[Message]:
        return self.reply(request, self._kernel_info)

    def aborted(self, request: Request, incident_id: str | None = None) -> list[Message]:
        return self.reply(request, {"status": "aborted"}, about={"incident_id": incident_id})

    def refuse(self, request: Request, refusal: Refusal) -> list[Message]:
        if request.message.msg_type == "kernel_info_request":
            # Clients ask this as they connect, and cannot get on without it.
            return self.info(request)
        asked = request.message.content
        if request.message.msg_type == "debug_request" and asked.get("command") == "debugInfo":
            return self.reply(request, {**_NO_DEBUGGER, "request_seq": asked.get("seq")})
        text = f"{refusal.text} {explain.NOT_RUN}" if request.is_cell else refusal.text
        about = {"incident_id": refusal.incident_id, "not_run": True}
        return self.error(request, refusal.name, text, about)

    def settle(
        self, settlement: Settlement, ending: Incident | str
    ) -> Iterator[tuple[Request, list[Message]]]:
        if isinstance(ending, str):
            why, advice, traceback = Refusal("KernelStopped", ending), "", None
        else:
            why = Refusal("KernelDied", ending.summary, ending.id)
            advice, traceback = ending.advice, ending.traceback
        about = {"incident_id": why.incident_id}
        for request in settlement.need_idle:
            yield request, [self.status("idle", request.message.header)]
        for request, status in settlement.finished:
            if status is CellStatus.SUCCEEDED:
                note = self.stderr(request, explain.OUTPUT_MISSING)
                yield request, self.reply(request, {"status": "ok"}, [note])
            else:
                text = f"This cell ended with an error. {explain.OUTPUT_MISSING}"
                yield request, self.error(request, "CellFailed", text, {})
        for requests, fate in (
            (settlement.running, explain.STOPPED),
            (settlement.may_have_run, explain.MAY_HAVE_RUN),
        ):
            for request in requests:
                text = f"{why.text}\n{fate} {advice}".strip()
                yield request, self.error(request, why.name, text, about, traceback)
        for request in settlement.not_run:
            yield request, self.aborted(request, why.incident_id)
        for request in settlement.others:
            yield request, self.refuse(request, why)

    def reply(
        self,
        request: Request,
        content: Json,
        outputs: list[Message] | None = None,
        about: Json | None = None,
    ) -> list[Message]:
        """The whole exchange, from `busy` to `idle`, less what the kernel has already sent."""
        asked = request.message
        messages = [] if request.started else [self.status("busy", asked.header)]
        messages += outputs or ()
        if asked.msg_type.endswith("_request"):
            if request.is_cell:
                content = {"execution_count": request.count, "user_expressions": {}, **content}
                content["payload"] = []
            messages.append(
                Message.make(
                    asked.channel,
                    asked.msg_type.removesuffix("request") + "reply",
                    content,
                    session=self._session,
                    parent=asked.header,
                    metadata={"status": content["status"], METADATA: about or {}},
                )
            )
        return messages if request.idle else [*messages, self.status("idle", asked.header)]

    def error(
        self, request: Request, name: str, text: str, about: Json, traceback: str | None = None
    ) -> list[Message]:
        lines = [traceback, ""] if traceback else []
        error = {"ename": name, "evalue": text, "traceback": [*lines, f"{name}: {text}"]}
        outputs = [self._iopub("error", error, request.message.header, about)] * request.is_cell
        return self.reply(request, {"status": "error", **error}, outputs, about)

    def _iopub(
        self, msg_type: str, content: Json | bytes, parent: Json | None, about: Json | None = None
    ) -> Message:
        metadata = {METADATA: about} if about else None
        return Message.make(
            "iopub", msg_type, content, session=self._session, parent=parent, metadata=metadata
        )
