"""Prometheus metrics, on the server's own /metrics. No label carries a user's text."""

from prometheus_client import Counter, Gauge, Histogram

from ..core.enums import Cause, RecoveryState

DEATHS = Counter("kernel_recovery_deaths", "Kernel deaths that nobody asked for", ["cause"])
RECOVERIES = Counter("kernel_recovery_recoveries", "How recoveries ended", ["outcome"])
RECOVERY_SECONDS = Histogram(
    "kernel_recovery_recovery_seconds",
    "From a death until its replacement takes cells",
    buckets=(0.5, 1, 2, 5, 10, 30, 60, 300),
)
CELLS_STOPPED = Counter("kernel_recovery_cells_stopped", "Cells stopped by the memory guard")
SNAPSHOT_BYTES = Gauge("kernel_recovery_snapshot_bytes", "Size of live kernels' newest snapshots")

for cause in Cause:
    DEATHS.labels(cause.value)
for outcome in (RecoveryState.RECOVERED, RecoveryState.STOPPED):
    RECOVERIES.labels(outcome.value)
