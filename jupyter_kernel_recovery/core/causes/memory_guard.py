"""Our memory guard killed the kernel, or its attempt to stop a cell did."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import CRASHES, USE_LESS_MEMORY, held, signal_certainty


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.killed_by_guard:
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.CONFIRMED,
            "The kernel was running out of memory and kept growing, so the memory guard killed it."
            + held(evidence),
            USE_LESS_MEMORY,
            ("The memory guard of jupyter-kernel-recovery sent the signal.",),
        )
    sent, ended_by = evidence.guard_signal, evidence.status.signal
    # Some kernels answer an interrupt by leaving, and some crash on the way out.
    left = sent == "SIGINT" and (ended_by is None or ended_by in CRASHES)
    if sent and (left or sent == ended_by):
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.LIKELY if left else signal_certainty(evidence),
            "The kernel was running out of memory, so the memory guard tried to stop its cell, and "
            f"that signal ({sent}) ended the kernel." + held(evidence),
            USE_LESS_MEMORY,
            ("The memory guard of jupyter-kernel-recovery sent the signal.",),
        )
    return None
