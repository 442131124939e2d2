"""Making a kernel's text safe to store, log and show."""

import re
from collections.abc import Iterable, Mapping

TAIL_BYTES = 64 * 1024

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
_REDACTED = "[redacted]"


def plain(text: str) -> str:
    """Drop terminal escapes and control characters; keep newlines and tabs."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(plain(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def quoted(name: str) -> str:
    return f"`{one_line(name, 80)}`"


def tail(text: str) -> str:
    """The last 64 KiB of the text, counted in UTF-8."""
    return text.encode()[-TAIL_BYTES:].decode(errors="ignore")


def with_unechoed(captured: bytes, native: bytes) -> bytes:
    """ipykernel echoes native output to the real stderr, but dies before it echoes the last.

    It echoes in order, so all from the first line that is missing is missing, even a line that
    reads like an earlier one.
    """
    searched = echoed = 0
    for line in native.splitlines(keepends=True):
        if (found := captured.find(line, searched)) < 0:
            break
        searched, echoed = found + len(line), echoed + len(line)
    return captured + native[echoed:]


def listing(items: Iterable[str], most: int = 5) -> str:
    """Say `a, b and c`, or `a, b and 7 more`."""
    names = list(items)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def redact(text: str, secrets: Iterable[str], environment: Mapping[str, str]) -> str:
    """Remove known secrets, and any of the environment that the text spells out."""
    hidden = {*secrets, *(v for name, v in environment.items() if _SECRET_NAME.search(name))}
    for secret in sorted(hidden, key=len, reverse=True):
        # A very short value would blank ordinary words, and give itself away by doing so.
        if len(secret) >= 6:
            text = text.replace(secret, _REDACTED)
    for name, value in environment.items():
        if value and name in text:
            for pair in ("{}={}", "'{}': '{}'", '"{}": "{}"'):
                text = text.replace(pair.format(name, value), pair.format(name, _REDACTED))
    return text
