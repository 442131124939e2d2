"""The kernel ended along with its server. It is in no table, as that shows later."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..incident import Incident, MemoryUse
from .diagnosis import Diagnosis
from .wording import USE_LESS_MEMORY, status_facts

#: What a terminal, systemd or a batch system sends to all of a server's processes, in any order.
STOP_SIGNALS = ("SIGTERM", "SIGHUP")


def is_no_part_of_a_stop(incident: Incident) -> bool:
    """An exit code proves nothing here: a kernel may answer the stop's signal with any."""
    is_signal = incident.signal not in (None, "SIGINT", *STOP_SIGNALS)
    return is_signal or incident.cause is Cause.CRASHED


def classify_stop_after_oom_kill(memory: MemoryUse | None) -> Diagnosis:
    """For a kernel that was not itself the one to be killed."""
    return Diagnosis(
        Cause.OUT_OF_MEMORY,
        Certainty.LIKELY,
        "Memory ran out and the system killed another process. The server was then told to stop, "
        "and the kernel with it.",
        f"{USE_LESS_MEMORY} If systemd runs this server, OOMPolicy=continue would keep it running.",
        (
            "The OOM-kill counter of its cgroup rose just before the stop.",
            *status_facts(Evidence(memory=memory)),
        ),
    )


def revise_for_stopped_server(incident: Incident) -> dict[str, str]:
    """The changes to an incident that came just before the server was told to stop."""
    if incident.cause is not Cause.KILLED or incident.signal not in STOP_SIGNALS:
        return {}
    return {
        "summary": f"The server was told to stop, and the kernel with it ({incident.signal}).",
        "advice": "Your code is not at fault. Start the server again, and restore the snapshot "
        "if one is on offer.",
    }
