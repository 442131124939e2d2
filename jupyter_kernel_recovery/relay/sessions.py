"""All the client sessions of one kernel: who gets which message, and who is owed a notice."""

from collections.abc import Iterator

from ..core.backlog import Entry
from ..core.ledger import Request
from ..core.message import Message
from ..core.transcripts import Transcript, Transcripts
from ..error_log import ErrorLog
from .client import Client

#: Sessions that are remembered while nobody is attached to them.
_MOST_AWAY = 8
#: What a client always gets of its own requests, however far behind it is.
ESSENTIAL = ("status", "error", "execute_input")


class ClientSessions:
    def __init__(self, errors: ErrorLog) -> None:
        self._errors, self.transcripts = errors, Transcripts(is_watched=self._is_watched)
        self._clients: dict[str, Client] = {}
        #: For the next user's cell, whoever sends it.
        self._notices: dict[str, str] = {}

    def __iter__(self) -> Iterator[Client]:
        return iter(list(self._clients.values()))

    def find(self, session_id: str) -> Client | None:
        return self._clients.get(session_id)

    def join(self, session_id: str) -> Client:
        client = self._clients.pop(session_id, None) or Client(session_id)
        self._clients[session_id] = client
        return client

    def leave(self, client: Client, *, may_return: bool, owed_replies: set[str]) -> None:
        client.detach()
        self._clients.pop(client.id, None)
        if may_return:
            self._clients[client.id] = client
        away = [other for other in self._clients.values() if other.sink is None]
        away.sort(key=lambda other: (other.id in owed_replies, other.has_ui))
        for other in away[:-_MOST_AWAY]:
            del self._clients[other.id]

    def deliver(self, message: Message, owner: str | None) -> None:
        """iopub goes to everyone; the other channels only to those who wait for that request."""
        if message.channel != "iopub":
            return self.tell_watchers(message, owner)
        watchers = self._watchers(self.transcribe(message), owner)
        own = Entry(message, message.msg_type in ESSENTIAL, own=True)
        others = Entry(message, essential=False)
        for client in self:
            client.send(own if client.id in watchers else others)
        return None

    def tell_watchers(self, message: Message, owner: str | None) -> None:
        for session_id in self._watchers(self.transcribe(message), owner):
            self.tell(session_id, message)

    def watchers_of(self, request: Request) -> set[str | None]:
        return self._watchers(self.transcripts.find(request.message.msg_id), request.client)

    def tell(self, session_id: str | None, message: Message) -> None:
        if client := self._clients.get(session_id or ""):
            client.send(Entry(message, essential=True, own=True))

    @property
    def ids(self) -> set[str]:
        return set(self._clients)

    def post_notice(self, kind: str, text: str | None, to: set[str] | None = None) -> None:
        """Tell the next cell, and the next one of each client in `to`. None takes it back."""
        for client in self:
            client.set_notice(kind, text if to is None or client.id in to else None)
        if text is None:
            self._notices.pop(kind, None)
        else:
            self._notices[kind] = text

    def reword_notice(self, kind: str, text: str) -> None:
        """Change it for those who have not had it yet."""
        if kind in self._notices:
            self._notices[kind] = text
        for client in self:
            if kind in client.notices:
                client.set_notice(kind, text)

    def take_notices(self, request: Request) -> list[str]:
        client = self._clients.get(request.client)
        if client is None or not (self._notices or client.notices):
            return []
        notices, self._notices = {**self._notices, **client.take_notices()}, {}
        return [text for kind, text in notices.items() if kind != "memory" or not client.has_ui]

    def transcribe(self, message: Message) -> Transcript | None:
        """The message matters more than our copy of it."""
        try:
            return self.transcripts.see(message)
        except Exception:
            self._errors.report_current("keeping a cell's output")
        if transcript := self.transcripts.find(message.parent.get("msg_id")):
            with self._errors.contained("noting that output is missing"):
                self.transcripts.miss(transcript, message)
        return transcript

    def _is_watched(self, transcript: Transcript) -> bool:
        return any(client.sink for client in self if client.id in transcript.watchers)

    @staticmethod
    def _watchers(transcript: Transcript | None, owner: str | None) -> set[str | None]:
        return {owner, *transcript.watchers} if transcript else {owner}
