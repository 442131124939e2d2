"""`incidents` and `snapshots`: what is on disk, with no server needed."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ..core.incident import Incident
from ..core.sizes import format_size
from ..core.text import one_line
from ..core.timeline import Standing
from ..core.wire import to_json
from ..settings.options import KernelRecovery
from ..store.disk import Disk
from ..store.journal import Journal
from ..store.servers import ServerRecords
from ..store.snapshots import Line, SnapshotStore
from .report import Report, Trouble, table

T = TypeVar("T")

_disk = Disk(logging.getLogger(__name__))


def _pick(things: Mapping[str, T], start: str, kind: str) -> T:
    found = [thing for key, thing in things.items() if start and key.startswith(start)]
    if len(found) != 1:
        raise Trouble(
            f"{'More than one' if found else 'No'} {kind} has an id that starts with {start!r}."
        )
    return found[0]


def incidents(settings: KernelRecovery, wanted: str | None) -> Report:
    found = [entry.incident for entry in Journal(Path(settings.state_dir), _disk).scan()]
    if wanted is not None:
        incident = _pick({incident.id: incident for incident in found}, wanted, "incident")
        return Report(to_json(incident), _describe(incident))
    rows = [
        (
            i.id[:8],
            i.time[:19] + "Z",
            i.cause.value,
            i.certainty.value,
            one_line(", ".join(i.paths) or i.kernel_name),
        )
        for i in found
    ]
    lines = table([("ID", "TIME", "CAUSE", "CERTAINTY", "WHERE"), *rows])
    return Report(
        {"incidents": to_json(found)},
        lines if found else [f"No incidents in {settings.state_dir}."],
    )


def _describe(incident: Incident) -> list[str]:
    facts = {
        "id": incident.id,
        "time": incident.time,
        "cause": f"{incident.cause.value} ({incident.certainty.value})",
        "kernel": f"{incident.kernel_name}, generation {incident.generation}, pid {incident.pid}",
        "paths": ", ".join(incident.paths),
        "recovery": f"{incident.recovery.state.value} {incident.recovery.reason or ''}",
    }
    sections = {
        "Evidence": "\n".join(incident.evidence),
        "Notice": incident.notice,
        "Traceback": incident.traceback,
        "End of stderr": incident.stderr_tail.strip(),
    }
    lines = [
        incident.summary,
        incident.advice,
        "",
        *table([(k, one_line(v)) for k, v in facts.items() if v]),
    ]
    return lines + [f"\n{title}:\n{text}" for title, text in sections.items() if text]


def _in_use(settings: KernelRecovery) -> dict[str, tuple[Line, bool]]:
    records = ServerRecords(Path(settings.state_dir), _disk, "")

    def in_use(line: Line) -> bool:
        program = line.owner.program
        ended = program.has_ended if program else records.has_died(line.owner.server)
        return line.standing is Standing.LIVING and not ended

    store = SnapshotStore(Path(settings.snapshot_dir), _disk)
    return {line.name: (line, in_use(line)) for line in store.lines()}


def snapshots(settings: KernelRecovery) -> Report:
    """One row for each line, with its newest snapshot."""
    data, rows = [], []
    for name, (line, in_use) in _in_use(settings).items():
        if newest := next((snapshot for snapshot in line.snapshots if snapshot.runtime), None):
            info, notebooks = newest.info, line.owner.notebooks
            about = {"id": name, "python": newest.runtime, "notebooks": notebooks, "in_use": in_use}
            data.append({**to_json(info), **about, "bytes": line.size})
            when = info.time[:19] + "Z"
            where = one_line(", ".join(notebooks) or line.owner.kernel_name)
            size, used = format_size(line.size), "yes" if in_use else "no"
            rows.append((name[:8], when, f"[{info.as_of}]", size, used, where))
    lines = table([("ID", "TIME", "AS OF", "SIZE", "IN USE", "WHERE"), *rows])
    return Report(
        {"snapshots": data}, lines if rows else [f"No snapshots in {settings.snapshot_dir}."]
    )


def remove_snapshots(settings: KernelRecovery, ids: Sequence[str], *, everything: bool) -> Report:
    if bool(ids) == everything:
        raise Trouble("Give the ids of the snapshots to remove, or else --all.")
    known, store = _in_use(settings), SnapshotStore(Path(settings.snapshot_dir), _disk)
    singles = {s.id: (s, in_use) for line, in_use in known.values() for s in line.snapshots}
    starts = [start for start in ids if start not in singles]
    chosen = list(known.values()) if everything else [_pick(known, s, "snapshot") for s in starts]
    removed, kept = list[str](), list[str]()
    # An id of the REST API names one snapshot, and not its whole line.
    for snapshot, in_use in (singles[one] for one in ids if one in singles):
        if not in_use:
            store.delete(snapshot.line, [snapshot.number])
        (kept if in_use else removed).append(snapshot.id)
    for line, in_use in chosen:
        if not in_use:
            store.remove(line.name)
        (kept if (store.root / line.name).exists() else removed).append(line.name)
    lines = [f"Removed {name}" for name in removed]
    lines += [f"Kept {name}: a kernel is using it, or it cannot be removed." for name in kept]
    return Report(
        {"removed": removed, "kept": kept}, lines or ["Nothing to remove."], everything or not kept
    )
