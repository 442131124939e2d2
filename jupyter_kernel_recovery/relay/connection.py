"""The relay's use of one generation's transport: its own requests, and the first handshake."""

import asyncio
import uuid

from ..core.message import Json, Message
from ..tasks import happens, now
from .transport import Transport


class KernelConnection:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._session = f"kernel-recovery-{uuid.uuid4().hex}"
        self._heard = {"shell": asyncio.Event(), "iopub": asyncio.Event()}
        self._evaluated = asyncio.Event()
        self._values: Json = {}
        #: As the kernel gave it in the handshake, such as "ipython".
        self.implementation: object = None

    def send_own(self, channel: str, msg_type: str, content: Json) -> None:
        """No client sees the answer."""
        self.transport.send(Message.make(channel, msg_type, content, session=self._session))

    def ask_for_info(self) -> None:
        self.send_own("shell", "kernel_info_request", {})

    def takes(self, message: Message) -> bool:
        """True if it answers a request of our own."""
        is_own = message.parent.get("session") == self._session
        if is_own and message.channel in self._heard:
            self._heard[message.channel].set()
        if is_own and message.msg_type == "kernel_info_reply":
            self.implementation = message.content.get("implementation")
        elif is_own and message.msg_type == "execute_reply":
            self._values = message.content.get("user_expressions") or {}
            self._evaluated.set()
        return is_own

    async def evaluate(self, expression: str, seconds: float) -> str | None:
        """Its value as text, or None if it fails. It is no cell, and takes no execution count."""
        self._evaluated.clear()
        quiet = {
            "silent": True,
            "store_history": False,
            "allow_stdin": False,
            "stop_on_error": False,
        }
        content = {"code": "", "user_expressions": {"value": expression}, **quiet}
        self.send_own("shell", "execute_request", content)
        if not await happens(self._evaluated, seconds):
            return None
        text = self._values.get("value", {}).get("data", {}).get("text/plain")
        return text if isinstance(text, str) else None

    async def shake_hands(self) -> None:
        """Return once shell, iopub and stdin all work. A subscription takes a moment to start."""
        self.ask_for_info()
        # Stock asks again too: a request is lost if its connection is dropped as the kernel starts.
        wait = 4.0
        while not await happens(self._heard["shell"], wait):
            self.ask_for_info()
            wait *= 2
        wait = 0.02
        while not await happens(self._heard["iopub"], wait):
            self.ask_for_info()
            wait = min(1, wait * 2)
        deadline = now() + 0.5
        while not self.transport.connected and now() < deadline:
            await asyncio.sleep(0.002)
