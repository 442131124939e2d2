"""Native code faulted, or a runtime gave up."""

import sys

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..traceback import running_library
from .diagnosis import Diagnosis
from .remedies import remedy
from .wording import CRASHES, place, quoting, who, written


def diagnose(evidence: Evidence) -> Diagnosis | None:
    status = evidence.status
    by_signal = status.signal in CRASHES
    # A signal from outside, or a clean exit, is not explained by what stderr happens to hold.
    if not by_signal and ((status.signal and not status.inferred) or status.exit_code == 0):
        return None
    signal = evidence.signal if by_signal else evidence.fault_signal
    if not signal and not evidence.said.are_fatal:
        return None
    # A fault strikes without a word, so what was printed last is only there by chance.
    has_spoken = evidence.said.are_fatal or signal in ("SIGABRT", "SIGTRAP")
    summary = f"{who(evidence)} crashed{place(evidence)}"
    summary += f": {CRASHES[signal]} ({signal})." if signal else " with a fatal error."
    sure = evidence.fault_signal or (by_signal and not status.inferred)
    library = running_library(evidence.frames)
    running = f"{library} was running at the time. " if library else ""
    advice = remedy(evidence) if has_spoken else None
    if has_spoken and evidence.said.lines and signal in (None, "SIGABRT", "SIGTRAP"):
        advice = advice or (
            "Compiled code ended the kernel on purpose, so start from its last words. If they "
            "point to nothing that you passed to it, update that library."
        )
    return Diagnosis(
        Cause.CRASHED,
        Certainty.CONFIRMED if sure else Certainty.LIKELY,
        summary + (quoting(evidence) if has_spoken else ""),
        running + (advice or _advice_by_signal(evidence, signal, library)),
        written(evidence),
    )


def _advice_by_signal(evidence: Evidence, signal: str | None, library: str | None) -> str:
    if signal == "SIGILL":
        return (
            "A binary may have been built for another CPU. Reinstall the library from a build "
            "that is made for this machine."
        )
    if signal == "SIGBUS" and evidence.shm_full:
        return (
            "Shared memory (/dev/shm) has little room. Use fewer worker processes, or ask for a "
            "larger /dev/shm. If the code maps a file, check too that it was not cut short."
        )
    if signal == "SIGBUS":
        return (
            "A memory-mapped file may have been cut short or its disk may be full. Check the "
            "files that the code maps."
        )
    if signal == "SIGSEGV" and evidence.recursion_limit_set:
        return (
            "A cell has set the recursion limit, so runaway recursion may have used up the stack. "
            "Look for data that is deeply nested. Otherwise the fault is in compiled code."
        )
    if library in sys.stdlib_module_names:
        return "It trusts its arguments, so check what was passed to it."
    return (
        "The fault is in compiled code. Check what was passed to it, try updating or "
        f"reinstalling {library or 'the library in use'}, and report the crash to its authors "
        "if it happens again."
    )
