"""A kernel's messages as WebSocket frames, in either of Jupyter's two protocols."""

import json
from collections.abc import Sequence

from jupyter_client.jsonutil import json_default
from jupyter_server.services.kernels.connection.base import (
    deserialize_binary_message,
    deserialize_msg_from_ws_v1,
    serialize_binary_message,
    serialize_msg_to_ws_v1,
)

from ..core.message import FRAMES, Message

Frame = str | bytes


def parse(data: Frame, *, is_v1: bool = False) -> Message:
    if is_v1:
        channel, parts = deserialize_msg_from_ws_v1(data)
        return Message(channel, parts)
    fields = deserialize_binary_message(data) if isinstance(data, bytes) else json.loads(data)
    frames = [json.dumps(fields.get(name) or {}, default=json_default) for name in FRAMES]
    buffers = fields.get("buffers") if isinstance(data, bytes) else ()
    return Message(fields.get("channel") or "shell", [*map(str.encode, frames), *buffers])


def serialize(message: Message, parts: Sequence[bytes] = (), *, is_v1: bool = False) -> Frame:
    """`parts` stand in for its own."""
    parts = list(parts or message.parts)
    if is_v1:
        return bytes(serialize_msg_to_ws_v1(parts, message.channel))
    about = {"msg_id": message.msg_id, "msg_type": message.msg_type, "channel": message.channel}
    frames = dict(zip(FRAMES, (part.decode(errors="replace") for part in parts), strict=False))
    if len(parts) > len(FRAMES):
        fields = {name: json.loads(frame) for name, frame in frames.items()}
        return bytes(serialize_binary_message({**fields, **about, "buffers": parts[4:]}))
    # The frames are JSON already, and may be large.
    spliced = "".join(f'"{name}": {frame}, ' for name, frame in frames.items())
    return f'{{{spliced}"buffers": [], {json.dumps(about)[1:]}'
