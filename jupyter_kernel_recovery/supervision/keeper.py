"""A kernel's snapshots across its generations: which to write to, to restore, and to offer."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from ..agents.python.link import Link
from ..core.enums import Cause
from ..core.evidence import Evidence
from ..core.health import Progress, SnapshotInfo
from ..core.incident import Incident, Variables
from ..core.message import Json
from ..core.sizes import GiB
from ..host import processes
from ..store.snapshots import Owner, is_short_of_room
from ..tasks import Tasks
from .generation import Generation
from .restoration import Restoration
from .services import Services
from .shelf import Shelf
from .vitals import Vitals

#: Restores in a row that may end their kernel before we stop trying.
_MOST_FAILURES = 3
#: Seconds between looks at the folders, and the longest pause between tries of a failing disk.
_TEND, _LONGEST_PAUSE = 3.0, 600.0
_REMOVED = "The snapshot's files were removed. It is taken again as soon as no cell runs."


class Keeper:
    def __init__(
        self, services: Services, owner: Owner, metadata: Json, on_change: Callable[[], None]
    ) -> None:
        self._services, self._on_change = services, on_change
        self.owner, self.why_off = owner, services.why_no_snapshots
        ours = metadata.get("kernel_recovery", {})
        if not isinstance(ours, dict) or ours.get("snapshots", True) is not True:
            self.why_off = "Snapshots are off for this kernelspec (metadata.kernel_recovery)."
        self._tasks = Tasks(services.faults)
        self._own: Shelf | None = None
        self._offer: Shelf | None = None
        #: An offer that was restored. It is kept until the kernel has a snapshot of its own.
        self._spent: Shelf | None = None
        self._error: str | None = None
        #: The next generation is to get `_own` back: at once, or at the next user's cell.
        self.owed = self.deferred = False
        #: For the next automatic restore: the most memory to fill, and the last count used.
        self._ceiling: int | None = None
        self._last_count = 0
        #: Set by a caller that waits for each snapshot, and accepts the cost.
        self.after_every_cell = False
        self._restoration: Restoration | None = None
        self._failures = 0
        self._tend_at = self._retry_at = self._pause = 0.0

    @property
    def snapshot(self) -> SnapshotInfo | None:
        return self._own.info if self._own and not self.deferred else None

    @property
    def offer(self) -> SnapshotInfo | None:
        shelf = self._own if self.deferred else self._offer
        return shelf.info if shelf else None

    @property
    def progress(self) -> Progress | None:
        return self._restoration.progress if self._restoration else None

    @property
    def detail(self) -> str | None:
        return self.why_off or self._error

    @property
    def hint(self) -> str | None:
        """What to tell a user whose variables did not come back."""
        if self.deferred:
            return "A snapshot of them is restored when you run the next cell."
        return "A snapshot of them is on offer." if self.offer else self._error

    @property
    def writing(self) -> bool:
        return bool(self._own and not self._own.settled.is_set())

    @property
    def folders(self) -> list[Path]:
        return [shelf.folder for shelf in self._shelves]

    @property
    def _shelves(self) -> list[Shelf]:
        return [shelf for shelf in (self._own, self._offer, self._spent) if shelf]

    def describe_owner(self, owner: Owner) -> None:
        self.owner, store = owner, self._services.snapshots
        for folder in self.folders:
            self._services.disk.later("snapshot_dir", lambda f=folder: store.assign(f, owner))  # type: ignore[misc]

    def adopt_offer(self, folder: Path, info: SnapshotInfo) -> None:
        """An earlier kernel's snapshot of the same notebook."""
        if self._offer is None:
            self._offer = Shelf(folder, self._services, self._on_change)
            self._offer.info = info
            self._on_change()

    def begin(self, generation: Generation) -> None:
        """Have a running kernel take snapshots from now on."""
        link = generation.link
        if self.why_off or self.deferred:
            return
        if link is None or link.python is None:
            self._error = generation.limitation or "Snapshots need an IPython kernel on this host."
            return
        if not link.shares_our_pids:
            self._error = "Snapshots are off: the kernel runs in a pid namespace of its own."
            return
        shelf = self._own = self._own or Shelf(
            self._services.snapshots.new_folder(), self._services, self._snapshot_made
        )
        self._tend_at = time.monotonic() + _TEND
        self._tasks.spawn("preparing the snapshot folder", self._aim(link, shelf, is_empty=False))

    def tend(self, generation: Generation) -> None:
        """Now and then: mend a running kernel's folders, and save again what was lost with them."""
        if time.monotonic() >= self._tend_at:
            self._tend_at = time.monotonic() + _LONGEST_PAUSE
            self._tasks.spawn("mending a kernel's folders", self._tend(generation))

    def on_news(self, generation: Generation, news: Json) -> None:
        kind = news["kind"]
        if kind == "writer" and self._own and generation.family:
            self._own.watch_writer(news["pid"], generation.family)
        elif kind == "writer":
            processes.send_signal(
                filter(None, [processes.find_process(news["pid"])]), processes.KILL
            )
        elif kind == "snapshot" and self._own:
            self._note_error(news["error"])
            if not news["error"]:
                self._pause = self._retry_at = 0
            self._own.refresh()
        elif self._restoration:
            self._restoration.on_news(news)

    def carry_over(self, ceiling: int, last_count: int) -> None:
        """Give the next generation as much of this one's state as fits under the ceiling."""
        self.owed = bool(self._own and self._own.has_or_expects_snapshot)
        self._ceiling, self._last_count = ceiling, last_count

    def after_death(
        self, generation: Generation, incident: Incident, evidence: Evidence, last_count: int
    ) -> None:
        self._last_count = max(self._last_count, last_count)
        if self._own is None or self.owed or self.deferred:
            return
        if not self._own.has_or_expects_snapshot:
            self.owed = self._own.refused and incident.exit_code != 0
            return
        memory = incident.memory
        large = memory is not None and memory.used_bytes >= min(GiB, memory.limit_bytes // 4)
        wanted_gone = incident.cause in (Cause.KILLED, Cause.OUT_OF_MEMORY)
        if incident.cause is Cause.QUIT and incident.exit_code == 0:
            # People quit to get a fresh kernel. Native code that calls exit() means no such thing.
            self.owed = evidence.native_exit and evidence.in_cell
            if not self.owed:
                self.start_clean(generation, offer=True)
        elif large and wanted_gone and not evidence.in_cell:
            self.deferred = True
        else:
            self.owed = True

    def stopped(self) -> None:
        """Only a user starts it again, so there is no more reason to wait."""
        self.owed, self.deferred = self.owed or self.deferred, False

    def blame_restore(self, incident: Incident) -> bool:
        """If a restore brought this death about, see that the next leaves out the culprit."""
        restoration, self._restoration = self._restoration, None
        if restoration is None or self._failures > _MOST_FAILURES:
            return False
        hung = restoration.generation.restore_hung
        if incident.cause is Cause.KILLED and not hung:
            return False
        self._failures += 1
        if incident.cause is Cause.OUT_OF_MEMORY and incident.memory:
            self._ceiling = incident.memory.used_bytes // 2
        elif restoration.loading:
            harm = f"loading it {'hung' if hung else 'crashed'} the kernel"
            why = "it was skipped" if restoration.skipped else harm
            restoration.shelf.skip[restoration.loading] = why
        else:
            self._failures = _MOST_FAILURES
        return True

    def start_clean(self, generation: Generation, *, offer: bool) -> None:
        """The next generation gets nothing back; with `offer`, the user may still ask for it."""
        if generation.link:
            generation.link.send("target", target=None)
            generation.link.catch_up()
        own, self._own = self._own, None
        self.owed = self.deferred = False
        self._restoration = self._error = self._ceiling = None
        self._last_count = self._failures = 0
        if not offer or (own and own.has_or_expects_snapshot):
            self._drop(self._offer)
            self._offer = None
        if offer and own and own.has_or_expects_snapshot:
            self._offer = own
        else:
            self._drop(own)

    def decline_offer(self, generation: Generation) -> None:
        if self.deferred:
            self.start_clean(generation, offer=False)
            self.begin(generation)
        self._drop(self._offer)
        self._offer = None

    def give_room_back(self) -> None:
        """The disk is nearly full, and saving a notebook matters more."""
        restoring = self._restoration.shelf if self._restoration else None
        for shelf in self._shelves:
            if shelf.info and shelf.settled.is_set() and shelf is not restoring:
                shelf.empty()
                self._error = (
                    "The snapshot was removed: the disk of snapshot_dir has less than 2 GiB free."
                )

    def skip_restore(self) -> None:
        if self._restoration:
            self._restoration.skip()

    async def restore(self, vitals: Vitals) -> Variables:
        """Bring back what is owed, or else what is on offer."""
        automatic = self.owed = self.owed or self.deferred
        self.deferred = False
        variables, skipped = Variables(), False
        if shelf := self._own if automatic else self._offer:
            restoration = self._restoration = Restoration(shelf, vitals, automatic=automatic)
            await restoration.wait_for_writer()
            if self._failures < _MOST_FAILURES or restoration.skipped:
                variables = await restoration.load(
                    ceiling=self._ceiling, last_count=self._last_count
                )
            else:
                variables = Variables(note="The restore kept ending the kernel, and was given up.")
            skipped = restoration.skipped
        self._restoration = self._ceiling = None
        self.owed, self._failures = False, 0
        # What was skipped, or could not be loaded here, stays on offer.
        unfinished = skipped or variables.as_of is None
        if automatic and unfinished:
            self.start_clean(vitals.generation, offer=skipped)
        elif not (automatic or unfinished):
            self._drop(self._spent)
            self._spent, self._offer = self._offer, None
        return variables

    async def close(self, *, keep: bool) -> None:
        await self._tasks.finish()
        has_own = bool(self._own and self._own.has_or_expects_snapshot)
        for shelf in self._shelves:
            await shelf.give_up(keep=keep and (shelf is not self._spent or not has_own))
        self._own = self._offer = self._spent = None

    async def _aim(self, link: Link, shelf: Shelf, *, is_empty: bool) -> None:
        store, disk = self._services.snapshots, self._services.disk

        def prepare() -> tuple[str, bool]:
            store.create(shelf.folder, self.owner)
            return os.path.realpath(shelf.folder), is_short_of_room(shelf.folder)

        try:
            folder, is_full = await disk.run(prepare)
        except OSError as error:
            return self._note_error(f"snapshot_dir cannot be used ({error.strerror or error})")
        if shelf is self._own:
            quota, eager = self._services.settings.snapshot_quota, self.after_every_cell
            target = {"folder": folder, "quota": quota, "eager": eager}
            link.send("target", target=target, is_empty=is_empty and not is_full)
            if is_empty and not is_full:
                self._pause = min(_LONGEST_PAUSE, 2 * self._pause + 1)
                self._retry_at = time.monotonic() + self._pause
                if self._folder_failed:
                    self._note_error(None)

    @property
    def _folder_failed(self) -> bool:
        return "snapshot_dir" in (self._error or "")

    async def _tend(self, generation: Generation) -> None:
        try:
            await generation.mend_folder()
            lost = [s for s in self._shelves if s.settled.is_set() and await s.has_lost_files()]
            for shelf in filter(self._shelves.__contains__, lost):
                if shelf is self._own and shelf.info and not self._error:
                    self._error = _REMOVED
                shelf.refresh()
            own, link = self._own, generation.link
            if own is None or link is None or self.deferred or generation.exited or own.has_writer:
                return
            if (own in lost or self._folder_failed) and time.monotonic() >= self._retry_at:
                await self._aim(link, own, is_empty=True)
        finally:
            self._tend_at = time.monotonic() + _TEND

    def _note_error(self, error: str | None) -> None:
        self._error = f"The last snapshot was not taken: {error}." if error else None
        self._on_change()

    def _snapshot_made(self) -> None:
        if self._spent and self._own and self._own.info and not self._error and not self.writing:
            self._drop(self._spent)
            self._spent = None
        self._on_change()

    def _drop(self, shelf: Shelf | None) -> None:
        if shelf:
            self._tasks.spawn("removing a snapshot", shelf.give_up(keep=False))
