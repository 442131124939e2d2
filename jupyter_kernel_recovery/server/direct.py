"""Tells of a death to clients that have sockets of their own, from a manager's client().

On stock they find the kernel dead for seconds. Our replacement is there before they look, so
their channels are handed the answers that the dead kernel owed.
"""

import asyncio
import contextlib
import inspect
import itertools
import time
from collections import deque
from collections.abc import Iterator
from queue import Empty
from typing import Any

from jupyter_client.channels import AsyncZMQSocketChannel, ZMQSocketChannel
from jupyter_client.client import KernelClient

from ..core.incident import Incident
from ..core.ledger import CellStatus, Proof, Request, Settlement
from ..core.message import Json, Message
from ..relay.replies import Replies
from ..relay.zeromq import as_dict

#: Seconds for which a channel waits on its socket before it looks for our answers.
_SLICE = 0.1
#: Seconds that is_alive() gives a client to read them, since they say more than False does.
_READ_WAIT = 0.5
#: A client need not read its channels at all.
_MOST_OPEN = 1024


class _Inbox:
    """What one channel is still owed. A client may read it from any thread."""

    def __init__(self) -> None:
        self.open: dict[str, Message] = {}
        self.ours: deque[Json] = deque()
        self.answered: set[str] = set()

    @property
    def has_ours(self) -> bool:
        return any(str(m["parent_header"].get("msg_id")) in self.open for m in self.ours.copy())

    def expect(self, request: Message) -> None:
        self.open[request.msg_id] = request
        if len(self.open) > _MOST_OPEN:
            self.open.pop(next(iter(self.open.copy())), None)

    def passes(self, message: Json) -> bool:
        """A request that was still on its way may reach the new kernel, and be answered again."""
        msg_id, kind = str(message["parent_header"].get("msg_id")), message["msg_type"]
        is_reply = kind.endswith("_reply")
        if is_reply or (kind == "status" and message["content"].get("execution_state") == "idle"):
            self.open.pop(msg_id, None)
        return not (is_reply and msg_id in self.answered)

    def take(self) -> Json | None:
        """For when the socket is empty, so that all that the kernel did send comes first."""
        while self.ours:
            message = self.ours.popleft()
            if (msg_id := str(message["parent_header"].get("msg_id"))) in self.open:
                self.passes(message)
                self.answered.add(msg_id)
                return message
        return None

    def waits(self, timeout: float | None) -> Iterator[float]:
        deadline = time.monotonic() + (timeout if timeout is not None else float("inf"))
        for turn in itertools.count():
            if (left := deadline - time.monotonic()) <= 0 and turn:
                return
            yield 0 if self.ours else max(0, min(left, _SLICE))


class DirectClient:
    def __init__(self, client: KernelClient) -> None:
        self._shell, self._iopub = _Inbox(), _Inbox()
        #: There has been a death that the client has not heard of.
        self._unheard = False
        for name, inbox in (("shell", self._shell), ("iopub", self._iopub)):
            stock = getattr(client, f"{name}_channel_class")
            if stock in (ZMQSocketChannel, AsyncZMQSocketChannel):
                setattr(client, f"{name}_channel_class", self._channel_class(stock, inbox))
        self._tell_through_is_alive(client)

    def on_death(self, replies: Replies, ending: Incident | str, proof: Proof | None) -> None:
        settlement = Settlement()
        for msg_id, sent in {**self._iopub.open.copy(), **self._shell.open.copy()}.items():
            request = Request(sent, "", started=True)
            status, request.count = proof(msg_id) if proof else (CellStatus.NEVER_STARTED, None)
            if msg_id not in self._shell.open:
                settlement.need_idle.append(request)
            elif not request.is_cell:
                settlement.others.append(request)
            elif status in (CellStatus.SUCCEEDED, CellStatus.FAILED):
                settlement.finished.append((request, status))
            else:
                (
                    settlement.running if status is CellStatus.STARTED else settlement.may_have_run
                ).append(request)
        self._unheard = True
        for _, messages in replies.settle(settlement, ending):
            for message in messages:
                (self._iopub if message.channel == "iopub" else self._shell).ours.append(
                    as_dict(message)
                )

    def _take(self, inbox: _Inbox) -> Json | None:
        message = inbox.take()
        if message and message["content"].get("status") == "error":
            self._unheard = False
        return message

    def _channel_class(self, stock: Any, inbox: _Inbox) -> type:
        direct = self

        class Channel(stock):  # type: ignore[misc]
            def send(self, msg: Json) -> None:
                super().send(msg)
                if str(msg["header"].get("msg_type")).endswith("_request"):
                    # It has moved on, and False would now be taken for news of this request.
                    direct._unheard &= direct._shell.has_ours
                    request = Message("shell", [self.session.pack(msg["header"]), *[b"{}"] * 3])
                    for each in (direct._shell, direct._iopub):
                        each.expect(request)

        class Blocking(Channel):
            def get_msg(self, timeout: float | None = None) -> Json:
                for wait in inbox.waits(timeout):
                    with contextlib.suppress(Empty):
                        while not inbox.passes(message := super().get_msg(wait)):
                            pass
                        return message  # type: ignore[no-any-return]
                    if ours := direct._take(inbox):
                        return ours
                raise Empty

            def msg_ready(self) -> bool:
                return bool(super().msg_ready() or inbox.has_ours)

        class Async(Channel):
            async def get_msg(self, timeout: float | None = None) -> Json:
                for wait in inbox.waits(timeout):
                    with contextlib.suppress(Empty):
                        while not inbox.passes(message := await super().get_msg(wait)):
                            pass
                        return message  # type: ignore[no-any-return]
                    if ours := direct._take(inbox):
                        return ours
                raise Empty

            async def msg_ready(self) -> bool:
                return bool(await super().msg_ready() or inbox.has_ours)

        return Async if stock is AsyncZMQSocketChannel else Blocking

    def _tell_through_is_alive(self, client: Any) -> None:
        """It says False once for each death that the client has not read of."""
        stock = getattr(client, "is_alive", None)

        def verdict(alive: bool) -> bool:
            unheard, self._unheard = self._unheard, False
            return alive and not unheard

        async def is_alive() -> bool:
            if self._shell.open and (self._unheard or not await stock()):  # type: ignore[misc]
                await asyncio.sleep(_READ_WAIT)
            return verdict(await stock())  # type: ignore[misc]

        if inspect.iscoroutinefunction(stock):
            client.is_alive = is_alive
        elif stock:
            client.is_alive = lambda: verdict(stock())
