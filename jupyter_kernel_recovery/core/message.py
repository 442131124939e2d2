"""A Jupyter message as the frames that it travelled in, parsed only as far as needed."""

import json
import uuid
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

Json = dict[str, Any]

FRAMES = ("header", "parent_header", "metadata", "content")
#: The key under which our messages' metadata says what they are.
METADATA = "kernel_recovery"
_OUR_NAME = "kernel-recovery"


def timestamp(seconds: float | None = None) -> str:
    """Now, or the given Unix time, in ISO 8601 and UTC."""
    utc = timezone.utc
    moment = datetime.now(utc) if seconds is None else datetime.fromtimestamp(seconds, utc)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse(frame: bytes) -> Json:
    try:
        value = json.loads(frame.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class Message:
    """`parts` holds the `FRAMES`, then any buffers."""

    def __init__(self, channel: str, parts: Sequence[bytes]) -> None:
        self.channel = channel
        self.parts = parts
        self.header = parse(parts[0])
        self.msg_type = str(self.header.get("msg_type", ""))

    @classmethod
    def make(
        cls,
        channel: str,
        msg_type: str,
        content: Json | bytes,
        *,
        session: str,
        parent: Json | None = None,
        metadata: Json | None = None,
    ) -> "Message":
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": msg_type,
            "username": _OUR_NAME,
            "session": session,
            "date": timestamp(),
            "version": "5.3",
        }
        frames = (header, parent or {}, metadata or {}, content)
        return cls(channel, [f if isinstance(f, bytes) else json.dumps(f).encode() for f in frames])

    @cached_property
    def parent(self) -> Json:
        return parse(self.parts[1])

    @cached_property
    def metadata(self) -> Json:
        return parse(self.parts[2])

    @cached_property
    def content(self) -> Json:
        return parse(self.parts[3])

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @property
    def msg_id(self) -> str:
        return str(self.header.get("msg_id", ""))

    @property
    def is_ours(self) -> bool:
        return self.header.get("username") == _OUR_NAME

    @property
    def state(self) -> str | None:
        """The execution state that a status message reports."""
        return self.content.get("execution_state") if self.msg_type == "status" else None

    @property
    def is_users_cell(self) -> bool:
        if self.msg_type != "execute_request":
            return False
        content = self.content
        has_code = bool(str(content.get("code", "")).strip())
        return has_code and not content.get("silent") and bool(content.get("store_history", True))
