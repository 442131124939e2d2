"""What users are told of kernels behind a gateway."""

from ...core.causes.diagnosis import Diagnosis
from ...core.enums import Cause, Certainty

_ADVICE = "The gateway's log may say why. Ask whoever runs it."
_UNSUPERVISED = "its gateway does not supervise kernels with jupyter-kernel-recovery"

NO_SNAPSHOTS = f"This kernel has no snapshots, because {_UNSUPERVISED}."
NO_STACK = f"This kernel cannot be looked into, because {_UNSUPERVISED}."
GONE = "The gateway no longer has this kernel."
SHUT_DOWN_THERE = "The kernel was shut down on its gateway."


def _unknown(summary: str, evidence: str) -> Diagnosis:
    return Diagnosis(Cause.UNKNOWN, Certainty.UNKNOWN, summary, _ADVICE, (evidence,))


DIED = _unknown(
    "The kernel died, and its gateway gave no reason.",
    "The gateway said that it was restarting the kernel.",
)
REPLACED = _unknown(
    "The kernel died, or was restarted on its gateway, while this server was not connected to it.",
    "Another process now answers under the kernel's id.",
)
VANISHED = _unknown(
    "The kernel ended, and its gateway gave no reason.", "The gateway no longer has the kernel."
)
