"""What became of each cell's work, across deaths and restarts: what plans and marks come from."""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypeVar

from .health import CellMarks, Outstanding, Unprotected
from .incident import Cells, Variables
from .language import Language
from .losses import Losses
from .plan import words
from .plan.account import NEW_ROW, Account, Fate, Outcome, Run, Unfinished
from .plan.rows import Replay
from .plan.selection import (
    NO_REMAKES,
    Remaking,
    gets_widgets,
    select_remakes,
    surely_bound,
    worth_running,
)
from .runs import Recall, Runs

T = TypeVar("T")

_MOST_UNFINISHED, _MOST_LEFT = 5000, 2


class CellStates:
    """A cell's mark goes when it next succeeds."""

    def __init__(
        self,
        *,
        language: Language = Language.PYTHON,
        contained: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._language, self._contained = language, contained
        self._forget_all()
        #: What the next generation starts from, if it does not go on from this one.
        self._next: CellStates | None = None
        #: By line of snapshots: what was known as a restart left it.
        self._left: dict[str, CellStates] = {}

    def clear(self, line: str | None = None, *, back_to: str | None = None) -> None:
        """The kernel is being ended, and leaves `line`. `back_to` is one that it takes up again."""
        fresh = CellStates(language=self._language, contained=self._contained)
        self._next = self._left.pop(back_to or "", fresh)
        if line and self.runs.in_kernel:
            self._left[line] = copy.copy(self)
        for old in list(self._left)[:-_MOST_LEFT]:
            del self._left[old]
        self._forget_all()

    def _forget_all(self) -> None:
        self.runs, self._losses = Runs(), Losses()
        self._unfinished: dict[str, Unfinished] = {}
        self._cut_short: set[str] = set()
        #: Ids of runs: those that the plan under way has made again, and those that ended a kernel.
        self._replayed: set[str] = set()
        self._fatal: set[str] = set()
        #: The cells that have succeeded since the last restore, while something was lost.
        self._succeeded: set[str] = set()
        self._partial_restored: int | None = None
        #: The last count that a lost server saw finish. Its record may lag behind its snapshots.
        self._inherited_as_of: int | None = None
        #: Dear to find, and asked for at every reading. The first is for one `version` of runs.
        self._remaking: Remaking | None = None
        self._remaking_of = 0
        self._outstanding: Outstanding | None = None

    # What can be known

    @property
    def account(self) -> Account:
        losses, runs = self._losses, self.runs
        return Account(
            runs=tuple(runs.in_kernel),
            rolled_back=tuple(runs.rolled_back),
            unfinished=tuple(self._unfinished.values()),
            missing={name: loss.run_id for name, loss in losses.missing.items()},
            owed=dict(losses.owed),
            restored=losses.restored,
            fixed=losses.fixed,
            too_large=losses.too_large,
            without_widgets=losses.without_widgets.intersection(losses.changed),
            replayed=frozenset(self._replayed),
            fatal=frozenset(self._fatal),
            cut_short=frozenset(self._cut_short),
            language=self._language,
            is_private=runs.has_secrets,
            is_cut=runs.is_cut,
            partial_restored=self._partial_restored,
        )

    @property
    def outstanding(self) -> Outstanding:
        self._outstanding = self._outstanding or self._find_outstanding()
        return self._outstanding

    @property
    def marks(self) -> CellMarks:
        return self.outstanding.marks

    def is_due(self, replay: Replay) -> bool:
        """Two clients may hold the same plan."""
        row, runs = replay.row, self.runs
        if replay.shield:
            return bool(self._losses and runs.find(row)) and row not in self._replayed
        if row.startswith(NEW_ROW):
            ran = (run.cell_id for run in runs.in_kernel if run.outcome is Outcome.OK)
            return row.removeprefix(NEW_ROW) not in ran
        waiting = [cell.id for cell in self._unfinished.values()]
        return row in waiting or any(run.id == row for run in runs.rolled_back)

    # What happens

    def finished(self, run: Run, replay: Replay | None = None) -> None:
        """`replay` is there if it was run as a row of a plan."""
        row = replay.row if replay else None
        if replay and replay.shield:
            self._remade(run, row)
            return
        if self._replayed:
            # The kernel has dropped what it had set aside.
            self._replayed, self._outstanding = set(), None
        if lacked := self._losses.missing.keys() - self._losses.bound:
            run = replace(run, lacked=frozenset(lacked))
        original = self.runs.add(run, row)
        is_success = run.outcome is Outcome.OK
        if original and (is_success or original.outcome is run.outcome):
            self._strike(self.runs.strike(lambda other: other is original))
        elif is_success and not original:
            self._strike(self.runs.strike(lambda other: other.cell == run.cell))
            waiting = (c for c in self._unfinished.values() if c.cell == run.cell or c.id == row)
            self._strike([self._unfinished.pop(cell.cell) for cell in list(waiting)])
        if is_success and self._losses:
            self._repair_by_hand(run)

    def died(self, cells: Iterable[tuple[Unfinished, str | None]], *, by_quitting: bool) -> None:
        """Each cell comes with the id of the row that it was run as."""
        cells = list(cells)
        if by_quitting and all(cell.fate is Fate.NOT_RUN for cell, _ in cells):
            # A cell that calls exit() has finished by the time that the kernel ends.
            last = self.runs.take_last()
            cells += [(Unfinished(r.id, r.cell_id, r.code, r.count, Fate.DIED), None) for r in last]
        self.cut_short(cells)

    def cut_short(self, cells: Iterable[tuple[Unfinished, str | None]]) -> None:
        self._cut_short = self._cut_short if self._unfinished else set()
        for cell, row in cells:
            known = self._unfinished.get(cell.cell)
            if row and self.runs.find(row):
                self._fatal |= {row} if cell.fate is Fate.DIED else set()
            elif not (known and cell.fate is Fate.NOT_RUN):
                self._unfinished[cell.cell] = cell
                self._cut_short.update(filter(None, [cell.cell_id]))
        for key in list(self._unfinished)[:-_MOST_UNFINISHED]:
            del self._unfinished[key]
        self._outstanding = None

    def inherit(self, cells: Cells, *, is_to_blame: bool) -> None:
        """From a lost server, which recorded ids and no code."""
        fate = Fate.DIED if is_to_blame else Fate.BYSTANDER
        fates = [(cells.running, fate), *((cell, Fate.NOT_RUN) for cell in cells.not_run)]
        self.cut_short(
            (Unfinished(cell.msg_id, cell.cell_id, None, None, fate), None)
            for cell, fate in fates
            if cell and cell.cell_id
        )
        self.runs.inherit(cells.unsaved)
        self._inherited_as_of = cells.as_of

    def leave_out(self) -> None:
        """By the user's word, no cell is still to run but for what is lost."""
        self.runs.strike(lambda _: True)
        self._unfinished, self._remaking, self._outstanding = {}, None, None

    def begin_generation(self) -> None:
        if self._next:
            vars(self).update(vars(self._next), _next=None, _left=self._left)
        self.runs.lose_all()
        self._losses.suspend()
        self._replayed, self._remaking, self._outstanding = set(), None, None

    def restored(self, variables: Variables, recall: Recall, *, automatic: bool) -> None:
        """Before the kernel opens, or when an offer is taken."""
        if variables.as_of is not None:
            back = self.runs.bring_back(variables.as_of, recall, automatic=automatic)
            self._losses.take(variables, recall, self.runs, automatic=automatic)
            latest = {run.cell: run for run in back}.values()
            self._losses.owed.update((r.id, words.WIDGETS) for r in latest if r.shows_widgets)
            self._note_partial(variables.partial.cell if variables.partial else None)
            self._succeeded = set()
            seen, self._inherited_as_of = self._inherited_as_of, None
            for run in (run for run in back if seen is not None and run.count > seen):
                self._unfinished.pop(run.cell, None)
        self._remaking = self._outstanding = None

    def opened(self) -> None:
        """The kernel takes cells, with all that it is going to get back unasked."""

        def prune(gone: tuple[Run, ...]) -> list[Run]:
            account = replace(self.account, rolled_back=gone)
            return self._read(lambda: worth_running(account), list(gone))

        self.runs.decide(prune)
        self._remaking = self._outstanding = None

    def _read(self, reading: Callable[[], T], otherwise: T) -> T:
        """A fault in reading the user's code must cost no reply and no recovery."""
        with self._contained("reading cells"):
            return reading()
        return otherwise

    def _note_partial(self, count: int | None) -> None:
        self._partial_restored = count
        for cell in (cell for cell in self._unfinished.values() if count and cell.count == count):
            run = Run(
                f"partial-{cell.id}", cell.count or 0, cell.cell_id, cell.code, Outcome.STOPPED
            )
            self.runs.add(run, None)

    def _strike(self, struck: list[Run] | list[Unfinished]) -> None:
        if struck:
            self._outstanding = None

    def _remade(self, run: Run, row: str | None) -> None:
        original, self._outstanding = self.runs.find(row), None
        if original is None or run.outcome not in (Outcome.OK, original.outcome):
            self._replayed = set()
            return
        self.runs.note_stand_in(run.count, original)
        self._replayed.add(original.id)
        self._fatal.discard(original.id)
        self._note_widgets(original.cell)
        if self._losses.settle(original.id):
            self._remaking = None
        self._check_made(run.count)

    def _repair_by_hand(self, run: Run) -> None:
        losses = self._losses
        account = Account(language=self._language)
        bound = self._read(lambda: surely_bound(run.code, account), set[str]())
        is_marked = run.cell_id in self.outstanding.marks.stale
        self._note_widgets(run.cell if run.shows_widgets else None)
        if losses.repair(run, bound, self.runs) or is_marked:
            self._succeeded.add(run.cell)
            self._remaking = self._outstanding = None
            self._check_made(run.count)

    def _note_widgets(self, cell: str | None) -> None:
        """That cell has run again."""
        losses, runs = self._losses, self.runs.in_kernel
        for place in self._selection.for_losses if cell and losses.without_widgets else ():
            if runs[place].cell == cell:
                mended = gets_widgets(place, self._selection.trace, self.account)
                losses.changed = [name for name in losses.changed if name not in mended]

    def _check_made(self, count: int) -> None:
        """A lost variable is back once it is bound, and whole once all its cells have run."""
        remaking, runs = self._selection, self.runs.in_kernel
        for name, places in remaking.makers.items():
            if places and runs[remaking.trace.final[name].run or 0].id in self._replayed:
                self._losses.bound.add(name)
            is_done = (
                runs[at].id in self._replayed or runs[at].cell in self._succeeded
                for at in sorted(places, reverse=True)
            )
            if name in self._losses.bound and all(is_done):
                self._losses.make_whole(name, count)
                self._remaking = None

    @property
    def _selection(self) -> Remaking:
        if self._remaking is None or self._remaking_of != self.runs.version:
            self._remaking = self._read(lambda: select_remakes(self.account), NO_REMAKES)
            self._remaking_of = self.runs.version
        return self._remaking

    def _find_outstanding(self) -> Outstanding:
        losses, runs = self._losses, self.runs
        remakes = [runs.in_kernel[at] for at in self._selection.stale] if losses else []
        remakes = [run for run in remakes if run.id not in self._replayed]
        cells = self._unfinished.values()
        not_run = {cell.cell_id for cell in cells if cell.fate is Fate.NOT_RUN}
        died = {cell.cell_id for cell in cells} - not_run
        own = {runs.in_kernel[at].id for at in self._selection.for_losses} if losses else set()
        stale = {
            run.cell_id for run in remakes if run.id in own and run.cell not in self._succeeded
        }
        stale = stale.union(run.cell_id for run in runs.rolled_back) - died - not_run
        return Outstanding(
            CellMarks(*(tuple(sorted(filter(None, ids))) for ids in (died, not_run, stale))),
            rows=len(remakes) + len(runs.rolled_back) + len(cells),
            rolled_back=len(runs.rolled_back),
            lost=tuple(
                Unprotected(name, loss.lost.reason, loss.lost.cell)
                for name, loss in losses.missing.items()
                if name not in losses.bound
            ),
            settings=tuple(setting for setting, _ in losses.settings),
            changed=tuple(losses.changed),
        )
