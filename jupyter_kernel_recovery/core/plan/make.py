"""The plan: remakes and rolled-back cells as they ran, then unfinished ones as they now read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from . import words
from .account import Account, Fate, Outcome, Run, Unfinished, is_same_code
from .remakes import Remakes
from .rows import PageCell, Plan, Replay, Row, RowKind, RowWarning
from .selection import select_remakes, steps_of, steps_of_run
from .trace import Trace
from .values import tied

#: By cell id, in page order. None if the client has no page.
_Page = Mapping[str, str] | None


def make_plan(account: Account, cells: Sequence[PageCell] | None = None) -> Plan:
    page = None if cells is None else {cell.id: cell.code for cell in cells}
    recorded = {run.id: run for run in (*account.runs, *account.rolled_back)}
    account = replace(
        account,
        runs=tuple(_readable(run, page) for run in account.runs),
        rolled_back=tuple(_readable(run, page) for run in account.rolled_back),
    )
    remaking = select_remakes(account)
    remakes = Remakes(account, remaking).rows()
    rows = [*remakes, *_Later(account, page, remaking.makers).rows()]
    rows = [_as_it_ran(r, recorded[r.id], account, page) if r.id in recorded else r for r in rows]
    unmade = [name for name, places in remaking.makers.items() if not places]
    notes = [words.no_maker(unmade)] * bool(unmade)
    notes += [words.CUT] * bool(account.is_cut and (account.rolled_back or account.missing))
    return Plan(tuple(_with_waits(rows)), tuple(notes))


def _readable(run: Run, page: _Page) -> Run:
    """With no code on record, the page's is the best guess at what it did."""
    return replace(run, code=page.get(run.cell_id or "")) if run.code is None and page else run


def _as_it_ran(row: Row, run: Run, account: Account, page: _Page) -> Row:
    now = page.get(run.cell_id or "") if page else None
    is_unchanged = is_same_code(now, run.code)
    is_shown = run.code is not None and (is_unchanged or run.is_public or not account.is_private)
    first: list[RowWarning] = []
    if not is_shown:
        first.append(words.NO_CODE if now is None else words.PAGES_CODE)
    elif page is not None and run.cell_id and not is_unchanged:
        first.append(words.DELETED if now is None else words.EDITED)
    if run.id in account.fatal:
        first.append(words.FATAL)
    is_safe = is_shown and run.outcome is not Outcome.STOPPED and run.id not in account.fatal
    return replace(
        row,
        code=run.code if is_shown else now,
        ticked=row.ticked and is_safe,
        # These quote the code.
        warnings=(*first, *words.of_a_run(run), *(row.warnings if is_shown else ())),
    )


def _with_waits(rows: Sequence[Row]) -> Iterator[Row]:
    ticked: dict[str, bool] = {}
    for row in rows:
        needs = tuple(need for need in row.needs if need in ticked)
        waits = row.ticked and not all(ticked[need] for need in needs)
        ticked[row.id] = row.ticked and not waits
        yield replace(row, needs=needs, ticked=ticked[row.id], waits=waits)


