"""What a rule concludes."""

from dataclasses import dataclass

from ..enums import Cause, Certainty


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    certainty: Certainty
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()


UNKNOWN = Diagnosis(
    Cause.UNKNOWN,
    Certainty.UNKNOWN,
    "The kernel ended, and its host gave no reason.",
    "Look at the kernel's last output in the details, and at the logs of its host.",
)
