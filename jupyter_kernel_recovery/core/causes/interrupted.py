"""The user pressed Stop, and the kernel did not survive it."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import quoting, signal_certainty, who

#: Seconds after an interrupt within which a kernel that just leaves is taken to leave for that.
_AT_ONCE = 1.0
_SHELLS_CODE = 130


def diagnose(evidence: Evidence) -> Diagnosis | None:
    status, ago = evidence.status, evidence.interrupted_ago
    if ago is None:
        return None
    whom = who(evidence).lower()
    if status.signal == "SIGINT":
        return Diagnosis(
            Cause.KILLED,
            signal_certainty(evidence),
            f"Your interrupt ended {whom} (SIGINT), where it should only have stopped the cell.",
            "Nothing handled the signal. Look for code or a library that resets it, as "
            "signal.signal(SIGINT, SIG_DFL) does.",
            ("The server sent the signal, as a client had asked.",),
        )
    code = status.exit_code
    if not status.signal and code is not None and (ago < _AT_ONCE or code == _SHELLS_CODE):
        return Diagnosis(
            Cause.KILLED,
            Certainty.LIKELY,
            f"Your interrupt probably ended {whom}: it left with exit code {code} just after."
            + quoting(evidence),
            "The kernel, or a library that was running, answers an interrupt by quitting.",
        )
    return None
