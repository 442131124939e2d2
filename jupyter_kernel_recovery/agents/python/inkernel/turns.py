"""How often the GIL changes hands."""

from __future__ import annotations

import contextlib
import sys
from typing import Iterator


@contextlib.contextmanager
def quick_turns(seconds: float) -> Iterator[None]:
    """An interval that a thread, task or widget sets meanwhile stays."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(before, seconds))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:
            # Python keeps whole microseconds, and rounds down.
            sys.setswitchinterval(before + 5e-7)
