"""Requests wait here until the flow reads them, one at a time. So nothing re-enters it."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ..core.lifecycle import Exited, Shutdown, Start, UserCell
from ..error_log import ErrorLog
from .errors import CannotDo


@dataclass(frozen=True)
class RestartRequest:
    now: bool = False
    new_ports: bool = False
    #: The next kernel gets variables back: the kernel's own, or those of the snapshot `base`.
    restore: bool = False
    base: str | None = None
    announce: bool = False
    #: The kernel's own variables were asked for. `base` stands in, since they have no snapshot.
    is_stand_in: bool = False


@dataclass(frozen=True)
class RestoreOffer:
    pass


@dataclass(frozen=True)
class Decline:
    """Skip the restore that is under way, or else discard what is on offer."""


@dataclass(frozen=True)
class Recycle:
    """The kernel is over `recycle_above`."""

    used: int
    ceiling: int


Letter = Start | RestartRequest | Shutdown | RestoreOffer | Decline | Recycle | UserCell | Exited


class Mailbox:
    def __init__(self, errors: ErrorLog) -> None:
        self._errors = errors
        self._letters: deque[tuple[Letter, asyncio.Future[int] | None]] = deque()
        self._arrived = asyncio.Event()
        self._closed = False

    def __bool__(self) -> bool:
        return bool(self._letters)

    def post(self, letter: Letter) -> None:
        if not self._closed:
            self._letters.append((letter, None))
            self.wake()

    async def ask(self, letter: Letter) -> int:
        """Wait until it has been read. Returns the generation that there was then."""
        if self._closed:
            raise CannotDo("The kernel was shut down.")
        answer: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._letters.append((letter, answer))
        self.wake()
        return await answer

    def wake(self) -> None:
        self._arrived.set()

    async def wait(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()

    def read_next(self, obey: Callable[[Letter], None], generation: int) -> None:
        """An error goes to the sender, and never into the step that was waiting."""
        letter, answer = self._letters.popleft()
        try:
            obey(letter)
        except Exception as error:
            if not isinstance(error, CannotDo):
                self._errors.report_current(f"obeying {type(letter).__name__}")
            if answer and not answer.done():
                answer.set_exception(error)
        if answer and not answer.done():
            answer.set_result(generation)

    def close(self) -> None:
        def refuse(_: Letter) -> None:
            raise CannotDo("The kernel was shut down.")

        self._closed = True
        while self:
            self.read_next(refuse, 0)
