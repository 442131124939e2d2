"""Finds the requests that a kernel has dropped in silence, as it does one that it cannot read."""

import asyncio
from collections.abc import Callable

from ..core.ledger import Ledger, Request
from ..tasks import now

#: Seconds for which a request may wait, unstarted, in a kernel that has nothing else to do.
_PATIENCE = 2.0


class Unheeded:
    def __init__(
        self, ledger: Ledger, ask: Callable[[], None], is_free: Callable[[], bool]
    ) -> None:
        """`ask` sends a request of our own. Its reply shows that all before it have been read."""
        self._ledger, self._ask, self._is_free = ledger, ask, is_free
        self._timer: asyncio.TimerHandle | None = None
        self._seen: list[Request] = []
        self._asked_about: list[Request] = []
        self._asked_at = 0.0

    @property
    def unanswered_since(self) -> float | None:
        """When our own request was sent, while even that has no answer."""
        return self._asked_at if self._asked_about else None

    def on_request(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE, self._look)

    def on_own_reply(self) -> bool:
        """True if any request is now known to be ignored."""
        asked_about, self._asked_about = self._asked_about, []
        ignored = set(asked_about) & set(self._ledger.unstarted()) if self._is_free() else set()
        for request in ignored:
            request.ignored = True
        return bool(ignored)

    def reset(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._seen, self._asked_about = None, [], []

    def _look(self) -> None:
        before, self._timer = set(self._seen), None
        self._seen = self._ledger.unstarted()
        if self._is_free() and not self._asked_about and before.intersection(self._seen):
            self._asked_about, self._asked_at = self._seen, now()
            self._ask()
        if self._seen:
            self.on_request()
