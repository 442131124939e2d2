"""IPython's memory of the session: `In`, `Out`, `_`, and the number of each function's cell."""

from __future__ import annotations

import itertools
import re
from typing import Any, Iterator

from ..libraries.ipython import autoreload
from ..manifest import OPTED_OUT
from ..objects.stand_ins import StandIn
from .pieces import Piece

#: The newest cells whose code is kept, and the most characters of one.
MOST_CELLS, _LONGEST = 2_000, 2**17
_NUMBERS = (bool, int, float, complex)
_SIMPLE = (*_NUMBERS, str, bytes)
INPUTS = "In"
_SHORT = 1_000
_UNDERSCORES = ("_", "__", "___")


def pieces(
    shell: Any, as_of: int, secret: set[str], texts: re.Pattern[bytes] | None
) -> Iterator[Piece]:
    """The newest results first. A cell that names a secret may spell it, and any may show it."""
    history = shell.history_manager
    counts = range(1, len(history.input_hist_raw))[-MOST_CELLS:]
    cells = zip(
        counts, history.input_hist_raw[counts.start :], history.input_hist_parsed[counts.start :]
    )
    inputs = {n: (raw, code) for n, raw, code in cells if raw and len(raw) <= _LONGEST}
    private = {n for n, (raw, _) in inputs.items() if any(name in raw for name in secret)}
    private.update(
        n for n, (raw, _) in inputs.items() if texts and texts.search(raw.encode(errors="replace"))
    )
    inputs = {n: texts for n, texts in inputs.items() if n not in private}
    files = dict(itertools.islice(reversed(_cell_files(shell).items()), MOST_CELLS))
    results = dict(history.output_hist)
    if texts:
        variables = {
            id(v)
            for name, v in shell.user_ns.items()
            if str(name)[:1] != "_" and name not in secret
        }
        private.update(
            n for n, v in results.items() if type(v) not in _NUMBERS and id(v) not in variables
        )
    simple = {n: v for n, v in results.items() if n not in private and _is_simple(v)}
    yield Piece(INPUTS, ["history"], (inputs, files, simple), is_quiet=True)
    for count in reversed(results):
        if count not in simple:
            where, reason = (
                ["result", count],
                f"it may show what is {OPTED_OUT}" if count in private else None,
            )
            is_old = count < as_of or bool(reason)
            yield Piece(f"Out[{count}]", where, results[count], count, reason, is_quiet=is_old)


def put_back(shell: Any, state: tuple[dict[int, Any], dict[str, int], dict[int, Any]]) -> None:
    (inputs, files, simple), history = state, shell.history_manager
    for count, (raw, code) in inputs.items():
        if count < len(history.input_hist_raw):
            history.input_hist_raw[count], history.input_hist_parsed[count] = raw, code
            shell.push({f"_i{count}": raw}, interactive=False)
    last = [inputs[count][0] for count in sorted(inputs, reverse=True)[:3]]
    # Each moves along by one as the next cell begins.
    for name, raw in zip(("_i00", "_i", "_ii"), last):
        setattr(history, name, raw)
    _cell_files(shell).update(files)
    history.output_hist.update(simple)


def put_result(shell: Any, count: int, value: Any) -> None:
    shell.history_manager.output_hist[count] = value


def put_stand_in(shell: Any, count: int, reason: str) -> None:
    put_result(shell, count, StandIn(f"result of cell [{count}]", reason))


def name_results(shell: Any) -> None:
    """Once all are back: `_3`, `_`, `__` and `___`."""
    results, hook = shell.history_manager.output_hist, shell.displayhook
    for count in sorted(results):
        results[count] = results.pop(count)
    names = {f"_{count}": value for count, value in results.items()}
    for name, value in zip(_UNDERSCORES, reversed(results.values())):
        setattr(hook, name, value)
        names[name] = value
    user_ns, hidden = shell.user_ns, shell.user_ns_hidden
    is_free = (name for name in names if user_ns.get(name) is hidden.get(name))
    shell.push({name: names[name] for name in is_free}, interactive=False)


def reloads_by_itself(shell: Any) -> bool:
    """With autoreload on, the next cell would have seen an edited module anyway."""
    reloader = autoreload(shell)
    return bool(reloader and reloader.enabled and reloader.check_all)


def _cell_files(shell: Any) -> dict[str, int]:
    """What makes a traceback say `Cell In[3]`. IPython 7 has no such thing."""
    files: dict[str, int] = getattr(shell.compile, "_filename_map", {})
    return files


def _is_simple(value: Any) -> bool:
    kind = type(value)
    return kind in _SIMPLE and (kind not in (str, bytes) or len(value) <= _SHORT)
