"""Orders to an agent, and its reports. They are defined where a Python kernel can import them."""

from .python.inkernel.protocol import (
    AboutToSave,
    AskLargest,
    CellStopped,
    Cgroup,
    Failure,
    Hello,
    Largest,
    Loaded,
    Loading,
    NoCgroup,
    Order,
    ProofVoid,
    Queued,
    Report,
    Restore,
    Restored,
    Saved,
    SaveNow,
    SaveTo,
    SkipRestore,
    StopCell,
    StopSaving,
    WatchSteps,
    Writing,
)

__all__ = [
    "AboutToSave", "AskLargest", "CellStopped", "Cgroup", "Failure", "Hello", "Largest", "Loaded",
    "Loading", "NoCgroup", "Order", "ProofVoid", "Queued", "Report", "Restore",
    "Restored", "SaveNow", "SaveTo", "Saved", "SkipRestore", "StopCell", "StopSaving",
    "WatchSteps", "Writing",
]  # fmt: skip
