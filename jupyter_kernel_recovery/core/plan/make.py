"""The plan: remakes and rolled-back cells as they ran, then unfinished ones as they now read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..language import Language
from . import words
from .account import Account, Outcome, Run, is_same_code
from .later import Later, Page
from .remakes import Remakes
from .rows import PageCell, Plan, Row, RowWarning
from .selection import select_remakes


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
    rows = [*remakes, *Later(account, page, remaking.makers).rows()]
    rows = [_as_it_ran(r, recorded[r.id], account, page) if r.id in recorded else r for r in rows]
    unmade = [name for name, places in remaking.makers.items() if not places]
    notes = [words.no_maker(unmade)] * bool(unmade)
    notes += [words.CUT] * bool(account.is_cut and (account.rolled_back or account.missing))
    notes += [words.NOT_READ] * (
        account.language is Language.OTHER and any(row.cell for row in rows)
    )
    free = [row for row in rows if account.under_way.isdisjoint((row.id, row.cell_id))]
    notes += [words.UNDER_WAY] * (len(free) < len(rows))
    return Plan(tuple(_with_waits(free)), tuple(notes))


def _readable(run: Run, page: Page) -> Run:
    """With no code on record, the page's is the best guess at what it did."""
    return replace(run, code=page.get(run.cell_id or "")) if run.code is None and page else run


def _as_it_ran(row: Row, run: Run, account: Account, page: Page) -> Row:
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