class _Later:
    """The rows that change the kernel's variables, as any cell does."""

    def __init__(self, account: Account, page: _Page, makers: Mapping[str, set[int]]) -> None:
        self._account, self._page, self._makers = account, page, makers
        self._unfinished = self._in_order()
        self._runs = runs = (*account.runs, *account.rolled_back)
        cells = [steps_of_run(run, account) for run in runs]
        cells += (steps_of(self._code_of(cell), account) for cell in self._unfinished)
        self._ids = [run.id for run in runs] + [cell.id for cell in self._unfinished]
        self._first = len(account.runs)
        self._trace = Trace(cells if len(cells) > self._first else (), None, ())
        #: The variables that the kernel has now, with all that each holds.
        self._present = {
            name: tied([version.thing])
            for name, version in self._trace.as_of(self._first).items()
            if version.thing
            and (version.run is not None or name in account.restored)
            and name not in account.missing
        }

    def rows(self) -> Iterator[Row]:
        for place, run in enumerate(self._account.rolled_back, self._first):
            yield self._rolled_back(run, place)
        for place, cell in enumerate(self._unfinished, len(self._runs)):
            yield self._never_finished(cell, place)

    def _in_order(self) -> list[Unfinished]:
        """A cell that has been deleted or emptied is no longer wanted."""
        page, cells = self._page, self._account.unfinished
        places = {cell_id: place for place, cell_id in enumerate(page or ())}
        wanted = (
            c for c in cells if page is None or not c.cell_id or page.get(c.cell_id, "").strip()
        )
        return sorted(
            wanted, key=lambda c: (c.fate is Fate.NOT_RUN, places.get(c.cell_id or "", len(places)))
        )

    def _code_of(self, cell: Unfinished) -> str | None:
        if self._page is not None and cell.cell_id:
            return self._page[cell.cell_id]
        return None if self._account.is_private else cell.code

    def _rolled_back(self, run: Run, place: int) -> Row:
        trace, effects = self._trace, self._trace.effects[place]
        newer = (at for at, other in enumerate(self._account.runs) if other.order > run.order)
        keeps = effects.binds.keys() & set().union(*(trace.effects[at].binds for at in newer))
        changes = self._changes(place) - keeps
        warnings = [*words.of_a_repeat(effects)]
        warnings += [words.changes(changes)] * bool(changes)
        has_effect = effects.binds or effects.sets or trace.changed_names(place)
        return Row(
            run.id,
            RowKind.ROLLED_BACK,
            run.cell_id,
            run.count,
            run.code,
            words.ROLLED_BACK,
            # What it wrote through a handle is probably still where it went.
            ticked=bool(has_effect or not effects.writes_through),
            replay=Replay(run.id, keeps=tuple(sorted(keeps))),
            warnings=tuple(warnings),
            needs=self._needs(place),
            may_fail=run.outcome is Outcome.FAILED,
            changes=tuple(sorted(changes)),
        )

    def _never_finished(self, cell: Unfinished, place: int) -> Row:
        account, code, fate = self._account, self._code_of(cell), cell.fate
        why, ticked = words.FATES[fate], fate in (Fate.NOT_RUN, Fate.BYSTANDER)
        warnings: list[RowWarning] = []
        is_edited = None not in (code, cell.code) and not is_same_code(code, cell.code)
        if fate is not Fate.NOT_RUN:
            warnings += words.of_a_repeat(self._trace.effects[place])
        if fate in (Fate.DIED, Fate.RESTARTED, Fate.MAY_HAVE_RUN) and is_edited:
            why, ticked = f"{why} {words.EDITED_SINCE}", True
        elif fate is Fate.DIED and None not in (code, cell.code):
            why = f"{why} {words.NOT_EDITED}"
        if fate is Fate.MAY_HAVE_RUN:
            warnings.append(words.MAY_HAVE_RUN)
        if cell.count and cell.count == account.partial_restored:
            ticked = is_edited
            warnings.append(words.PARTIAL_RESTORED)
        elif cell.count and cell.count == account.partial_offered:
            warnings.append(words.PARTIAL_OFFERED)
        if changes := self._changes(place):
            warnings.append(words.changes(changes))
        return Row(
            cell.id,
            RowKind.NOT_RUN if fate is Fate.NOT_RUN else RowKind.DIED,
            cell.cell_id,
            cell.count,
            code,
            why,
            ticked and code is not None,
            Replay(cell.id),
            (*warnings, *[words.NO_CODE] * (code is None)),
            self._needs(place),
            changes=tuple(sorted(changes)),
        )

    def _changes(self, place: int) -> set[str]:
        account, binds = self._account, self._trace.effects[place].binds
        changed = {
            name
            for name, things in self._present.items()
            if name not in account.fixed
            and any(place in t.changed_in or place in t.maybe_changed_in for t in things)
        }
        bound = (name for name in binds if name in self._present or name in account.restored)
        return changed.union(name for name in bound if name not in account.missing)

    def _needs(self, place: int) -> tuple[str, ...]:
        found: set[int] = set()
        for name, version in self._trace.effects[place].reads.items():
            sources = self._trace.sources(version, place, doubtful=True)
            found |= {at for at in sources if at >= self._first}
            if version.run is None or version.run < self._first:
                found |= self._makers.get(name, set())
        is_unknown = not self._account.is_python and place > self._first
        return tuple(self._ids[at] for at in sorted(found | ({place - 1} if is_unknown else set())))
