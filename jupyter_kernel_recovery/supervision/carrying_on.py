"""What is left to do after a loss, given what snapshots are still to be had."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..core.cell_states import CellStates
from ..core.health import Outstanding
from ..core.incident import Cells, FinishedCell
from ..core.plan import words
from ..core.plan.account import Account, Outcome
from ..core.plan.make import make_plan
from ..core.plan.rows import PageCell, Plan
from ..relay.relay import Relay
from .planner import RestorePlanner
from .saving import SnapshotTaker
from .services import Services

#: Of the cells that wait, and of those that no snapshot holds, in the record for the next server.
_MOST_AT_STAKE = 500


class CarryingOn:
    def __init__(
        self,
        cells: CellStates,
        relay: Relay,
        planner: RestorePlanner,
        taker: SnapshotTaker,
        services: Services,
    ) -> None:
        self._relay = relay
        self._cells, self._planner, self._taker, self._services = cells, planner, taker, services

    @property
    def outstanding(self) -> Outstanding:
        return self._cells.outstanding

    def leave_out(self) -> None:
        self._cells.leave_out()

    def at_stake(self) -> Cells:
        """What the loss of the server would leave to do."""
        snapshot, queued = self._planner.snapshot, self._relay.queued_cells
        runs = reversed(self._cells.runs.in_kernel[-_MOST_AT_STAKE:])
        unsaved = itertools.takewhile(lambda r: not snapshot or r.count > snapshot.as_of, runs)
        return Cells(
            not_run=tuple(cell.ref for cell in itertools.islice(queued, _MOST_AT_STAKE)),
            as_of=self._relay.progress.finished_count,
            unsaved=tuple(
                FinishedCell(run.count, run.cell_id)
                for run in reversed(list(unsaved))
                if run.cell_id and run.outcome is Outcome.OK
            ),
        )

    async def plan(self, page: Sequence[PageCell] | None) -> Plan:
        account, offer, notes = self._account(), self._planner.offer, []
        if self._planner.is_deferred:
            # The first cell would bring them back, and the rest would then do their work twice.
            account, notes = replace(account, rolled_back=()), [words.DEFERRED]
        elif (
            offer
            and not offer.partial
            and (account.rolled_back or account.missing or not account.runs)
        ):
            notes = [words.ON_OFFER]
        plan = await self._services.off_loop(lambda: make_plan(account, page))
        return replace(plan, notes=(*notes, *plan.notes))

    def _account(self) -> Account:
        account, partial = self._cells.account, self._planner.partial_offer
        is_private = account.is_private or self._taker.why_off is not None
        return replace(
            account,
            is_private=is_private,
            under_way=self._relay.under_way,
            partial_offered=partial.cell if partial else None,
        )
