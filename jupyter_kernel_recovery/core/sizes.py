"""Sizes in bytes, read and written in powers of 1024."""

import re
from decimal import Decimal

KiB, MiB, GiB = 2**10, 2**20, 2**30

_PREFIXES = "kmgtp"
_SPELLING = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgtp])i?)?b?", re.ASCII)


def parse_size(value: object) -> int:
    """Read `4G`, `4 GiB`, `512mb`, `1.5g` or a number of bytes. Raise ValueError otherwise."""
    size = 0
    if isinstance(value, int | float) and not isinstance(value, bool):
        size = int(value) if 0 < value < 2**63 else 0
    elif isinstance(value, str) and (match := _SPELLING.fullmatch(" ".join(value.lower().split()))):
        power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
        size = int(Decimal(match[1]) * 1024**power)
    if not 0 < size < 2**63:
        raise ValueError(
            f"{value!r:.60} is not a size of a byte or more, such as 512M, 4G or 1.5GiB"
        )
    return size


def likely_size(value: object) -> str:
    """What was meant by a size that is too small: the same number, in a unit that suits memory."""
    match = _SPELLING.fullmatch(" ".join(str(value).lower().split()))
    number = Decimal(match[1]) if match else Decimal(1)
    power = next((p for p in (1, 2) if number * 1024**p >= 200 * MiB), 3)
    return f"{number.normalize():f}{_PREFIXES[power - 1].upper()}"


def _unit_for(size: int) -> tuple[int, str]:
    for unit, name in ((GiB, "GiB"), (MiB, "MiB"), (KiB, "KiB")):
        if size >= unit:
            return unit, name
    return 1, "bytes"


def format_size(size: int) -> str:
    unit, name = _unit_for(size)
    return f"{size / unit:.{1 if unit == GiB else 0}f} {name}"


def format_share(used: int, limit: int) -> str:
    """Say `3.9 of 4.0 GiB`, or name both units when they differ."""
    part, whole = format_size(used), format_size(limit)
    if _unit_for(used) == _unit_for(limit):
        part = part.split()[0]
    return f"{part} of {whole}"
