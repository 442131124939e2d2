"""The kernel's own code sent the signal, or arranged for it."""

import re

from ..enums import Cause
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import CRASHES, place, signal_certainty, who

_SENDS_SIGNALS = re.compile(r"kill(pg|all)?\b|raise_signal|\bSIG(KILL|TERM|HUP)\b")
_ARRANGED = {
    "SIGALRM": (
        "a timer that it had set ran out, and nothing handled that",
        "Look for signal.alarm() or setitimer(). Give the signal a handler, or cancel the timer.",
    ),
    "SIGPIPE": (
        "it wrote to a pipe or socket that the other end had closed",
        "Python ignores that signal unless code or a library resets it. Look for "
        "signal(SIGPIPE, SIG_DFL), and for why the other end closed.",
    ),
}


def diagnose(evidence: Evidence) -> Diagnosis | None:
    signal = evidence.status.signal
    if evidence.own_signal and signal and signal not in CRASHES:
        whose = "the kernel's code" if evidence.worker and not evidence.frames else "its own code"
        return Diagnosis(
            Cause.KILLED,
            signal_certainty(evidence),
            f"{who(evidence)} was killed by {whose}{place(evidence)}, which sent it {signal}.",
            "If that was not meant, remove the call, or find the library that makes it.",
        )
    if signal in _ARRANGED:
        why, advice = _ARRANGED[signal]
        summary = f"{who(evidence)} ended because {why} ({signal})."
        return Diagnosis(Cause.KILLED, signal_certainty(evidence), summary, advice)
    return None


def sends_signals(code: str) -> bool:
    """By its look. A shell's `kill`, or one in native code, leaves no other trace."""
    return bool(_SENDS_SIGNALS.search(code))
