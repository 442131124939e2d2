"""Which trouble one generation may be in, from what is known already. All of it is cheap."""

from dataclasses import dataclass

from ..agents.protocol import NoReply
from ..core import trouble
from ..core.enums import TroubleKind
from ..core.ledger import CellStatus, Request
from ..core.lifecycle import Stage
from ..relay.relay import Relay
from ..tasks import now
from .generation import Generation
from .workers import Workers

#: Seconds after a cell's end in which its reply may still come.
_REPLY_WAIT = 10.0
#: Seconds between two readings of the kernel's log of cells.
_LOG_PAUSE = 1.0
_OVER = (CellStatus.SUCCEEDED, CellStatus.FAILED)


@dataclass(frozen=True)
class Suspicion:
    kind: TroubleKind
    #: The cell, or whatever else it lasts as long as.
    about: object = None


class Suspicions:
    def __init__(self, generation: Generation, relay: Relay) -> None:
        self.generation, self.workers, self._relay = generation, Workers(generation), relay
        self._began = self._log_read_at = now()
        #: The work that was first interrupted, and when; a cell that has ended, and when.
        self.interrupted: tuple[object, float] | None = None
        self._ended: tuple[Request, float] | None = None
        #: Why cells get no reply.
        self.broken: NoReply | None = None

    @property
    def work(self) -> object:
        """Stands for the cell, or the widget's callback, that is running."""
        return self.generation.readings.cell or self._relay.progress.callback

    @property
    def unreplied(self) -> Request | None:
        """The cell that we take to be running, if the kernel's log says that it ended long ago."""
        cell, ended = self._relay.current_cell, self._ended
        return cell if ended and ended[0] is cell and now() - ended[1] >= _REPLY_WAIT else None

    def note_interrupt(self) -> bool:
        """True if it is the first of that work."""
        self._catch_up()
        is_first = bool(self.work) and self.interrupted is None
        if is_first:
            self.interrupted = self.work, now()
        return is_first

    def gravest(self, stage: Stage) -> Suspicion | None:
        self._catch_up()
        if stage is Stage.STARTING and now() - self._began >= trouble.AFTER_LAUNCH:
            return Suspicion(TroubleKind.SLOW_START)
        if stage is not Stage.RUNNING:
            return None
        if self.unreplied or self._is_deaf():
            return Suspicion(TroubleKind.NOT_ANSWERING)
        if self.interrupted and now() - self.interrupted[1] >= trouble.AFTER_STOP:
            return Suspicion(TroubleKind.IGNORES_INTERRUPT, self.work)
        if self.broken:
            return Suspicion(TroubleKind.NOT_ANSWERING, self.broken.why)
        return Suspicion(TroubleKind.WORKER_DIED, self.work) if self.workers.suspects() else None

    def _catch_up(self) -> None:
        progress, cell = self._relay.progress, self._relay.current_cell
        self.workers.note_zombies()
        if self.interrupted and self.interrupted[0] != self.work:
            self.interrupted = None
        if progress.kernel_replied_last:
            self.broken = None
        is_known = self._ended and self._ended[0] is cell
        is_due = now() - max(progress.active_at, self._log_read_at) >= _LOG_PAUSE
        if cell and is_due and not is_known:
            proof, self._log_read_at = self.generation.agent.proof(), now()
            self._ended = (cell, now()) if proof and proof(cell.sent.msg_id)[0] in _OVER else None

    def _is_deaf(self) -> bool:
        since = self._relay.unanswered_since
        if since is None or now() - since < trouble.UNANSWERED:
            return False
        # Native code that holds the GIL keeps even the news that its cell has begun from us.
        proof = self.generation.agent.proof()
        return not (proof and self._relay.was_in_cell(proof))
