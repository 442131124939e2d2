"""A client's WebSocket to a kernel behind the gateway."""

import asyncio
import contextlib
from typing import Any

from tornado.web import HTTPError
from tornado.websocket import WebSocketClosedError
from traitlets import default

from ...core.message import Message
from ..connection import RelayedConnection
from ..framing import Frame
from .passage import Passage
from .passed import PassedKernel
from .watched import WatchedKernel


class GatewayConnection(RelayedConnection):
    """The gateway limits rates and hides tracebacks by its own settings, as on stock."""

    _passage: Passage | None = None

    @default("kernel_ws_protocol")
    def _legacy_protocol(self) -> str:
        """As stock's for a gateway. Frames that are passed on as they are allow no other."""
        return ""

    async def prepare(self) -> None:
        self._kernel = kernel = getattr(self.kernel_manager, "behind", None)
        if kernel is None or kernel.is_gone:
            raise HTTPError(404, "The gateway has no kernel %s", self.kernel_id)
        if isinstance(kernel, WatchedKernel):
            self._clients = kernel.clients
        else:
            self.kernel_ws_protocol = ""

    def connect(self) -> "asyncio.Future[None] | None":
        if isinstance(self._kernel, WatchedKernel):
            self._kernel.expect_client()
            return super().connect()
        assert isinstance(self._kernel, PassedKernel)
        self.take_over_session()
        self.websocket_handler.set_nodelay(True)
        if stale := self._kernel.passage_of(self.session_id):
            # The gateway closes each one for the other, and each would open again.
            self._kernel.detach(stale)
        self._passage = self._kernel.attach(self.session_id, self._write_frame)
        connected = asyncio.get_running_loop().create_future()
        connected.set_result(None)
        return connected

    def disconnect(self) -> None:  # type: ignore[override]
        if self._clients:
            super().disconnect()
        elif self._passage and isinstance(self._kernel, PassedKernel):
            self.release_session()
            self._kernel.detach(self._passage)

    def handle_incoming_message(self, incoming_msg: str) -> None:
        if self._passage:
            self._passage.submit(incoming_msg)
        else:
            super().handle_incoming_message(incoming_msg)

    def censor(self, channel: str, header: dict[str, Any], parts: list[bytes]) -> None:
        pass

    def _admits(self, message: Message) -> bool:
        return True

    def _write_frame(self, frame: Frame) -> None:
        with contextlib.suppress(WebSocketClosedError):
            sent = self.websocket_handler.write_message(frame, binary=isinstance(frame, bytes))
            sent.add_done_callback(lambda done: done.cancelled() or done.exception())
