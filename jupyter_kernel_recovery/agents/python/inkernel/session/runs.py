"""Which cell each execution count was, and how it ended. The code itself is in `In`."""

from __future__ import annotations

from typing import Any

from .history import MOST_CELLS

_LONGEST_ID = 200


class Runs:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        #: As the manifest has them: count, cell id, outcome.
        self.record: list[list[Any]] = []

    def note(self, count: int, cell_id: str | None, *, succeeded: bool) -> None:
        error = getattr(self._shell.last_execution_result, "error_in_exec", None)
        was_stopped = isinstance(error, (KeyboardInterrupt, MemoryError))
        outcome = "ok" if succeeded else "stopped" if was_stopped else "failed"
        self.record.append([count, cell_id and cell_id[:_LONGEST_ID], outcome])
        del self.record[:-MOST_CELLS]


def of_snapshot(body: dict[str, Any]) -> list[list[Any]]:
    """An older snapshot knows only the cells that bound its variables."""
    if "runs" in body.get("session", {}):
        return list(body["session"]["runs"])
    entries = (*body["variables"], *body["lost"])
    cells = {entry["cell"]: entry["cell_id"] for entry in entries if entry["cell"]}
    return [[count, cells[count], "ok"] for count in sorted(cells)]
