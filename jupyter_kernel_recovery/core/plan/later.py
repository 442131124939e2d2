"""The rows that change the kernel's variables as any cell does: rolled back, and unfinished."""

from collections.abc import Iterator, Mapping

from ..language import Language
from . import words
from .account import NEW_ROW, Account, Fate, Outcome, Run, Unfinished, is_same_code
from .rows import Replay, Row, RowKind, RowWarning
from .selection import nearest, present, steps_of, steps_of_run
from .trace import Trace
from .values import Thing, reach

#: By cell id, in page order. None if the client has no page.
Page = Mapping[str, str] | None
_NEVER_BEGAN = (Fate.NOT_RUN, Fate.NEW)


class Later:
    def __init__(self, account: Account, page: Page, makers: Mapping[str, set[int]]) -> None:
        self._account, self._page, self._makers = account, page, makers
        self._unfinished = self._in_order()
        self._runs = runs = (*account.runs, *account.rolled_back)
        cells = [steps_of_run(run, account) for run in runs]
        cells += (steps_of(self._code_of(cell), account) for cell in self._unfinished)
        self._ids = [run.id for run in runs] + [cell.id for cell in self._unfinished]
        self._first = len(account.runs)
        self._trace = Trace(cells if len(cells) > self._first else ())
        self._present = present(self._trace.as_of(self._first), account)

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
            (*wanted, *self._new_cells()),
            key=lambda c: (c.fate in _NEVER_BEGAN, places.get(c.cell_id or "", len(places))),
        )

    def _new_cells(self) -> Iterator[Unfinished]:
        """Between a cell that was cut short and one that still waits. It may be a draft."""
        account, gap = self._account, None
        ran = {r.cell_id for r in (*account.runs, *account.rolled_back) if r.outcome is Outcome.OK}
        waiting = {cell.cell_id for cell in account.unfinished if cell.fate is Fate.NOT_RUN}
        for cell_id, code in (self._page or {}).items():
            if cell_id in account.cut_short or cell_id in ran:
                yield from gap or () if cell_id in waiting else ()
                gap = (
                    list[Unfinished]() if cell_id in account.cut_short or gap is not None else None
                )
            elif gap is not None and code.strip():
                gap.append(Unfinished(NEW_ROW + cell_id, cell_id, code, None, Fate.NEW))

    def _code_of(self, cell: Unfinished) -> str | None:
        if self._page is not None and cell.cell_id:
            return self._page[cell.cell_id]
        return None if self._account.is_private else cell.code

    def _rolled_back(self, run: Run, place: int) -> Row:
        trace, effects = self._trace, self._trace.effects[place]
        newer = {
            name
            for name in self._present.keys() & {*effects.binds, *effects.reads}
            if (at := self._present[name].run) is not None and self._runs[at].order > run.order
        }
        keeps = newer & effects.binds.keys()
        since = {
            name
            for name in newer & effects.reads.keys()
            if effects.reads[name] is self._present[name]
        }
        changes = self._changes(place) - keeps
        warnings = [*words.of_a_repeat(effects)]
        warnings += [words.changes(changes)] * bool(changes)
        warnings += [words.changed_since(since)] * bool(since)
        has_effect = effects.binds or effects.sets or trace.changed_names(place)
        is_emptied = any(map(self._is_opened_afresh, effects.writes_through))
        return Row(
            run.id,
            RowKind.ROLLED_BACK,
            run.cell_id,
            run.count,
            run.code,
            words.ROLLED_BACK,
            # What it wrote through a handle is probably still where it went.
            ticked=bool(has_effect or is_emptied or not effects.writes_through),
            replay=Replay(run.id, keeps=tuple(sorted(keeps))),
            warnings=tuple(warnings),
            needs=self._needs(place),
            may_fail=run.outcome is Outcome.FAILED,
            changes=tuple(sorted(changes)),
        )

    def _is_opened_afresh(self, handle: Thing) -> bool:
        """An earlier row empties its file."""
        places = (thing.made_in for thing in reach([handle], lambda _: True))
        return any(
            at is not None and at >= self._first and self._trace.effects[at].empties
            for at in places
        )

    def _never_finished(self, cell: Unfinished, place: int) -> Row:
        account, code, fate = self._account, self._code_of(cell), cell.fate
        why, ticked = words.FATES[fate], fate in (Fate.NOT_RUN, Fate.BYSTANDER)
        warnings: list[RowWarning] = []
        is_edited = None not in (code, cell.code) and not is_same_code(code, cell.code)
        if fate not in _NEVER_BEGAN:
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
            RowKind.NOT_RUN if fate in _NEVER_BEGAN else RowKind.DIED,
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
            for name, version in self._present.items()
            if name not in account.fixed
            and self._trace.is_changed_in(version, place, doubtful=True)
        }
        bound = (name for name in binds if name in self._present or name in account.restored)
        return changed.union(name for name in bound if name not in account.missing)

    def _needs(self, place: int) -> tuple[str, ...]:
        found: set[int] = set()
        for name, version in self._trace.effects[place].reads.items():
            sources = self._trace.sources(version, place, doubtful=True)
            found |= {at for at in nearest(sources) if at >= self._first}
            if version.run is None or version.run < self._first:
                found.update(nearest(sorted(self._makers.get(name, ()))))
        is_unknown = self._account.language is Language.OTHER and place > self._first
        return tuple(self._ids[at] for at in sorted(found | ({place - 1} if is_unknown else set())))
