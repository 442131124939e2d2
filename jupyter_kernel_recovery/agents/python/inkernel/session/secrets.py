"""The texts in what `__no_snapshot__` lists. No piece that contains one is saved."""

from __future__ import annotations

import gc
import itertools
import os
import re
import types
from typing import Any

_SHORTEST, _LONGEST, _MOST, _DEPTH = 4, 200, 200, 4
_DEFINITIONS = (type, types.ModuleType, types.FunctionType)


def pattern(names: set[str], variables: dict[str, Any]) -> re.Pattern[bytes] | None:
    layer = [source[name] for source in (variables, os.environ) for name in names if name in source]
    texts: set[bytes] = set()
    for _ in range(_DEPTH):
        texts.update(each[:_LONGEST] for each in layer if type(each) is bytes)
        texts.update(
            each[:_LONGEST].encode(errors="replace") for each in layer if type(each) is str
        )
        parts = (_parts(each) for each in layer if not issubclass(type(each), _DEFINITIONS))
        layer = list(itertools.islice(itertools.chain.from_iterable(parts), _MOST))
    found = b"|".join(re.escape(text) for text in texts if len(text) >= _SHORTEST)
    return re.compile(found) if found else None


def _parts(value: Any) -> Any:
    """A dict's keys are no secret."""
    return dict.values(value) if issubclass(type(value), dict) else gc.get_referents(value)
