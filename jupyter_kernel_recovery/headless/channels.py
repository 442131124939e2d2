"""A jupyter_client KernelClient whose channels are queues, attached to a relay."""

import asyncio
import queue
from collections.abc import Callable
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient

from ..core.message import FRAMES, Json, Message
from ..relay.zeromq import as_dict


class Channel:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self.send = send
        #: An exception in it is raised by `get_msg`.
        self.inbox: asyncio.Queue[Message | Exception] = asyncio.Queue()

    async def get_msg(self, timeout: float | None = None) -> Json:
        try:
            waiting = self.inbox.empty()
            item = await asyncio.wait_for(self.inbox.get(), timeout if waiting else None)
        except asyncio.TimeoutError:
            raise queue.Empty from None
        if isinstance(item, Exception):
            raise item
        return as_dict(item)

    async def msg_ready(self) -> bool:
        return not self.inbox.empty()


class QueueKernelClient(AsyncKernelClient):
    def __init__(self, submit: Callable[[Message], None], **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def sender(name: str) -> Callable[[Json], None]:
            def send(msg: Json) -> None:
                parts = [self.session.pack(msg[frame]) for frame in FRAMES]
                submit(Message(name, [*parts, *map(bytes, msg.get("buffers", ()))]))

            return send

        self.queues = {
            name: Channel(sender(name)) for name in ("shell", "iopub", "stdin", "control")
        }

    shell_channel: Any = property(lambda self: self.queues["shell"])
    iopub_channel: Any = property(lambda self: self.queues["iopub"])
    stdin_channel: Any = property(lambda self: self.queues["stdin"])
    control_channel: Any = property(lambda self: self.queues["control"])

    def start_channels(self, *arguments: Any, **keywords: Any) -> None:
        """There are no sockets to open or close."""

    def stop_channels(self) -> None:
        pass

    async def is_alive(self) -> bool:
        return bool(self.parent and await self.parent.is_alive())

    async def wait_for_ready(self, timeout: float | None = None) -> None:
        try:
            await asyncio.wait_for(self.parent.wait_for_ready(), timeout)  # type: ignore[union-attr]
        except asyncio.TimeoutError:
            raise RuntimeError(f"Kernel didn't respond in {timeout} seconds") from None
