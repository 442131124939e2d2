"""The health of a kernel of which nothing is known but that it has been started."""

from ...core.enums import Phase, Verdict
from ...core.health import Health


def bare_health(kernel_id: str) -> Health:
    return Health(
        kernel_id=kernel_id,
        verdict=Verdict.LIVE,
        detail=None,
        phase=Phase.STARTING,
        generation=1,
        pid=None,
        memory=None,
        snapshot=None,
        snapshot_detail=None,
        offer=None,
        restore=None,
        incident_id=None,
        notice=None,
    )
