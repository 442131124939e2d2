"""Calls nested until the stack was used up."""

import re
from collections import Counter

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..text import listing, one_line
from .diagnosis import Diagnosis
from .wording import CRASHES, quoting, who

#: Python's fault handler gives the innermost 100 calls.
_FULL_DUMP, _REPEATS = 95, 10
_OVERFLOW = re.compile(r"has overflowed its stack|stack overflow|C stack (usage|overflow)")


def diagnose(evidence: Evidence) -> Diagnosis | None:
    calls = Counter(frame.function for frame in evidence.frames)
    repeated = [f"{one_line(name, 80)}()" for name, count in calls.items() if count >= _REPEATS]
    is_deep = evidence.signal in ("SIGSEGV", "SIGBUS") and len(evidence.frames) >= _FULL_DUMP
    says_so = evidence.signal in CRASHES and _OVERFLOW.search(evidence.said.text)
    if not ((is_deep and repeated) or says_so):
        return None
    where = f" in {listing(repeated, 3)}" if repeated else ""
    return Diagnosis(
        Cause.CRASHED,
        Certainty.CONFIRMED if says_so else Certainty.LIKELY,
        f"{who(evidence)} crashed from runaway recursion{where}, which used up its stack "
        f"({evidence.signal})." + (quoting(evidence) if says_so else ""),
        "Check that the recursion ends, or write it as a loop. Raising the recursion limit, as "
        "sys.setrecursionlimit() does, gives no more stack: it only turns an error into a crash.",
    )
