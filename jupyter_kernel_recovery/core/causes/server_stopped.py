"""The kernel was told to stop along with its server. It is in no table, as that shows later."""

from ..enums import Cause
from ..incident import Incident

#: What a terminal, systemd or a batch system sends to all of a server's processes, in any order.
STOP_SIGNALS = ("SIGTERM", "SIGHUP")


def revise_for_stopped_server(incident: Incident) -> dict[str, str]:
    """The changes to an incident that came just before the server was told to stop."""
    if incident.cause is not Cause.KILLED or incident.signal not in STOP_SIGNALS:
        return {}
    return {
        "summary": f"The server was told to stop, and the kernel with it ({incident.signal}).",
        "advice": "Your code is not at fault. Start the server again, and restore the snapshot "
        "if one is on offer.",
    }
