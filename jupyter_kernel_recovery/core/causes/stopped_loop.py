"""The kernel's event loop ended, though nobody had asked the kernel to quit."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if not evidence.loop_stopped or evidence.status.exit_code is None:
        return None
    return Diagnosis(
        Cause.QUIT,
        Certainty.CONFIRMED,
        "The kernel's event loop was stopped, and the kernel cannot run without it.",
        "Cells share that loop with the kernel. Look for loop.stop(), or for sys.exit() in a task "
        "or a callback. Cancel your own tasks instead, and use `await` to run them.",
    )
