"""Puts a client of the server's own, from a manager's client(), on the path that WebSockets take.

Stock's opens a socket of its own to the gateway, which hears of no death and has no credentials.
"""

import asyncio
import json
import uuid
from collections.abc import Callable
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient

from ...core.message import FRAMES, Message
from .. import framing
from ..framing import Frame
from .kernels import Kernel
from .passed import PassedKernel

_CHANNELS = ("shell", "iopub", "stdin", "control")


class OwnClient:
    """Stands in for the client's `channel_socket`."""

    def __init__(self, client: Any, kernel: Kernel, loop: asyncio.AbstractEventLoop) -> None:
        self._client, self._kernel, self._loop = client, kernel, loop
        self._submit: Callable[[str], None] = lambda _: None
        self._detach: Callable[[], None] = lambda: None
        self._stock_start = client.start_channels
        client.start_channels = self._start_channels

    def send(self, text: str) -> None:
        self._loop.call_soon_threadsafe(lambda: self._submit(text))

    def write(self, message: Message, number: int) -> bool:
        if message.channel in _CHANNELS:
            fields = dict(zip(FRAMES, map(json.loads, message.parts), strict=False))
            fields.update(msg_id=message.msg_id, msg_type=message.msg_type, channel=message.channel)
            queue = getattr(self._client, f"{message.channel}_channel")
            queue.put_nowait({**fields, "buffers": list(message.parts[len(FRAMES) :])})
        return False

    async def _start_channels(self, *arguments: Any, **keywords: Any) -> None:
        if asyncio.get_running_loop() is not self._loop:
            # Its caller may be blocking the server's loop, which we would need.
            await self._stock_start(*arguments, **keywords)
            return
        self._client.channel_socket, self._client.stop_channels = self, self._stop_channels
        AsyncKernelClient.start_channels(self._client, *arguments, **keywords)
        kernel, session_id = self._kernel, uuid.uuid4().hex
        if isinstance(kernel, PassedKernel):
            passage = kernel.attach(session_id, self._write_frame)
            self._submit, self._detach = passage.submit, lambda: kernel.detach(passage)
        else:
            kernel.expect_client()
            clients = kernel.clients
            joined = clients.attach(session_id, self)
            joined.has_transcripts = False
            self._submit = lambda text: clients.submit(joined, framing.parse(text))
            self._detach = lambda: clients.detach(joined, self, may_return=False)

    def _stop_channels(self) -> None:
        AsyncKernelClient.stop_channels(self._client)
        self._loop.call_soon_threadsafe(self._detach)

    def _write_frame(self, frame: Frame) -> None:
        self.write(framing.parse(frame), 0)
