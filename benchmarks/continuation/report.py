"""The trials as figures, and a line for each kill that deserves a look."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..figures import Figure
from .baseline import Difference
from .trials import Kill, Trial, Verdict

_HEADINGS = {
    Verdict.SILENT: "Differs, with no warning",
    Verdict.UNLINKED: "Differs, with a warning only of something else (counted as silent)",
    Verdict.WARNED: "Differs, as the notice warned",
    Verdict.IDENTICAL: "Identical, with a needless warning",
}


def figures(trials: Sequence[Trial]) -> Iterator[Figure]:
    kills = [kill for trial in trials for kill in trial.kills]
    count = Counter(kill.verdict for kill in kills)
    identical = count[Verdict.IDENTICAL]
    needless = sum(kill.verdict is Verdict.IDENTICAL and bool(kill.caveats) for kill in kills)
    silent = count[Verdict.SILENT] + count[Verdict.UNLINKED]
    notebooks = sum(bool(trial.kills) for trial in trials)
    yield Figure(
        f"silent differences, in {len(kills)} kills of {notebooks} notebooks",
        silent,
        "kills",
        target=0,
    )
    # With no kill to judge, nothing has been shown to be identical.
    yield Figure("not identical", 100 - 100 * identical / max(len(kills), 1), "%", target=5)
    yield Figure(
        f"with a warning, of {identical} identical",
        100 * needless / max(identical, 1),
        "%",
        target=10,
    )


def findings(trials: Sequence[Trial]) -> Iterator[str]:
    yield from (f"Left out {each.notebook}: {each.unusable}" for each in trials if each.unusable)
    for verdict, heading in _HEADINGS.items():
        found = [
            f"  {trial.notebook}, killed after [{kill.after}]: {_describe(kill)}"
            for trial in trials
            for kill in trial.kills
            if kill.verdict is verdict and (kill.differences or kill.caveats)
        ]
        if found:
            yield from (f"{heading}:", *found)
    for trial in trials:
        for kill in (kill for kill in trial.kills if kill.unrepeated):
            contrast = _contrast(kill.unrepeated[0])
            yield f"Put down to chance: {trial.notebook}, killed after [{kill.after}]: {contrast}"


def _describe(kill: Kill) -> str:
    words = [_contrast(kill.differences[0])] if kill.differences else []
    caveats = kill.covering or kill.caveats
    words += [f"{caveat!s:.100}" for caveat in caveats[:3]]
    return "; ".join(words + ([f"{len(caveats) - 3} more"] if len(caveats) > 3 else []))


def _contrast(difference: Difference) -> str:
    pair = difference.expected, difference.got
    letters = enumerate(zip(*(line or "" for line in pair), strict=False))
    start = max(0, next((n for n, (one, other) in letters if one != other), 0) - 40)
    expected, got = ("nothing" if line is None else repr(line[start:][:80]) for line in pair)
    return f"[{difference.cell}] {difference.part}: expected {expected}, got {got}"
