"""What both directions of the relay share: the ledger, and the gate that lets requests out."""

from collections.abc import Callable

from ..core import gate
from ..core.gate import Gate, GateEvent
from ..core.ledger import Ledger, Request
from ..core.message import Message
from ..tasks import now
from .connection import KernelConnection
from .progress import Progress
from .prompts import Prompts
from .replies import Replies
from .sessions import ClientSessions
from .unheeded import Unheeded


class Dispatch:
    def __init__(
        self, sessions: ClientSessions, replies: Replies, on_activity: Callable[[], None]
    ) -> None:
        self._sessions, self._replies, self._on_activity = sessions, replies, on_activity
        self.ledger, self.gate = Ledger(), Gate.WAITING
        self.progress, self.prompts = Progress(), Prompts()
        self.connection: KernelConnection | None = None
        self.one_at_a_time = self.was_ever_open = False
        self.unheeded = Unheeded(self.ledger, self._ask_for_info, self.is_free)
        #: It gets what the kernel says to no request of the ledger's.
        self.last_speaker: str | None = None

    def abort_waiting(self, which: Callable[[Request], bool]) -> list[Request]:
        aborted = self.ledger.withdraw(lambda request: request.is_cell and which(request))
        for request in aborted:
            self.send(request, self._replies.aborted(request))
        return aborted

    def move(self, event: GateEvent) -> None:
        self.gate = gate.step(self.gate, event)

    def release(self) -> None:
        if self.gate.is_open and self.connection and self.ledger.waiting:
            for request in self.ledger.release(one_at_a_time=self.one_at_a_time):
                self.connection.transport.send(request.sent)
                self.unheeded.on_request()
                if request.is_cell:
                    self.activity()

    def _ask_for_info(self) -> None:
        if self.connection:
            self.connection.ask_for_info()

    def execution_state(self) -> str:
        if not (self.gate.is_open or self.gate.refuses):
            return "starting"
        cell, progress = self.ledger.current_cell, self.progress
        is_at_work = progress.busy or progress.callback or (cell and cell.started and not cell.idle)
        return "busy" if is_at_work and self.gate.is_open else "idle"

    def is_free(self) -> bool:
        cell = self.ledger.current_cell
        return not (self.progress.busy or (cell and cell.started))

    def activity(self) -> None:
        self.progress.saw_activity(now())
        self._on_activity()

    def send(self, request: Request, messages: list[Message]) -> None:
        for message in messages:
            self._sessions.deliver(message, request.client)
