"""Which notebook cells died, did not run, or have lost their results, across all incidents."""

from collections.abc import Iterable

from .incident import CellMarks, CellRef, Cells, Variables

_MOST_CELLS = 5000


class CellStates:
    """By cell id. A cell leaves every list when it next finishes."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        #: Execution counts of the cells whose results are in the kernel, oldest first.
        self._in_kernel: dict[str, int] = {}
        #: The same at the last death, and whether a restore has decided their fate yet.
        self._at_risk: dict[str, int] = {}
        self._decided = True
        self._marks: dict[str, str] = {}

    def finished(self, cell_id: str | None, count: int) -> None:
        if cell_id is not None:
            self._forget(cell_id)
            self._in_kernel[cell_id] = count
            if len(self._in_kernel) > _MOST_CELLS:
                del self._in_kernel[next(iter(self._in_kernel))]

    def died(self, cells: Cells, *, by_quitting: bool) -> None:
        suspects = [r.cell_id for r in (cells.running, *cells.may_have_run) if r and r.cell_id]
        if by_quitting and not (cells.running or cells.may_have_run):
            # A cell that calls exit() has finished by the time that the kernel ends.
            suspects = [*self._in_kernel][-1:]
        self.not_run(cells.not_run)
        for cell_id in suspects:
            self._forget(cell_id)
            self._marks[cell_id] = "died"
        if self._decided:
            self._at_risk, self._in_kernel, self._decided = self._in_kernel, {}, False

    def not_run(self, cells: Iterable[CellRef]) -> None:
        for cell_id in filter(None, (ref.cell_id for ref in cells)):
            if self._marks.get(cell_id) != "died":
                self._forget(cell_id)
                self._marks[cell_id] = "not_run"

    def restored(self, variables: Variables) -> None:
        """May be called again for the same death, when an offer is restored."""
        self._decided, as_of = True, variables.as_of or 0
        makers = {lost.cell_id for lost in variables.lost if lost.cell_id}
        for cell_id, count in self._at_risk.items():
            if count <= as_of and cell_id not in makers:
                self._in_kernel[cell_id] = count
                self._marks.pop(cell_id, None)
            else:
                makers.add(cell_id)
        for cell_id in makers - self._in_kernel.keys():
            self._marks.setdefault(cell_id, "stale")

    @property
    def marks(self) -> CellMarks:
        def marked(mark: str) -> tuple[str, ...]:
            return tuple(sorted(cell for cell, kind in self._marks.items() if kind == mark))

        return CellMarks(marked("died"), marked("not_run"), marked("stale"))

    def _forget(self, cell_id: str) -> None:
        for states in (self._in_kernel, self._at_risk, self._marks):
            states.pop(cell_id, None)
