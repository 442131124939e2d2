"""A notebook's snapshots across kernels and servers. `choose` says which to restore or offer, and
`retain` which to keep.

A *line* is the snapshots of one unbroken session: a kernel, and the replacements that got all of
its variables back.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from .health import SnapshotInfo
from .sizes import MiB

HOUR, DAY = 3600, 86400


class Standing(Enum):
    """How a snapshot's line ended. The values are stored."""

    LIVING = "living"
    #: Its server stopped or was lost, it was culled or quit, or its restore left something out.
    EARLIER = "earlier"
    RESTARTED = "restarted"
    #: By a restart that cut a cell short, or of a kernel that was in trouble.
    INTERRUPTED = "interrupted"
    #: By the user's word, or because it was restored and saved again.
    DISCARDED = "discarded"


@dataclass(frozen=True)
class Snapshot:
    info: SnapshotInfo
    line: str
    #: It rises within a line.
    number: int
    standing: Standing = Standing.LIVING
    #: When its line ended, as a Unix time.
    since: float = 0.0
    #: What can load it, such as "cpython 3.12". None if it cannot be read.
    runtime: str | None = None
    #: Why it is not safe to load as it is.
    refusal: str | None = None
    #: The variables that it holds, and those that it should hold but could not save.
    names: frozenset[str] = frozenset()
    missing: frozenset[str] = frozenset()
    #: The bytes that no newer snapshot of its line shares.
    own_bytes: int = 0
    #: When the user acknowledged the death that ended its line, as a Unix time.
    acknowledged: float | None = None
    hash_seed: int | None = None

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def is_blank(self) -> bool:
        return self.info.as_of == 0 and not self.names


@dataclass(frozen=True)
class Resume:
    """What a replacement gets unasked."""

    line: str | None
    base: str | None = None


@dataclass(frozen=True)
class Latest:
    runtime: str | None


@dataclass(frozen=True)
class Undo:
    """The newest of the lines that restarts left behind."""

    runtime: str | None
    lines: frozenset[str]
    #: The id of the snapshot that they went on from, for want of one of their own.
    base: str | None = None


@dataclass(frozen=True)
class Offer:
    runtime: str | None
    #: The lines of the kernel that is asking. Its user has already passed over what is older.
    own_lines: frozenset[str] = frozenset()
    #: Ids that this kernel's user has had an answer to.
    answered: frozenset[str] = frozenset()
    #: The lines that its state comes from. Of any other, a partial one waits behind the whole.
    sources: frozenset[str] = frozenset()
    only_partial: bool = False


@dataclass(frozen=True)
class Limits:
    now: float
    days: float
    #: The quota, less all that is stored. It is negative if too much is.
    room: float = math.inf
    #: The sizes of variables that a writer had no room for.
    wanted: tuple[int, ...] = ()
    #: Ids of the snapshots that this writer's would replace.
    replaced: frozenset[str] = frozenset()
    #: Ids of the snapshots that a living kernel was restored from, and has not saved again.
    in_use: frozenset[str] = frozenset()


def choose(
    timeline: Iterable[Snapshot], purpose: Resume | Latest | Undo | Offer
) -> Snapshot | None:
    standing = [s for s in newest_first(timeline) if s.standing is not Standing.DISCARDED]
    whole = [s for s in standing if s.runtime and s.info.partial is None]
    match purpose:
        case Resume(line, base):
            own = [s for s in _of_line(whole, line) if not (base and s.is_blank)]
            found = own or [s for s in standing if s.id == base]
        case Latest(runtime):
            found = [s for s in whole if runtime in (None, s.runtime) and not s.is_blank]
        case Undo(runtime, lines, base):
            own = [s for s in whole if s.line in lines] + [s for s in standing if s.id == base]
            found = [s for s in own if s.runtime == runtime and not (s.is_blank or s.refusal)]
        case Offer():
            found = _offers(standing, purpose)
    return found[0] if found else None


def retain(snapshots: Iterable[Snapshot], limits: Limits) -> frozenset[str]:
    """The ids to keep. One goes only by the user's word, by age, by quota, or for a better one."""
    everything = list(snapshots)
    current = [s for s in everything if not _is_over(s, limits)]
    needed, spare = list[Snapshot](), list[Snapshot]()
    for line in _lines(current):
        needed += (heads := _heads(line))
        spare += [s for s in line if s not in heads and (s.id in limits.in_use or _backs(s, line))]
    kept = {s.id for s in (*needed, *spare)}
    room = limits.room + sum(s.own_bytes for s in everything if s.id not in kept)
    evictable = _in_order_of_eviction(needed, spare, limits)
    # Nothing goes for the sake of a variable that would not fit even then.
    most, target = room + sum(s.own_bytes for s in evictable), 0
    for size in limits.wanted:
        target += size if target + size <= most else 0
    for snapshot in evictable:
        if room < target:
            kept.remove(snapshot.id)
            room += snapshot.own_bytes
    return frozenset(kept)


