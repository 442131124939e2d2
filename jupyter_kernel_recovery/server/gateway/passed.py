"""A kernel that its gateway supervises. Its clients and routes are passed through."""

from collections.abc import Callable

from ...core.health import Health
from ..framing import Frame
from .bare_health import bare_health
from .kept_socket import Reach
from .passage import Passage
from .words import GONE


class PassedKernel:
    def __init__(self, kernel_id: str, reach: Reach, on_change: Callable[[str], None]) -> None:
        self.id, self._reach, self._on_change = kernel_id, reach, on_change
        self._passages: list[Passage] = []
        self._ending: str | None = None
        #: How many events it has had. An answer that was asked for before one is older than it.
        self.events = 0
        self._health = bare_health(kernel_id)

    @property
    def doubt(self) -> str | None:
        return next(filter(None, (passage.doubt for passage in self._passages)), None)

    @property
    def is_gone(self) -> bool:
        return self._ending is not None

    def health(self) -> Health:
        """As the gateway last gave it."""
        return self._health

    def take(self, health: Health, *, is_event: bool) -> None:
        self._health = health
        self.events += is_event
        self._on_change(self.id)

    def attach(self, session_id: str, write: Callable[[Frame], None]) -> Passage:
        passage = Passage(self._reach, self.id, session_id, write)
        self._passages.append(passage)
        if self._ending:
            passage.end(self._ending)
        return passage

    def detach(self, passage: Passage) -> None:
        passage.close()
        if passage in self._passages:
            self._passages.remove(passage)
            self._on_change(self.id)

    def passage_of(self, session_id: str) -> Passage | None:
        return next((p for p in reversed(self._passages) if p.session_id == session_id), None)

    def end(self, asked_for: str | None) -> None:
        if not self._ending:
            self._ending = asked_for or GONE
            for passage in self._passages:
                passage.end(self._ending)
            self._on_change(self.id)
