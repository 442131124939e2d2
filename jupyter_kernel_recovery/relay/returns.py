"""Brings a client up to date: one that reconnects, and a page that takes up a notebook's cells."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..core import explain
from ..core.ledger import Request
from ..core.message import Message
from ..core.transcripts import Transcript
from .client import Client
from .prompts import Prompt, Prompts
from .replies import Replies
from .sessions import ClientSessions

#: Messages of our Lab extension, which never reach the kernel. The first has the msg_id of a
#: cell's request, so that JupyterLab treats all that follows as it treats a cell of its own.
FOLLOW, PING = "kernel_recovery_follow", "kernel_recovery_ping"


@dataclass(frozen=True)
class Report:
    """What a client says of itself on each new connection."""

    last_seen: str | None
    #: What it sent on connections that have since been lost.
    unanswered: list[Message]
    #: A page gives its notebook's session, or "" if it will never take up cells.
    notebook: str | None = None


class Returns:
    def __init__(
        self,
        sessions: ClientSessions,
        prompts: Prompts,
        replies: Replies,
        state: Callable[[], str],
    ) -> None:
        self._sessions, self._transcripts = sessions, sessions.transcripts
        self._prompts, self._replies, self._state = prompts, replies, state

    def takes(self, client: Client, message: Message) -> bool:
        """False if the message is for the kernel."""
        if message.msg_type == PING:
            self._sessions.tell(client.id, self._replies.pong())
        elif message.msg_type == FOLLOW:
            self._follow(client, Request(message, client.id))
        return message.msg_type in (PING, FOLLOW)

    def begin_cell(self, client: Client, request: Request) -> None:
        """Nothing could tell the outputs of two cells with one msg_id apart."""
        earlier = self._transcripts.find(request.message.msg_id)
        if earlier:
            self._transcripts.forget(earlier)
        cell_id = request.ref.cell_id
        is_clear = request.message.msg_id and (earlier is None or earlier.is_over)
        is_wanted = client.has_transcripts and client.notebook != ""
        if cell_id and is_clear and request.message.is_users_cell and is_wanted:
            self._transcripts.begin(request.message, cell_id, client.id, client.notebook)

    def resume(self, client: Client, report: Report, open_ids: set[str]) -> None:
        """`open_ids` are those of the requests that the kernel has yet to answer."""
        held = client.held_messages()
        replied = {m.parent.get("msg_id") for m in held if m.msg_type.endswith("_reply")}
        # Only if we hold all that came after what it saw is a missing reply proof of anything.
        is_in_step = any(message.msg_id == report.last_seen for message in held)
        if report.notebook is not None and client.notebook is None:
            self._claim(client, report.notebook)
        behind = list(self._behind(client, report, is_in_step)) if report.notebook else []
        known = replied | open_ids | {transcript.msg_id for transcript in behind}
        client.report_back(report.last_seen, {m.msg_id for m in report.unanswered} - known)
        for transcript in behind:
            self._replay(client, transcript, with_reply=transcript.msg_id not in replied)
        for message in (m for m in report.unanswered if m.msg_id in client.disowned):
            fate = explain.NOT_RUN if is_in_step else explain.MAY_HAVE_RUN
            text = f"The connection was lost, and the server has no answer to this. {fate}"
            request = Request(message, client.id)
            for answer in self._replies.error(request, "ConnectionLost", text, {}):
                self._sessions.tell(client.id, answer)
        if report.notebook is not None:
            self._tell_state(client)

    def echo(self, client: Client, prompt: Prompt, answer: Message) -> None:
        """The page that answered has shown it already, and a program expects none."""
        parent = prompt.message.parent
        if transcript := self._transcripts.find(parent.get("msg_id")):
            pages = {each.id for each in self._sessions if each.notebook and each is not client}
            self._sessions.transcribe(echo := self._replies.echo(parent, prompt.echo(answer)))
            for page in pages & transcript.watchers:
                self._sessions.tell(page, echo)

    def answer_early(self, client: Client, requests: Iterable[Request]) -> None:
        """A page that connects holds back its messages for 3 s, or until it has the kernel's info.
        A busy kernel gives that when its cell ends, and the page then ignores it."""
        for request in requests if client.notebook is not None else ():
            is_info = request.message.msg_type == "kernel_info_request"
            if is_info and request.client == client.id and self._state() == "busy":
                for message in self._replies.info(request):
                    self._sessions.tell(client.id, message)
                self._tell_state(client)

    def correct_idle(self) -> None:
        """JupyterLab goes by the last status, even one of a subshell or the control channel."""
        if self._state() == "busy":
            self.tell_pages_the_state()

    def tell_pages_the_state(self) -> None:
        """One that is away is told when it reports back."""
        for client in self._sessions:
            if client.notebook is not None and client.sink:
                self._tell_state(client)

    def _tell_state(self, client: Client) -> None:
        self._sessions.tell(client.id, self._replies.status(self._state()))

    def _claim(self, client: Client, notebook: str) -> None:
        """A page's first cells may overtake its first report."""
        client.notebook = notebook
        for transcript in list(self._transcripts):
            if transcript.notebook is None and client.id in transcript.watchers:
                self._transcripts.move(transcript, notebook, transcript.cell_id)

    def _behind(self, client: Client, report: Report, is_in_step: bool) -> Iterator[Transcript]:
        """The page's cells of which we have more than its own queue holds."""
        cut = client.take_cut()
        for transcript in filter(
            None, (self._transcripts.find(m.msg_id) for m in report.unanswered)
        ):
            was_forgotten = not client.has_ui or client.id not in transcript.watchers
            has_gap = transcript.msg_id in cut or not is_in_step
            # What a widget captures is in the page's own queue alone.
            can_mend = transcript.outputs.is_whole and not transcript.captors
            if was_forgotten or (has_gap and can_mend):
                yield transcript

    def _follow(self, client: Client, request: Request) -> None:
        if transcript := self._transcripts.find(request.message.msg_id):
            notebook = client.notebook or transcript.notebook
            self._transcripts.move(transcript, notebook, request.ref.cell_id or transcript.cell_id)
            self._replay(client, transcript, with_reply=True)
        else:
            for message in self._replies.end_of(request.message.header, {"status": "aborted"}):
                self._sessions.tell(client.id, message)

    def _replay(self, client: Client, transcript: Transcript, *, with_reply: bool) -> None:
        """It first clears the cell, so it does not matter what the page had of it before."""
        transcript.watchers.add(client.id)
        messages = list(self._replies.replay(transcript))
        if transcript.reply is None and (prompt := self._prompts.of(transcript.msg_id)):
            messages.append(prompt.message)
        if transcript.reply is not None and with_reply:
            content = {**transcript.reply, "execution_count": transcript.count}
            messages += self._replies.end_of(transcript.header, content, is_idle=transcript.idle)
        for message in messages:
            self._sessions.tell(client.id, message)
        self._tell_state(client)
