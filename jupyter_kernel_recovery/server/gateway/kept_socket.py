"""A WebSocket to the gateway that is opened again whenever it is lost, until it is closed."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tornado.iostream import IOStream
from tornado.websocket import WebSocketClientConnection, WebSocketClosedError

from ...core import health
from ...error_log import ErrorLog
from ...tasks import Tasks, happens
from ..framing import Frame
from .far import LARGEST, Far, Unreachable

#: Seconds between attempts, at most; and that a gateway which answers again gets to answer here.
_LONGEST_PAUSE, _GRACE = 2.0, 2.0
#: Seconds of quiet between pings.
_PING = 2
_SILENT = "The connection to the gateway has gone silent."


@dataclass(frozen=True)
class Reach:
    """The same for all of a server's sockets."""

    far: Far
    tasks: Tasks
    errors: ErrorLog
    #: A socket has opened, failed or gone silent.
    on_change: Callable[[], None]


class Listener(Protocol):
    def on_frame(self, frame: Frame) -> None:
        """It may come just before `on_open`."""

    async def before_opening(self) -> None:
        """May raise Unreachable, as may `on_open`."""

    async def on_open(self) -> None: ...

    def on_lost(self) -> None: ...


class KeptSocket:
    def __init__(self, reach: Reach, path: str, listener: Listener) -> None:
        self._reach, self._path, self._listener = reach, path, listener
        self._connection: WebSocketClientConnection | None = None
        self._heard, self._is_closed = asyncio.Event(), False
        #: Why it does not work. One that is lost and opens again at once is never doubted.
        self.doubt: str | None = None
        self._task = reach.tasks.spawn("keeping a connection to the gateway", self._keep())

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def send(self, frame: Frame) -> None:
        """It is lost if the socket is."""
        with contextlib.suppress(WebSocketClosedError):
            if self._connection:
                sent = self._connection.write_message(frame, binary=isinstance(frame, bytes))
                sent.add_done_callback(lambda done: done.cancelled() or done.exception())

    def renew(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        self._is_closed = True
        self._task.cancel()
        self.renew()
        self.doubt = None

    async def _keep(self) -> None:
        pause = 0.0
        while True:
            try:
                await self._listener.before_opening()
                pause = 0.0 if await self._use_one() else pause
            except Unreachable as why:
                self._set_doubt(str(why))
            await asyncio.sleep(pause)
            pause = min(_LONGEST_PAUSE, max(0.1, pause * 2))

    async def _use_one(self) -> bool:
        """Until it is lost. True if it lasted, so that the next attempt need not wait."""
        lost = asyncio.Event()

        def on_frame(frame: Frame | None) -> None:
            if lost.is_set() or self._is_closed:
                return
            if frame is None:
                lost.set()
                self._connection = None
            else:
                with self._reach.errors.contained("taking a message from the gateway"):
                    self._listener.on_frame(frame)

        connection = await self._open(on_frame)
        stream = connection.protocol.stream if connection.protocol else None
        try:
            if stream is None or lost.is_set():
                return False
            self._follow(stream)
            self._connection = connection
            await self._listener.on_open()
            self._set_doubt(None)
            return await self._until_lost(connection, stream, lost) > 1
        finally:
            lost.set()
            self._connection = None
            connection.close()
            if stream and self.doubt:
                stream.close()
            if not self._is_closed:
                self._listener.on_lost()

    async def _open(self, on_frame: Callable[[Frame | None], None]) -> WebSocketClientConnection:
        def discard(done: "asyncio.Future[WebSocketClientConnection]") -> None:
            if not done.cancelled() and not done.exception():
                done.result().close()

        opening = asyncio.ensure_future(self._reach.far.connect(self._path, on_frame))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            # Tornado cannot call an attempt off.
            opening.add_done_callback(discard)
            raise

    def _follow(self, stream: IOStream) -> None:
        """A pong may wait behind a large message, so every byte is a sign of life."""
        read_from_fd = stream.read_from_fd

        def read(buffer: bytearray | memoryview) -> int | None:
            if count := read_from_fd(buffer):
                self._heard.set()
            return count

        stream.read_from_fd = read  # type: ignore[method-assign, assignment]
        stream.max_buffer_size = LARGEST
        stream.set_nodelay(True)

    async def _until_lost(
        self, connection: WebSocketClientConnection, stream: IOStream, lost: asyncio.Event
    ) -> int:
        """Seconds are counted, not timed, because a server that is busy cannot have read."""
        seconds = quiet = 0
        while not await happens(lost, 1):
            seconds += 1
            quiet = 0 if self._heard.is_set() or stream.writing() else quiet + 1
            self._heard.clear()
            self._set_doubt(_SILENT if quiet >= health.SILENCE else None)
            if self.doubt and await self._is_only_this_one():
                break
            if quiet % _PING == 1:
                with contextlib.suppress(WebSocketClosedError):
                    connection.ping()
        return seconds

    async def _is_only_this_one(self) -> bool:
        """The socket of a gateway that is frozen is kept, since it has lost nothing."""
        with contextlib.suppress(Unreachable):
            await self._reach.far.kernelspecs()
            return not await happens(self._heard, _GRACE)
        return False

    def _set_doubt(self, doubt: str | None) -> None:
        if doubt != self.doubt:
            self.doubt = doubt
            self._reach.on_change()
