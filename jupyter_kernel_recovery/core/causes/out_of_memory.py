"""The system killed the kernel for want of memory."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from .diagnosis import Diagnosis
from .wording import USE_LESS_MEMORY, held, who


def diagnose(evidence: Evidence) -> Diagnosis | None:
    signal = evidence.status.signal
    if signal == "SIGKILL" and evidence.oom_kills:
        return Diagnosis(
            Cause.OUT_OF_MEMORY,
            Certainty.CONFIRMED,
            f"{who(evidence)} ran out of memory and the system killed it." + held(evidence),
            USE_LESS_MEMORY,
            ("The OOM-kill counter of its cgroup rose as it died.",),
        )
    if signal == "SIGKILL" and evidence.oom_kills is None and evidence.host_oom_kills:
        sign = "The machine's OOM-kill counter rose as it died; that counts every process."
    elif signal in ("SIGKILL", "SIGTERM") and evidence.host_starved:
        sign = "The machine had almost no memory free. earlyoom and systemd-oomd kill then."
    elif signal == "SIGKILL" and evidence.oom_kills is None and evidence.near_limit:
        sign = "It was close to its memory limit, and no OOM-kill counter could be read."
    else:
        return None
    summary = f"{who(evidence)} was killed ({signal}), probably because memory ran out."
    return Diagnosis(
        Cause.OUT_OF_MEMORY, Certainty.LIKELY, summary + held(evidence), USE_LESS_MEMORY, (sign,)
    )
