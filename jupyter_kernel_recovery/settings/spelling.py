"""Settings that are valid, but are probably not what was meant."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping

from ..core.sizes import MiB, format_size, likely_size
from ..core.text import one_line

_SECTION = "KernelRecovery"
#: No kernel can work in less, and no snapshot that is worth having.
SMALLEST = {"memory_limit": 64 * MiB, "recycle_above": 64 * MiB, "snapshot_quota": MiB}
_VARIABLE = re.compile(r"\$(\w+|\{[^}]*\})")


def of_size(name: str, typed: object, size: int | None) -> Iterator[str]:
    if size is not None and size < SMALLEST[name]:
        yield (
            f"{_SECTION}.{name} is {format_size(size)}, which is too small to be of use. "
            f"Did you mean {name}={likely_size(typed)}?"
        )


def of_folder(name: str, typed: object, folder: str) -> Iterator[str]:
    if os.path.expanduser(str(typed)).startswith("~"):
        yield f"{_SECTION}.{name} names an unknown user. So the folder is {one_line(folder)}."
    for variable in _VARIABLE.finditer(str(typed)):
        if variable[0] in folder:
            yield (
                f"{_SECTION}.{name} has {one_line(variable[0], 60)} in it, but no such variable is "
                f"set. So the folder is {one_line(folder)}."
            )


def of_names(config: Mapping[str, object], known: Collection[str]) -> Iterator[str]:
    for section, given in config.items():
        is_ours = section == _SECTION
        if not (is_ours or _nearest(section, [_SECTION], 0.7)):
            continue
        # A section in lower case is taken for a value, and its settings become attributes.
        for name in given if isinstance(given, Mapping) else getattr(given, "__dict__", ()):
            meant, typed = _nearest(str(name), known, 0.6), one_line(f"{section}.{name}", 80)
            if (is_ours and name not in known) or (not is_ours and name in known):
                hint = f"Did you mean {_SECTION}.{meant}?" if meant else _all_of(known)
                yield f"{typed} is not a setting, and has no effect. {hint}"


def _nearest(word: str, known: Collection[str], cutoff: float) -> str | None:
    plain = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:80], plain, 1, cutoff)
    # As in limit_memory.
    parts = set(re.split("[-_]", word.lower()))
    same_words = [name for name in plain if set(name.split("_")) == parts]
    return plain[found[0]] if (found := same_words or close) else None


def _all_of(known: Collection[str]) -> str:
    return f"The settings are: {', '.join(sorted(known))}."
