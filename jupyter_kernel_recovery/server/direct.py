"""Tells a handed-out client of a death in the ways that the relay cannot.

On stock it finds the kernel dead for seconds. Our replacement is there before it looks, so its
is_alive() says False once. If it bypasses the relay, its channels are handed the answers that the
dead kernel owed.
"""

import asyncio
import contextlib
import inspect
import itertools
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from queue import Empty
from typing import Any

from jupyter_client.channels import AsyncZMQSocketChannel, ZMQSocketChannel
from jupyter_client.client import KernelClient

from ..core.incident import Incident
from ..core.ledger import CellStatus, Proof, Request, Settlement
from ..core.message import METADATA, Json, Message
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
    def __init__(self, client: KernelClient, before_send: Callable[..., None]) -> None:
        self._shell, self._iopub, self._before_send = _Inbox(), _Inbox(), before_send
        #: The ids of the last death, and of the last that the client has heard of. Another thread
        #: may read the relay's answer before `on_death` is called.
        self._death = self._heard = ""
        inboxes = {"shell": self._shell, "iopub": self._iopub, "control": _Inbox()}
        for name, inbox in inboxes.items():
            stock = getattr(client, f"{name}_channel_class")
            if stock in (ZMQSocketChannel, AsyncZMQSocketChannel):
                setattr(client, f"{name}_channel_class", self._channel_class(stock, inbox))
        self._tell_through_is_alive(client)

    @property
    def awaits_cell(self) -> bool:
        return any(sent.msg_type == "execute_request" for sent in self._shell.open.copy().values())

    def on_death(
        self, replies: Replies, ending: Incident | str, proof: Proof | None, *, is_relayed: bool
    ) -> None:
        self._death = ending.id if isinstance(ending, Incident) else uuid.uuid4().hex
        if is_relayed:
            return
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
        for _, messages in replies.settle(settlement, ending):
            for message in messages:
                (self._iopub if message.channel == "iopub" else self._shell).ours.append(
                    as_dict(message)
                )

    def _hand_over(self, message: Json) -> Json:
        about = message["metadata"].get(METADATA)
        if isinstance(about, dict) and message["content"].get("status") == "error":
            self._heard = about.get("incident_id") or self._death
        return message

    def _channel_class(self, stock: Any, inbox: _Inbox) -> type:
        direct = self

        class Channel(stock):  # type: ignore[misc]
            def send(self, msg: Json) -> None:
                direct._before_send(is_blocking=stock is ZMQSocketChannel)
                super().send(msg)
                if inbox is direct._shell and str(msg["header"].get("msg_type")).endswith(
                    "_request"
                ):
                    if not inbox.has_ours:
                        # It has moved on, and False would now be taken for news of this request.
                        direct._heard = direct._death
                    request = Message("shell", [self.session.pack(msg["header"]), *[b"{}"] * 3])
                    for each in (direct._shell, direct._iopub):
                        each.expect(request)

        class Blocking(Channel):
            def get_msg(self, timeout: float | None = None) -> Json:
                for wait in inbox.waits(timeout):
                    with contextlib.suppress(Empty):
                        while not inbox.passes(message := super().get_msg(wait)):
                            pass
                        return direct._hand_over(message)
                    if ours := inbox.take():
                        return direct._hand_over(ours)
                raise Empty

            def msg_ready(self) -> bool:
                return bool(super().msg_ready() or inbox.has_ours)

        class Async(Channel):
            async def get_msg(self, timeout: float | None = None) -> Json:
                for wait in inbox.waits(timeout):
                    with contextlib.suppress(Empty):
                        while not inbox.passes(message := await super().get_msg(wait)):
                            pass
                        return direct._hand_over(message)
                    if ours := inbox.take():
                        return direct._hand_over(ours)
                raise Empty

            async def msg_ready(self) -> bool:
                return bool(await super().msg_ready() or inbox.has_ours)

        return Async if stock is AsyncZMQSocketChannel else Blocking

    def _tell_through_is_alive(self, client: Any) -> None:
        """It says False once for each death that the client has not read of."""
        stock = getattr(client, "is_alive", None)

        def verdict(alive: bool) -> bool:
            heard, self._heard = self._heard, self._death
            return alive and heard == self._death

        async def is_alive() -> bool:
            if self._shell.open and (self._heard != self._death or not await stock()):  # type: ignore[misc]
                await asyncio.sleep(_READ_WAIT)
            return verdict(await stock())  # type: ignore[misc]

        if inspect.iscoroutinefunction(stock):
            client.is_alive = is_alive
        elif stock:
            client.is_alive = lambda: verdict(stock())
