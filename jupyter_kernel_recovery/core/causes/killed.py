"""A signal ended the kernel, and nothing says who sent it."""

from ..enums import Cause
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import signal_certainty, who


def diagnose(evidence: Evidence) -> Diagnosis | None:
    signal = evidence.status.signal
    if not signal:
        return None
    probably = "probably " if evidence.status.inferred else ""
    no_oom = signal == "SIGKILL" and evidence.oom_kills == 0
    whence = "" if evidence.cell_sends_signals or evidence.worker else " from outside"
    advice = (
        "A person, a script or the system sent that signal; the sender is not recorded. If it "
        "was not you and it happens again, ask whoever runs this server."
    )
    if evidence.worker:
        advice = "The sender is not recorded: it may be a person, the system or the worker itself."
    elif evidence.cell_sends_signals:
        advice = (
            "The sender is not recorded, but the cell has code that kills, so check that first."
        )
    return Diagnosis(
        Cause.KILLED,
        signal_certainty(evidence),
        f"{who(evidence)} was {probably}killed{whence} ({signal}).",
        advice,
        ("The OOM-kill counter of its cgroup did not rise.",) * no_oom,
    )
