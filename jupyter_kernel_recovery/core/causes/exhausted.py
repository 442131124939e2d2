"""The kernel's last words say that it ran out of something, and a limit on that is in force."""

import re

from ..enums import Cause, Certainty
from ..evidence import Evidence, Limits
from ..sizes import format_size
from .diagnosis import Diagnosis
from .remedies import ALLOCATION_FAILED
from .wording import CRASHES, quoting, who

_NO_THREAD = re.compile(
    r"(?i)pthread_create|thread creation failed|can't start new thread|fork: retry"
    r"|(cannot|could not|failed to|unable to) (create|spawn|start) (\w+ ){0,3}thread"
    r"|what\(\): +Resource temporarily unavailable|Resource temporarily unavailable \(.*thread"
)
_NO_MAPPING = re.compile(f"{ALLOCATION_FAILED}|failed to map segment")
_NO_FILE = re.compile(r"Too many open files(?! in system)")
#: Linux always sets some limit on these. One above this is hardly what was met.
_MANY_PROCESSES = 10_000
_FEWER_THREADS = (
    "Set `OPENBLAS_NUM_THREADS=1` and `OMP_NUM_THREADS=1` before the first import, since libraries "
    "start a thread for each core"
)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    status = evidence.status
    ended_itself = status.signal in (*CRASHES, "SIGINT") or status.exit_code
    if not (ended_itself and (met := limit_met(evidence))):
        return None
    summary = f"{who(evidence)} {met[0]}{quoting(evidence)}"
    return Diagnosis(Cause.RESOURCE_LIMIT, Certainty.LIKELY, summary, met[1])


def limits_on_space(limits: Limits) -> str:
    sizes = ((limits.address_space, "address space (ulimit -v)"), (limits.data, "data (ulimit -d)"))
    return " and ".join(f"{format_size(size)} of {what}" for size, what in sizes if size)


def limit_met(evidence: Evidence) -> tuple[str, str] | None:
    """What it did, and the advice."""
    words, limits = evidence.said.context, evidence.limits
    space = limits_on_space(limits)
    if _NO_THREAD.search(words):
        is_moot = (space or limits.tasks) and (limits.processes or 0) > _MANY_PROCESSES
        counts = ((limits.tasks, "pids.max"), (None if is_moot else limits.processes, "ulimit -u"))
        named = [f"{count} threads and processes ({name})" for count, name in counts if count]
        if in_force := " and ".join(filter(None, [space, *named])):
            return (
                f"could not start a thread, under a limit of {in_force}.",
                f"{_FEWER_THREADS}. Or shut down other kernels, or ask for a higher limit.",
            )
    if space and _NO_MAPPING.search(words):
        return (
            f"could not get memory, under a limit of {space}.",
            f"That limit counts memory that is only reserved, too. {_FEWER_THREADS} and reserve "
            "some for each. Or load less data, or ask for a higher limit.",
        )
    if limits.open_files and _NO_FILE.search(words):
        return (
            f"reached its limit of {limits.open_files} open files (ulimit -n).",
            "Close files, sockets and pools once you are done with them, or raise that limit.",
        )
    return None
