"""Functions under `functools.lru_cache`, with what they have cached.

The cache has no interface. It is read as the garbage collector sees it, and filled by calls that
never reach the user's function.
"""

from __future__ import annotations

import contextlib
import functools
import gc
from typing import Any, Iterator, List, Tuple

from .. import rebuild

CACHED = type(functools.lru_cache(maxsize=1)(len))
_MOST_ENTRIES, _MOST_COUNTED = 200_000, 2_000_000

#: Its entries, hits and misses.
State = Tuple[List[Tuple[Any, ...]], int, int]


def reduce(value: Any, *, with_results: bool) -> Any:
    parameters = _parameters(value)
    if not (with_results and (state := contents(value))):
        return rebuild.cached, (value.__wrapped__, parameters)
    return empty, (value.__wrapped__, parameters), state, None, None, fill


def contents(value: Any) -> State | None:
    """None if it is empty, or cannot be kept."""
    info = value.cache_info()
    is_kept = 0 < info.currsize <= _MOST_ENTRIES and not _parameters(value).get("typed")
    return (calls, info.hits, info.misses) if is_kept and (calls := _calls(value)) else None


def _parameters(value: Any) -> dict[str, Any]:
    describe = getattr(value, "cache_parameters", dict)
    return {**describe(), "maxsize": value.cache_info().maxsize}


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


def fill(cached: Any, state: State) -> None:
    """Stored."""
    held = gc.get_referents(cached)
    switch: Any = next(each for each in reversed(held) if type(each) is functools.partial)
    wrapped, results = switch.func, (result for *_, result in state[0])
    switch.__setstate__((lambda *_, **__: next(results), (), {}, None))
    try:
        _call_again(cached, state)
    finally:
        switch.__setstate__((wrapped, (), {}, None))


def refill(cached: Any, state: State) -> None:
    """One that a module has made. Its function is given other code meanwhile."""
    function = cached.__wrapped__
    code, defaults = function.__code__, function.__kwdefaults__
    # This fails, before anything has changed, if the function has a closure.
    function.__code__ = _next_result.__code__
    function.__kwdefaults__ = {"_results_": (result for *_, result in state[0])}
    try:
        cached.cache_clear()
        _call_again(cached, state)
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults


def _next_result(*_: Any, _results_: Iterator[Any], **__: Any) -> Any:
    return _results_.__next__()


def _call_again(cached: Any, state: State) -> None:
    calls, hits, misses = state
    for arguments, keywords, _ in calls:
        cached(*arguments, **keywords)
    for _ in range(min(hits, _MOST_COUNTED)):
        cached(*arguments, **keywords)
    # A call that raises counts as a miss, and leaves no entry.
    for _ in range(min(misses - len(calls), _MOST_COUNTED // 10)):
        with contextlib.suppress(StopIteration):
            cached(object())
