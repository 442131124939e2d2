"""A stand-in on the wire for a `msg_id` that is in use, so that each request has one of its own."""

import contextlib
import json

from .message import Message

_MARK = "kernel-recovery-alias"


def disguise(request: Message, number: int) -> Message:
    alias = f"{_MARK}:{number}:{json.dumps(request.header['msg_id'])}"
    header = json.dumps({**request.header, "msg_id": alias}).encode()
    return Message(request.channel, [header, *request.parts[1:]])


def reveal(answer: Message) -> Message:
    """With the parent that the client sent. The alias holds that, so a late answer has it too."""
    alias = answer.parent.get("msg_id")
    if isinstance(alias, str) and alias.startswith(f"{_MARK}:"):
        with contextlib.suppress(ValueError, RecursionError):
            parent = {**answer.parent, "msg_id": json.loads(alias.split(":", 2)[-1])}
            parts = [answer.parts[0], json.dumps(parent).encode(), *answer.parts[2:]]
            return Message(answer.channel, parts)
    return answer
