"""The part of the façade that a kernel's clients use."""

from collections.abc import Iterable

from ..core.message import Message
from ..core.unsaved import UnsavedCells, describe
from ..relay.client import Client, Filter, Sink
from ..relay.relay import Relay
from ..relay.returns import Report
from ..relay.sessions import ClientSessions


class Clients:
    def __init__(self, relay: Relay, sessions: ClientSessions) -> None:
        self._relay, self._sessions = relay, sessions

    def attach(self, session_id: str, sink: Sink, admits: Filter | None = None) -> Client:
        client = self._sessions.join(session_id)
        client.attach(sink, admits)
        return client

    def detach(self, client: Client, sink: Sink, *, may_return: bool) -> None:
        if client.sink is sink:
            self._sessions.leave(client, may_return=may_return, owed_replies=self._relay.creditors)

    def resume(self, session_id: str, report: Report) -> bool:
        """False if there is no such client."""
        if client := self._sessions.find(session_id):
            self._relay.resume(client, report)
        return client is not None

    def is_crossing(self, session_id: str) -> bool | None:
        """None if there is no such client."""
        client = self._sessions.find(session_id)
        return client.is_crossing if client else None

    def cells(self, *, with_outputs: bool, with_saved: bool) -> UnsavedCells:
        transcripts, cells = self._sessions.transcripts, []
        for transcript in (each for each in transcripts if with_saved or not each.is_saved):
            prompt = self._relay.prompts.of(transcript.msg_id)
            asked = prompt.message if prompt else None
            cells.append(describe(transcript, asked, with_outputs=with_outputs))
        return UnsavedCells(tuple(cells), transcripts.forgotten)

    def cells_saved(self, whole: Iterable[str], in_part: Iterable[str]) -> None:
        self._sessions.transcripts.saved(whole, in_part)

    def submit(self, client: Client, message: Message) -> None:
        self._relay.submit(client, message)

    def submit_first(self, client: Client, message: Message) -> None:
        """On `Opening`: ahead of all that waits."""
        self._relay.submit_first(client, message)

    def withdraw(self, message: Message) -> bool:
        """True if it had not been sent. It then gets no reply."""
        return self._relay.withdraw(message)

    def post_notice(self, kind: str, text: str | None) -> None:
        """For the next cell. None takes it back."""
        self._sessions.post_notice(kind, text)
