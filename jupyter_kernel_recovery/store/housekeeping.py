"""Reads the lines, asks `timeline.retain`, and deletes what that does not keep.

Apart from the `snapshots remove` command, nothing else deletes a snapshot. All of this blocks.
"""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..agents.python.inkernel.folders import MANIFEST_ROOM
from ..core.text import one_line
from ..core.timeline import DAY, HOUR, Limits, Standing, retain
from .servers import has_records
from .snapshots import Line, SnapshotStore

_EVICTED = "jupyter_kernel_recovery: snapshot_quota is full, so a snapshot of %s was deleted."


@dataclass(frozen=True)
class Rules:
    days: float
    #: None if nothing is to be deleted for it.
    quota: int | None
    #: A server also keeps house for lines that have ended, whoever's they were. A program with no
    #: server has other settings than theirs, and so None here.
    state_dir: Path | None
    log: logging.Logger


@dataclass(frozen=True)
class Claims:
    """What this process knows and the disk may not."""

    #: The lines that it began, those that its kernels still use, and those with a writer.
    ours: frozenset[str]
    living: frozenset[str]
    busy: frozenset[str]
    #: How and when lines ended, until the disk is seen to say the same.
    ended: Mapping[str, tuple[Standing, float]]
    #: Ids of snapshots.
    discarded: frozenset[str]
    #: By kernel id: the snapshots that it was restored from, and has not saved again.
    in_use: Mapping[str, frozenset[str]]

    def mark(self, line: Line) -> Line:
        if line.name in self.living:
            line = line if line.standing is Standing.LIVING else line.marked(Standing.LIVING, 0)
        elif line.name in self.ended:
            line = line.marked(*self.ended[line.name])
        if self.discarded.isdisjoint(s.id for s in line.snapshots):
            return line
        gone = {s.id: replace(s, standing=Standing.DISCARDED) for s in line.snapshots}
        snapshots = (gone[s.id] if s.id in self.discarded else s for s in line.snapshots)
        return replace(line, snapshots=tuple(snapshots))


def tidy_line(store: SnapshotStore, name: str, rules: Rules, claims: Claims) -> Line | None:
    if line := store.read(name):
        limits = _limits(rules, claims)
        _delete(store, [claims.mark(line)], limits, rules, claims, sweep=True)
    return store.read(name)


def tidy_all(store: SnapshotStore, rules: Rules, claims: Claims) -> list[Line]:
    for name in claims.living:
        store.claim(name)
    on_disk = store.lines()
    lines = [_judge(store, claims.mark(line), rules, claims) for line in on_disk]
    asking = [line for line in lines if line.wanted and line.name in claims.living | claims.busy]
    limits, room = _limits(rules, claims), (rules.quota or math.inf) - sum(n.size for n in lines)
    wholes = ([s.id for s in line.snapshots if not s.info.partial] for line in asking)
    replaced = [snapshot_id for ids in wholes for snapshot_id in ids[1:]]
    replaced += [i for line in asking for i in claims.in_use.get(line.owner.kernel_id, ())]
    limits = replace(
        limits,
        room=room,
        wanted=tuple(size + 2 * MANIFEST_ROOM for line in asking for size in line.wanted),
        replaced=frozenset(replaced),
    )
    try:
        in_reach = [line for line in lines if _may_tidy(line, rules, claims)]
        changed = _delete(store, in_reach, limits, rules, claims)
    finally:
        for line in asking:
            store.answer_writer(line.name)
    return list(filter(None, (store.read(n.name) if n.name in changed else n for n in on_disk)))


def _limits(rules: Rules, claims: Claims) -> Limits:
    return Limits(time.time(), rules.days, in_use=frozenset().union(*claims.in_use.values()))


def _judge(store: SnapshotStore, line: Line, rules: Rules, claims: Claims) -> Line:
    """End a line whose program or server has gone without a word."""
    owner = line.owner
    if line.name in claims.ours:
        return line
    if program := owner.program:
        # Of another boot or container, only age can tell.
        has_gone = program.has_ended if program.is_here else line.idle > max(rules.days, 1) * DAY
        return line.marked(Standing.DISCARDED, 0) if has_gone else line
    # A server claims its lines every few seconds. This covers one whose records are gone too.
    is_overdue = line.standing is Standing.LIVING and owner.server and line.idle > HOUR
    if is_overdue and rules.state_dir and not has_records(rules.state_dir, owner.server):
        store.end(line.name, Standing.EARLIER)
    return line


def _may_tidy(line: Line, rules: Rules, claims: Claims) -> bool:
    if line.name in claims.ours or line.standing is Standing.DISCARDED:
        return True
    return rules.state_dir is not None and line.standing is not Standing.LIVING


def _delete(
    store: SnapshotStore,
    lines: list[Line],
    limits: Limits,
    rules: Rules,
    claims: Claims,
    *,
    sweep: bool = False,
) -> set[str]:
    """Returns the names of the lines that it has touched."""
    changed = set()
    keep = retain((snapshot for line in lines for snapshot in line.snapshots), limits)
    for line in lines:
        doomed = [snapshot.number for snapshot in line.snapshots if snapshot.id not in keep]
        has_ended = line.standing is not Standing.LIVING and line.name not in claims.busy
        # A dead server's writer may still be at work on its line's first snapshot.
        expects_none = doomed or line.name in claims.ours or limits.now - line.since > HOUR
        if has_ended and expects_none and len(doomed) == len(line.snapshots):
            store.remove(line.name)
            if retain(line.snapshots, replace(limits, room=math.inf)):
                whose = ", ".join(line.owner.notebooks) or f"kernel {line.owner.kernel_id}"
                rules.log.warning(_EVICTED, one_line(whose, 200))
        elif doomed or sweep or line.wanted:
            store.delete(line.name, doomed)
        else:
            continue
        changed.add(line.name)
    return changed