def newest_first(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    return sorted(snapshots, key=lambda s: (s.info.time, s.number), reverse=True)


def with_fallbacks(snapshot: Snapshot, timeline: Iterable[Snapshot]) -> list[Snapshot]:
    """What a restore tries in turn. It includes newer ones that are damaged, to name them."""
    return [
        other
        for other in _of_line(timeline, snapshot.line)
        if other.standing is not Standing.DISCARDED
        and (other.number <= snapshot.number or other.runtime is None)
        and (other.info.partial is None or other.id == snapshot.id)
    ]


def with_spares(snapshot: Snapshot, timeline: Iterable[Snapshot]) -> frozenset[str]:
    """Its id, and those of the older ones that are kept only in case it is damaged."""
    line = _of_line(timeline, snapshot.line)
    heads = [s for s in _heads(line) if not s.info.partial]
    spares = (s for s in line if s.number < snapshot.number and s not in heads)
    return frozenset(s.id for s in (snapshot, *(spares if snapshot in heads else ())))


def adding_nothing_to(snapshot: Snapshot, timeline: Iterable[Snapshot]) -> frozenset[str]:
    """Once the user has answered an offer, these are not worth asking about."""
    ended = (s for s in timeline if s.standing is not Standing.LIVING)
    return frozenset(
        s.id
        for s in ended
        if s.names <= snapshot.names and (s.id == snapshot.id or not s.info.partial)
    )


def line_holds_more(snapshot: Snapshot, timeline: Iterable[Snapshot]) -> bool:
    """Another of its line has something that it lacks."""
    return _heads(_of_line(timeline, snapshot.line)) != [snapshot]


def _offers(timeline: Sequence[Snapshot], offer: Offer) -> list[Snapshot]:
    """Newest first, but a line that holds less than half as much as another comes after it."""
    offered = (s for s in timeline if s.standing in (Standing.EARLIER, Standing.INTERRUPTED))
    worth: dict[Snapshot, int] = {}
    for line in _lines(offered):
        heads = [s for s in _heads(line) if s.id not in offer.answered]
        heads = [s for s in heads if s.info.partial or not offer.only_partial]
        if line[0].line not in offer.sources:
            heads.sort(key=lambda s: bool(s.info.partial) + 2 * s.is_blank)
        if heads := [s for s in heads if s.runtime == offer.runtime]:
            worth[heads[0]] = max(s.info.bytes + MiB * len(s.names) for s in heads)
    most = max(worth.values(), default=0)

    def rank(snapshot: Snapshot) -> tuple[bool, bool]:
        is_own = snapshot.line in offer.own_lines and worth[snapshot] > 0
        return not is_own, not is_own and 2 * worth[snapshot] <= most

    return sorted(newest_first(worth), key=rank)


def _heads(line: Sequence[Snapshot]) -> list[Snapshot]:
    """The newest, and each older one that is the last to hold a variable that it could not save."""
    readable = [s for s in line if s.runtime]
    whole = [s for s in readable if s.info.partial is None]
    heads = [s for s in readable[:1] if s.info.partial] + whole[:1]
    wanted = whole[0].missing if whole else frozenset()
    for snapshot in whole[1:]:
        if snapshot.names & wanted:
            heads.append(snapshot)
            wanted -= snapshot.names
    return heads


def _backs(snapshot: Snapshot, line: Sequence[Snapshot]) -> bool:
    """Fewer than two newer ones stand that are at least as sound."""

    def soundness(other: Snapshot) -> int:
        return 0 if other.runtime is None else 1 if other.refusal else 2

    newer = (s for s in line if s.number > snapshot.number and s.info.partial is None)
    is_needed = sum(soundness(s) >= max(1, soundness(snapshot)) for s in newer) < 2
    return is_needed and snapshot.info.partial is None


def _is_over(snapshot: Snapshot, limits: Limits) -> bool:
    if snapshot.standing is Standing.DISCARDED:
        return True
    if snapshot.standing is Standing.LIVING or snapshot.id in limits.in_use:
        return False
    is_lasting = snapshot.standing is Standing.EARLIER
    if snapshot.info.partial:
        if snapshot.acknowledged is not None and limits.now - snapshot.acknowledged > HOUR:
            return True
        is_lasting |= snapshot.standing is Standing.INTERRUPTED
    return limits.now - snapshot.since > (limits.days * DAY if is_lasting else HOUR)


def _in_order_of_eviction(
    needed: Sequence[Snapshot], spare: Sequence[Snapshot], limits: Limits
) -> list[Snapshot]:
    """What costs least goes first. A living kernel's newest whole one never goes."""
    living = _lines(s for s in needed if s.standing is Standing.LIVING and not s.info.partial)
    safe = {line[0].id for line in living} | (limits.in_use - limits.replaced)
    spares = {s.id for s in spare}

    def cost(snapshot: Snapshot) -> tuple[int, float, int]:
        if snapshot.id in spares or snapshot.id in limits.replaced:
            kind = int(snapshot.id not in spares)
        else:
            kind = {Standing.RESTARTED: 2, Standing.LIVING: 4}.get(snapshot.standing, 3)
        return kind, snapshot.since, snapshot.number

    return sorted((s for s in (*spare, *needed) if s.id not in safe), key=cost)


def _lines(snapshots: Iterable[Snapshot]) -> list[list[Snapshot]]:
    """Each newest first, by number, which a change of the clock does not upset."""
    lines: dict[str, list[Snapshot]] = {}
    for snapshot in sorted(snapshots, key=lambda s: -s.number):
        lines.setdefault(snapshot.line, []).append(snapshot)
    return list(lines.values())


def _of_line(snapshots: Iterable[Snapshot], line: str | None) -> list[Snapshot]:
    return sorted((s for s in snapshots if s.line == line), key=lambda s: -s.number)
