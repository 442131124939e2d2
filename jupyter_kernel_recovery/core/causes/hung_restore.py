"""We killed the kernel, because a restore hung."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.restore_hung:
        return Diagnosis(
            Cause.KILLED,
            Certainty.CONFIRMED,
            "The kernel hung while it restored a variable, so it was killed and replaced.",
            "The restore goes on without that variable.",
            ("jupyter-kernel-recovery sent the signal.",),
        )
    return None
