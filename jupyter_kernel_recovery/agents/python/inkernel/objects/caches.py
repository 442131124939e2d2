"""Functions under `functools.lru_cache`, with what they have cached.

The cache has no interface. It is read as the garbage collector sees it, and filled by calls that
never reach the user's function.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from typing import Any

from .. import rebuild

CACHED = type(functools.lru_cache(maxsize=1)(len))
_MOST_ENTRIES, _MOST_COUNTED = 200_000, 2_000_000


def reduce(value: Any, *, with_results: bool) -> Any:
    info, describe = value.cache_info(), getattr(value, "cache_parameters", None)
    parameters = {**(describe() if describe else {}), "maxsize": info.maxsize}
    is_kept = with_results and 0 < info.currsize <= _MOST_ENTRIES and not parameters.get("typed")
    if not (is_kept and (calls := _calls(value))):
        return rebuild.cached, (value.__wrapped__, parameters)
    state = (calls, info.hits, info.misses)
    return empty, (value.__wrapped__, parameters), state, None, None, fill


def _calls(value: Any) -> list[tuple[Any, ...]]:
    """Arguments, keywords and result of each entry, the least recently used first."""
    info, held = value.cache_info(), gc.get_referents(value)
    table = [d for d in held if type(d) is dict and d is not vars(value)][-1:]
    if not table or len(table[0]) != info.currsize:
        return []
    if info.maxsize is None:
        pairs = list(table[0].items())
    else:
        # Each link shows its key and its result, and in most versions its own type.
        link = type(next(iter(table[0].values())))
        shown = [each for each in held if each is not link]
        shown = shown[shown[0] is CACHED :]
        pairs = list(zip(shown[0::2], shown[1::2]))[: info.currsize]
        if {id(key) for key, _ in pairs} != set(map(id, table[0])):
            return []
    return [(*_arguments(key), result) for key, result in pairs]


def _arguments(key: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    parts = key if type(key) is tuple else (key,)
    end = next((index for index, part in enumerate(parts) if part is _MARK), len(parts))
    return parts[:end], dict(zip(parts[end + 1 :: 2], parts[end + 2 :: 2]))


def _find_mark() -> Any:
    """What stands between the positional arguments and the keywords in a key."""
    cached: Any = functools.lru_cache(maxsize=None)(dict)
    cached(a=1)
    keys = (key for held in gc.get_referents(cached) if type(held) is dict for key in held)
    return next((key[0] for key in keys if type(key) is tuple), None)


_MARK = _find_mark()


def empty(wrapped: Any, parameters: dict[str, Any]) -> Any:
    """Stored. A partial can be pointed at another function, which a cache cannot."""
    cached = functools.lru_cache(**parameters)(functools.partial(wrapped))
    return functools.update_wrapper(cached, wrapped)


def fill(cached: Any, state: tuple[list[tuple[Any, ...]], int, int]) -> None:
    """Stored."""
    calls, hits, misses = state
    held = gc.get_referents(cached)
    switch: Any = next(each for each in reversed(held) if type(each) is functools.partial)
    wrapped, results = switch.func, (result for *_, result in calls)
    switch.__setstate__((lambda *_, **__: next(results), (), {}, None))
    try:
        for arguments, keywords, _ in calls:
            cached(*arguments, **keywords)
        for _ in itertools.repeat(None, min(hits, _MOST_COUNTED)):
            cached(*arguments, **keywords)
        # A call that raises counts as a miss, and leaves no entry.
        for _ in itertools.repeat(None, min(misses - len(calls), _MOST_COUNTED // 10)):
            with contextlib.suppress(StopIteration):
                cached(object())
    finally:
        switch.__setstate__((wrapped, (), {}, None))
