"""The ends of a stream message that is too large to parse."""

import json
from collections.abc import Iterable

from .message import Json


def ends_of_stream(content: bytes, length: int) -> tuple[str, str, str]:
    """Its name, start and end. A cut may fall inside an escape, whose remains are left out."""
    first = _first_valid(content[: max(0, length - i)] + b'"}' for i in range(7))
    last = _first_valid(b'{"text":"' + content[len(content) - length + i :] for i in range(7))
    name = first.get("name") or last.get("name") or "stdout"
    return str(name), str(first.get("text", "")), str(last.get("text", ""))[len("u0000") :]


def _first_valid(candidates: Iterable[bytes]) -> Json:
    for candidate in candidates:
        try:
            return dict(json.loads(candidate.decode(errors="ignore")))
        except (ValueError, TypeError):
            continue
    return {}
