"""Follows the restore plan, and asks the timeline which snapshot each step means."""

from collections.abc import Callable
from dataclasses import replace

from ..agents.protocol import Report, Restore, Restored
from ..agents.python.inkernel.manifest import name_of
from ..core import explain, restore_plan, timeline
from ..core.enums import Cause
from ..core.evidence import Evidence
from ..core.health import Progress, SnapshotInfo
from ..core.incident import Incident, PartialOffer, Variables
from ..core.restore_plan import Debt, Plan
from ..core.timeline import Resume, Snapshot, Standing, choose
from ..core.wire import from_json
from ..relay.relay import Relay
from ..store.catalog import Catalog
from .generation import Generation
from .offers import Offers
from .restoration import Restoration, nothing_restored
from .saving import SnapshotTaker
from .seeds import HashSeeds
from .undo import LeftBehind


class RestorePlanner:
    def __init__(
        self,
        kernel_id: str,
        taker: SnapshotTaker,
        catalog: Catalog,
        relay: Relay,
        on_change: Callable[[], None],
    ) -> None:
        self._taker, self._catalog, self._relay, self._on_change = taker, catalog, relay, on_change
        self._offers = Offers(kernel_id, taker, catalog)
        self._plan = Plan()
        self.seeds = HashSeeds(catalog)
        #: What can be loaded, as the last generation to answer said.
        self.runtime: str | None = None
        self._restoration: Restoration | None = None
        self._chosen: Snapshot | None = None
        self._left = LeftBehind(taker)
        #: By snapshot id: the variables that crashed or hung a restore of it, and why.
        self._skip: dict[str, dict[str, str]] = {}

    @property
    def is_deferred(self) -> bool:
        return self._plan.debt is Debt.DEFERRED

    @property
    def snapshot(self) -> SnapshotInfo | None:
        """What a death would bring back."""
        own = None if self.is_deferred else self._own
        return own.info if own and not own.refusal else None

    @property
    def offer(self) -> SnapshotInfo | None:
        offered = self._own if self.is_deferred else self._offered
        return offered.info if offered else None

    @property
    def refusal(self) -> str | None:
        """Why the newest of the timeline that may not be loaded is refused, and how to mend it."""
        refused = timeline.newest_first(s for s in self._taker.timeline if s.refusal)
        return explain.refused(refused[0].refusal or "") if refused else None

    @property
    def has_variables(self) -> bool:
        """In a snapshot that a death would bring back."""
        own = self._own
        return own is not None and not own.is_blank

    @property
    def progress(self) -> Progress | None:
        return self._restoration.progress if self._restoration else None

    @property
    def restore_hung(self) -> bool:
        return bool(self._restoration and self._restoration.hung)

    @property
    def hint(self) -> str | None:
        """What to tell a user whose variables did not come back."""
        if self.is_deferred:
            return "A snapshot of them is restored when you run the next cell."
        offer = self.offer
        return explain.on_offer(offer) if offer and not offer.partial else self._taker.error

    @property
    def partial_offer(self) -> PartialOffer | None:
        return self._offers.partial(self.runtime)

    @property
    def before_restart(self) -> str | None:
        found = self._left.to_undo(self.runtime)
        return found.id if found and found.id not in self._offers.restored else None

    @property
    def line(self) -> str | None:
        return self._taker.line

    def line_ending_with(self, snapshot_id: str | None) -> str | None:
        everything = self._taker.timeline
        own = (s for s in everything if s.id == snapshot_id)
        return next((s.line for s in own if choose(everything, Resume(s.line)) == s), None)

    @property
    def _own(self) -> Snapshot | None:
        line, base = self._taker.line, self._plan.base
        return choose(self._taker.timeline, Resume(line, base)) if line or base else None

    @property
    def _offered(self) -> Snapshot | None:
        return self._offers.current(self.runtime)

    def has_saved(self, generation: Generation, as_of: int) -> bool:
        """Or it is a kernel that is not meant to save."""
        agent, snapshot = generation.agent, self.snapshot
        if self._taker.why_off or not (agent.runtime or agent.limitation):
            return True
        return self._taker.is_settled and snapshot is not None and snapshot.as_of >= as_of

    # The end of a generation

    def note_finished(self, cells: range) -> None:
        """So that a restart into one of its line's snapshots can name the cells that came later."""
        self._left.note_finished(cells, self._plan.base)

    def finished_around(self, snapshot_id: str) -> range:
        return self._left.finished_around(snapshot_id)

    def blame_restore(self, incident: Incident) -> bool:
        """If a restore brought this death about, see that the next leaves out the culprit."""
        restoration, self._restoration = self._restoration, None
        if restoration is None or self._chosen is None or self._plan.is_hopeless:
            return False
        if incident.cause is Cause.KILLED and not restoration.hung:
            return False
        if incident.cause is Cause.OUT_OF_MEMORY and incident.memory:
            self._step(restore_plan.Ruined(ceiling=incident.memory.used_bytes // 2))
            return True
        if name := restoration.loading:
            harm = f"loading it {'hung' if restoration.hung else 'crashed'} the kernel"
            why = "it was skipped" if restoration.skipped else harm
            self._skip = {self._chosen.id: {**self._skip.get(self._chosen.id, {}), name: why}}
        self._step(restore_plan.Ruined(has_lesson=bool(name)))
        return True

    def after_death(self, incident: Incident, evidence: Evidence, last_count: int) -> None:
        self._note_end()
        self._step(restore_plan.event_of_death(incident, evidence, last_count))
        if self._plan.debt is Debt.NONE:
            self._leave_line(Standing.EARLIER)

    def assume_death(self) -> None:
        """How it ended is not known."""
        self._restoration = None
        self._step(restore_plan.Died(0))

    def stopped(self) -> None:
        self._restoration = None
        self._step(restore_plan.Stopped())

    def start_clean(self, generation: Generation, standing: Standing) -> None:
        """The next generation gets nothing back. `standing` is for a kernel that had it all."""
        self._taker.pause(generation)
        if self._unless_owed(standing) is Standing.RESTARTED and not self._offered:
            self.seeds.renew()
        self._leave_by_restart(standing)
        self._step(restore_plan.StartClean())

    def carry_over(
        self, generation: Generation, event: restore_plan.CarryOver, standing: Standing
    ) -> None:
        self._taker.pause(generation)
        self._note_end()
        self._restoration = None
        if event.base:
            self.seeds.follow(s for s in self._taker.timeline if s.id == event.base)
            self._leave_by_restart(standing)
        self._step(event)

    async def close(self, *, by_user: bool, restart: bool) -> None:
        standing = Standing.RESTARTED if restart else Standing.DISCARDED
        standing = self._unless_owed(standing if by_user else Standing.EARLIER)
        self._offers.forget_restored()
        # With no notebook, nothing could ever ask for them.
        has_heir = restart or not by_user or bool(self._taker.notebook.paths)
        await self._taker.close(standing, discard_all=not has_heir)

    # The start of the next

    def restores_now(self, generation: Generation, *, cell_waits: bool) -> bool:
        self.runtime = generation.agent.runtime
        if self._plan.debt is not Debt.NONE and self._taker.is_settled and not self._candidates():
            self._offers.forget_restored()
            if any(s.line == self._taker.line for s in self._taker.timeline):
                # It has only a partial one, since its first cell never finished.
                self._taker.end_line(Standing.EARLIER)
            self._step(restore_plan.StartClean())
        return self._plan.debt is Debt.OWED or (self.is_deferred and cell_waits)

    def begin_restore(self, generation: Generation) -> Restoration:
        automatic = self._plan.debt is not Debt.NONE
        self._step(restore_plan.Begin() if automatic else restore_plan.Merge())
        self._restoration = Restoration(generation, self._taker, self._relay, automatic=automatic)
        self._chosen = None
        return self._restoration

    async def load(self, restoration: Restoration) -> Restored:
        await restoration.wait_for_writers(self._on_change)
        plan, chosen = self._plan, self._own if restoration.automatic else self._offered
        tried = self._candidates() if restoration.automatic else self._with_fallbacks(chosen)
        if not tried:
            return restoration.given_up() if restoration.skipped else nothing_restored(None)
        self._chosen = chosen = chosen or tried[0]
        if not restoration.automatic and all(snapshot.refusal for snapshot in tried):
            # The kernel would name only the first file that is wrong.
            return nothing_restored(f"A snapshot was refused: {tried[0].refusal}.")
        if plan.is_hopeless and not restoration.skipped:
            return nothing_restored("The restore kept ending the kernel, and was given up.")
        order = Restore(
            folder=self._catalog.folder_of(chosen.line),
            names=[name_of(snapshot.number) for snapshot in tried],
            automatic=restoration.automatic,
            skip=self._skip.get(chosen.id, {}),
            room=0,
            count=plan.last_count if restoration.automatic else 0,
            plain=plan.plain_only,
            goes_on=self._goes_on(chosen) and not restoration.automatic,
        )
        if order.goes_on:
            self._taker.pause(restoration.generation)
        return await restoration.load(order, plan.ceiling)

    def finish_restore(self, outcome: Restored, *, into_fresh_kernel: bool) -> Variables:
        automatic, loaded = self._plan.debt is Debt.RESTORING, self._loaded(outcome)
        base = None if automatic else self._plan.base
        if loaded and self._goes_on(loaded) and not automatic:
            # It has replaced values, so the state before it is kept, as for a restart.
            self._taker.end_line(Standing.RESTARTED)
            into_fresh_kernel = True
        if automatic:
            self._offers.offer_again(but=loaded.id if loaded else None)
        if not loaded or outcome.unloaded or timeline.line_holds_more(loaded, self._taker.timeline):
            self._keep_on_offer(automatic=automatic)
        own = [s for s in self._taker.timeline if s.line == self._taker.line]
        if automatic and own and all(s.info.partial for s in own):
            # No cell had finished since the last restore, and this goes on from that state.
            self._offers.sources |= {own[0].line}
            self._taker.end_line(Standing.EARLIER)
        if loaded and loaded.line != self._taker.line:
            self._offers.note_restored(loaded.id, outcome)
            base = loaded.id if into_fresh_kernel else base
        self._restoration = None
        self._step(restore_plan.Finished(base))
        return self._naming_offer(from_json(Variables, outcome.variables))

    def begin_saving(self, generation: Generation) -> None:
        if self._plan.debt in (Debt.RESTORING, Debt.MERGING):
            self.finish_restore(nothing_restored(None), into_fresh_kernel=False)
        if not self.is_deferred:
            self._taker.begin(generation)

    # While it runs

    def on_report(self, report: Report) -> None:
        if self._restoration:
            self._restoration.on_report(report)

    def skip_restore(self) -> None:
        if self._restoration:
            self._restoration.skip()

    def give_up_waiting(self) -> None:
        """Only once users were told. An interrupt that is meant for a cell must not cost this."""
        if self._restoration and self._restoration.is_waiting_openly:
            self._restoration.skip()

    def give_up_deferred(self, generation: Generation, standing: Standing) -> None:
        self._leave_line(standing)
        self._step(restore_plan.StartClean())
        self._taker.begin(generation)

    def decline_offer(self) -> None:
        if offered := self._offered:
            self._offers.decline(offered)

    def acknowledge(self, snapshot_id: str) -> None:
        for snapshot in (s for s in self._taker.timeline if s.id == snapshot_id):
            self._catalog.acknowledge(snapshot.line)

    def check_saved_again(self) -> None:
        self._offers.check_saved_again()

    def _step(self, event: restore_plan.Event) -> None:
        self._plan = restore_plan.step(self._plan, event)

    def _note_end(self) -> None:
        if self._plan.debt is Debt.NONE:
            self._offers.note_end()

    def _goes_on(self, snapshot: Snapshot) -> bool:
        return bool(snapshot.info.partial) and snapshot.line in self._offers.sources

    def _unless_owed(self, standing: Standing) -> Standing:
        """A kernel that never got its variables back cannot speak for them."""
        return standing if self._plan.debt in (Debt.NONE, Debt.MERGING) else Standing.EARLIER

    def _leave_by_restart(self, standing: Standing) -> None:
        self._left.leave(self._plan.base)
        self._leave_line(self._unless_owed(standing))

    def _leave_line(self, standing: Standing) -> None:
        self._restoration = None
        self._offers.forget_restored()
        self._offers.sources = self._offers.restored = frozenset()
        self._taker.end_line(standing)

    def _loaded(self, outcome: Restored) -> Snapshot | None:
        """It is an older one if the chosen one was refused."""
        tried = self._with_fallbacks(self._chosen)
        return next((s for s in tried if name_of(s.number) == outcome.snapshot), None)

    def _keep_on_offer(self, *, automatic: bool) -> None:
        """Something did not come back. Its line ends, so that no later snapshot displaces it."""
        if self._chosen and self._chosen.line != self._taker.line:
            self._catalog.end_line(self._chosen.line, Standing.EARLIER)
        elif automatic:
            self._taker.end_line(Standing.EARLIER)

    def _candidates(self) -> list[Snapshot]:
        """With nothing that can be read, the damaged ones are tried, so that the user hears why."""
        damaged = [s for s in self._taker.timeline if s.line == self._taker.line and not s.runtime]
        return self._with_fallbacks(self._own) or damaged

    def _with_fallbacks(self, snapshot: Snapshot | None) -> list[Snapshot]:
        return timeline.with_fallbacks(snapshot, self._taker.timeline) if snapshot else []

    def _naming_offer(self, variables: Variables) -> Variables:
        offered = self._offered
        held = [lost.name for lost in variables.lost if offered and lost.name in offered.names]
        if not (offered and held) or offered.info.partial:
            return variables
        words = explain.still_on_offer(held, offered.info.as_of)
        return replace(variables, note=" ".join(filter(None, [variables.note, words])))
