"""The words for why a value could not be saved."""

from __future__ import annotations

import errno
import re
from typing import Any

from .chunks import OverQuota
from .reducers import CannotSave
from .sandbox import policy

_UNPICKLABLE = re.compile(r"(cannot|can't|unable to) (be )?pickle|no default __reduce__", re.I)


def why_not_saved(error: BaseException, attempt: policy.Attempt, value: Any, last: Any) -> str:
    """`last` is the object that the pickler had come to."""
    if attempt:
        return f"pickling it would {policy.describe(attempt)}"
    if isinstance(error, OSError) and error.errno == errno.EBADF:
        return "pickling it would use a file or connection that the kernel has open"
    if isinstance(error, OverQuota):
        return "it does not fit in snapshot_quota"
    if isinstance(error, RecursionError):
        return "its objects are nested too deeply"
    if isinstance(error, CannotSave):
        is_part = len(error.args) > 1 and error.args[1] is not value
        return "it holds " * is_part + str(error.args[0])
    kind = type(last)
    if _UNPICKLABLE.search(describe(error)) and kind.__module__ != "__main__":
        owner = str(kind.__module__).partition(".")[0].lstrip("_").replace("builtins", "Python")
        words = f"an object that {owner} cannot save ({kind.__name__.lstrip('_')})"
        return "it holds " * (last is not value) + words
    return f"it cannot be pickled: {describe(error)}"


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:200]
    except Exception:
        return type(error).__name__
