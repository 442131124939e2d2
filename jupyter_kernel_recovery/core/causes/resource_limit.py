"""The kernel met its limit on processor time or file size."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import signal_certainty, who


def diagnose(evidence: Evidence) -> Diagnosis | None:
    signal, limit = evidence.status.signal, evidence.cpu_limit
    if signal == "SIGXFSZ":
        return Diagnosis(
            Cause.RESOURCE_LIMIT,
            signal_certainty(evidence),
            f"{who(evidence)} tried to write a file larger than its limit allows (SIGXFSZ).",
            "Write smaller files, or ask for a higher file size limit (ulimit -f).",
        )
    # At the hard limit Linux sends SIGKILL. It counts in ticks, so allow it a little slack.
    used = evidence.cpu_seconds
    at_limit = limit is not None and used is not None and used >= limit - max(0.25, limit * 0.01)
    if signal == "SIGXCPU" or (signal == "SIGKILL" and at_limit and not evidence.oom_kills):
        return Diagnosis(
            Cause.RESOURCE_LIMIT,
            signal_certainty(evidence) if signal == "SIGXCPU" else Certainty.LIKELY,
            f"{who(evidence)} used up the processor time that it is allowed ({signal}).",
            "Split the work into shorter runs, or ask for a higher CPU time limit (ulimit -t).",
            (f"It had used {used:.1f} s of CPU time, with a limit of {limit} s.",)
            if at_limit
            else (),
        )
    return None
