"""Native code faulted, or a runtime gave up."""

import re
import sys

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..text import one_line
from ..traceback import running_library
from .diagnosis import Diagnosis
from .wording import CRASHES, USE_LESS_MEMORY

_ALLOCATION_FAILED = (
    r"std::bad_alloc|memory allocation of \d+ bytes failed|[Cc]annot allocate memory"
    r"|Memory allocation (still )?failed|heap out of memory|JavaScript out of memory"
)
#: Last words that runtimes print as they end a process, and the advice for each.
_FATAL_WORDS = (
    (_ALLOCATION_FAILED, f"It asked for more memory than it could get. {USE_LESS_MEMORY}"),
    (
        r"OMP: Error #15",
        "Two OpenMP runtimes were loaded at once, usually by libraries from different sources. "
        "Reinstall those libraries from one source (all pip or all conda) in a fresh environment.",
    ),
    (r"Fatal Python error|terminate called|' (\(\d+\) )?panicked at|fatal runtime error", ""),
    (r"\*\*\* caught (segfault|bus error|illegal)|stack smashing detected|OMP: Error", ""),
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    status = evidence.status
    by_signal = status.signal in CRASHES
    # A signal from outside, or a clean exit, is not explained by what stderr happens to hold.
    if not by_signal and ((status.signal and not status.inferred) or status.exit_code == 0):
        return None
    signal = evidence.signal if by_signal else evidence.fault_signal
    said, advice = _fatal_words(evidence.last_stderr)
    if not signal and not said:
        return None
    summary = "The kernel crashed"
    if frame := next((f for f in reversed(evidence.frames) if f.in_cell), None):
        inside = "" if frame.function == "<module>" else f", in {one_line(frame.function)}()"
        summary += f" at line {frame.line} of a cell{inside}"
    summary += f": {CRASHES[signal]} ({signal})." if signal else " with a fatal error."
    sure = evidence.fault_signal or (by_signal and not status.inferred)
    return Diagnosis(
        Cause.CRASHED,
        Certainty.CONFIRMED if sure else Certainty.LIKELY,
        summary + (f" Its last words: {said}" if said else ""),
        _crash_advice(evidence, signal, advice),
        (f"It wrote to stderr: {said}",) if said else (),
    )


def _fatal_words(stderr: str) -> tuple[str, str]:
    lines = stderr.splitlines()[-200:]
    for pattern, advice in _FATAL_WORDS:
        for line in lines:
            if re.search(pattern, line):
                return one_line(line), advice
    return "", ""


def _crash_advice(evidence: Evidence, signal: str | None, from_words: str) -> str:
    library = running_library(evidence.frames)
    running = f"{library} was running at the time. " if library else ""
    if from_words:
        return running + from_words
    if signal == "SIGILL":
        return running + (
            "A binary may have been built for another CPU. Reinstall the library from a build "
            "that is made for this machine."
        )
    if signal == "SIGBUS" and evidence.shm_full:
        return running + (
            "Shared memory (/dev/shm) is nearly full. Use fewer worker processes, or ask for a "
            "larger /dev/shm."
        )
    if signal == "SIGBUS":
        return running + (
            "A memory-mapped file may have been cut short or its disk may be full. Check the "
            "files that the code maps."
        )
    if library in sys.stdlib_module_names:
        return running + "It trusts its arguments, so check what was passed to it."
    return running + (
        "The fault is in compiled code. Check what was passed to it, try updating or "
        f"reinstalling {library or 'the library in use'}, and report the crash to its authors "
        "if it happens again."
    )
