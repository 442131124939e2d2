"""The server ended, and the kernel with it. It is in no table, as no exit was seen."""

from ..enums import Cause, Certainty
from ..evidence import Evidence
from ..incident import MemoryUse
from .diagnosis import Diagnosis
from .wording import USE_LESS_MEMORY, held, status_facts


def classify_lost_server(
    memory: MemoryUse | None, *, near_limit: bool, after_oom_kill: bool = False
) -> Diagnosis:
    """All that is left of a dead server is its last record of each kernel."""
    evidence = Evidence(memory=memory)
    facts: tuple[str, ...] = (
        "The server's records were left behind, with no sign of a clean stop.",
    )
    facts += tuple(status_facts(evidence))
    if after_oom_kill:
        facts += ("The OOM-kill counter of its cgroup, or of the one above, has risen since.",)
    if near_limit or after_oom_kill:
        summary = "The whole server was lost, probably out of memory." + held(evidence)
        return Diagnosis(Cause.SERVER_LOST, Certainty.LIKELY, summary, USE_LESS_MEMORY, facts)
    return Diagnosis(
        Cause.SERVER_LOST,
        Certainty.CONFIRMED,
        "The whole server ended without warning, and the kernel with it.",
        "It may have been killed or evicted, or its machine may have stopped. If it happens "
        "again, ask whoever runs this server.",
        facts,
    )
