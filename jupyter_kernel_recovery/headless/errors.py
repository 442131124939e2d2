"""What RecoveringKernel raises. An exception in the cell's own code is not one of these."""

from typing import Any

from ..core.health import Trouble
from ..core.incident import Incident
from .result import Result

_STDERR_SHOWN = 2000


class KernelDied(RuntimeError):
    """`incident` explains the death. `result` has the output that the cell gave before it."""

    def __init__(self, incident: Incident, result: Result | None = None) -> None:
        self.incident, self.result = incident, result or Result()
        facts = f"(cause: {incident.cause.value}, {incident.certainty.value}; pid {incident.pid})"
        stderr = incident.stderr_tail[-_STDERR_SHOWN:].strip()
        lines = (
            f"{incident.summary} {facts}",
            incident.advice,
            incident.traceback,
            stderr and f"The end of its stderr:\n{stderr}",
        )
        super().__init__("\n".join(filter(None, lines)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.incident, self.result)


class CellNotRun(RuntimeError):
    """The cell never started, so it is safe to send it again."""


class KernelBusy(RuntimeError):
    """The cell ignored an interrupt, and still runs. Call `interrupt()` or `restart()`."""

    def __init__(self, *arguments: object, trouble: Trouble | None = None) -> None:
        super().__init__(*arguments)
        #: Where it is stuck, and the way out.
        self.trouble = trouble


class SnapshotError(RuntimeError):
    """`save` or `restart` could not do it. The message says why, and the kernel is as it was."""


class CellTimeout(TimeoutError):
    """The cell was interrupted, or was still waiting its turn. The kernel is fine."""

    result = Result()

    def __init__(self, *arguments: object, trouble: Trouble | None = None) -> None:
        super().__init__(*arguments)
        #: Why it was stuck, if it was.
        self.trouble = trouble
