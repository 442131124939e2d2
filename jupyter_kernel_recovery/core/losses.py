"""What restores have left out, followed until the user has made it again."""

from dataclasses import dataclass

from ..agents.python.inkernel.protocol import LIVE_WIDGET
from .health import Unprotected
from .incident import Lost, Variables
from .plan import words
from .plan.account import Run
from .runs import Recall, Runs


@dataclass(frozen=True)
class Loss:
    lost: Lost
    #: The id of the run that bound it, where that is known.
    run_id: str | None


class Losses:
    def __init__(self) -> None:
        self.missing: dict[str, Loss] = {}
        #: Those of `missing` that are bound again, though not yet as their later cells left them.
        self.bound: set[str] = set()
        #: By run id: what else is lost that the run made, in words.
        self.owed: dict[str, str] = {}
        #: Each with the id of the run that would put it back.
        self.settings: list[tuple[Unprotected, str | None]] = []
        #: Variables that are back with a difference.
        self.changed: list[str] = []
        #: Those of them that lack only widgets.
        self.without_widgets = frozenset[str]()
        self.restored = self.fixed = self.too_large = frozenset[str]()
        #: Snapshots do not name what an earlier death lost. So these wait for the next restore,
        #: each with the count of the cell that made it again, if one has.
        self._earlier: dict[str, tuple[Loss, int | None]] = {}

    def __bool__(self) -> bool:
        return bool(self.missing or self.owed or self.changed)

    def suspend(self) -> None:
        """The kernel has ended. Until it is restored, all its work is rolled back."""
        self._earlier.update((name, (loss, None)) for name, loss in self.missing.items())
        self.missing, self.bound, self.owed, self.settings, self.changed = {}, set(), {}, [], []
        self.restored = self.fixed = self.too_large = frozenset()

    def take(self, variables: Variables, recall: Recall, runs: Runs, *, automatic: bool) -> None:
        back = {*variables.restored, *variables.imports, *recall.kept}
        earlier, self._earlier = self._earlier, {}
        in_kernel = {run.id for run in runs.in_kernel}
        for name, (loss, made_at) in earlier.items():
            is_of_this_session = automatic or loss.run_id in in_kernel
            if is_of_this_session and (made_at is None or made_at > (variables.as_of or 0)):
                self.missing[name] = loss
        for lost in variables.lost:
            run = runs.maker(lost.cell, lost.cell_id)
            self.missing[lost.name] = Loss(lost, run.id if run else None)
        self.missing = {name: loss for name, loss in self.missing.items() if name not in back}
        self.settings = []
        for setting in variables.settings.lost:
            run = runs.maker(setting.cell, None) if setting.name in recall.redoable else None
            entry = Unprotected(setting.name, setting.reason, setting.cell)
            self.settings.append((entry, run.id if run else None))
            self.owed.update({run.id: words.setting(setting.name)} if run else {})
        self.changed = list(dict.fromkeys(change.name for change in variables.changed))
        others = (change.name for change in variables.changed if LIVE_WIDGET not in change.reason)
        self.without_widgets = frozenset(self.changed).difference(others)
        self.restored |= back
        self.fixed, self.too_large = frozenset(recall.fixed), frozenset(recall.too_large)

    def repair(self, run: Run, bound: set[str], runs: Runs) -> bool:
        """The user has run a cell, which has bound these names. True if anything is mended."""

        def is_its_own(run_id: str | None) -> bool:
            other = runs.find(run_id)
            return other is not None and other.cell == run.cell

        def remakes(loss: Loss) -> bool:
            maker = runs.find(loss.run_id)
            return maker is not None and maker.code in (run.code, None) and is_its_own(maker.id)

        made = [name for name, loss in self.missing.items() if name in bound or remakes(loss)]
        settled = list(filter(is_its_own, self.owed))
        is_mended = bool(made or settled or not bound.isdisjoint(self.changed))
        for name in made:
            self.make_whole(name, run.count)
        for run_id in settled:
            self.settle(run_id)
        self.changed = [name for name in self.changed if name not in bound]
        self.fixed -= bound
        return is_mended

    def make_whole(self, name: str, count: int) -> None:
        self._earlier[name] = (self.missing.pop(name), count)
        self.bound.discard(name)

    def settle(self, run_id: str) -> bool:
        self.settings = [pair for pair in self.settings if pair[1] != run_id]
        return self.owed.pop(run_id, None) is not None
