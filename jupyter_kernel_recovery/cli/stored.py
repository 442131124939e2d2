"""`incidents` and `snapshots`: what is on disk, with no server needed."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ..agents.python.inkernel.manifest import folder_size
from ..core.incident import Incident
from ..core.sizes import format_size
from ..core.text import one_line
from ..core.wire import to_json
from ..settings.options import KernelRecovery
from ..store.disk import Disk
from ..store.journal import Journal
from ..store.servers import ServerRecords
from ..store.snapshots import SnapshotStore, Stored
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


def _in_use(settings: KernelRecovery) -> dict[str, tuple[Stored, bool]]:
    records = ServerRecords(Path(settings.state_dir), _disk, "")

    def in_use(stored: Stored) -> bool:
        program = stored.owner.program
        ended = program.has_ended if program else records.has_died(stored.owner.server)
        return stored.retired is None and not ended

    store = SnapshotStore(Path(settings.snapshot_dir), _disk)
    return {stored.folder.name: (stored, in_use(stored)) for stored in store.list()}


def snapshots(settings: KernelRecovery) -> Report:
    data, rows = [], []
    for name, (stored, in_use) in _in_use(settings).items():
        if info := stored.info:
            size, notebooks = folder_size(str(stored.folder)), stored.owner.notebooks
            about = {"id": name, "python": stored.python, "notebooks": notebooks, "in_use": in_use}
            data.append({**about, **to_json(info), "bytes": size})
            where = one_line(", ".join(notebooks) or stored.owner.kernel_name)
            rows.append(
                (
                    name[:8],
                    info.time[:19] + "Z",
                    f"[{info.as_of}]",
                    format_size(size),
                    "yes" if in_use else "no",
                    where,
                )
            )
    lines = table([("ID", "TIME", "AS OF", "SIZE", "IN USE", "WHERE"), *rows])
    return Report(
        {"snapshots": data}, lines if rows else [f"No snapshots in {settings.snapshot_dir}."]
    )


def remove_snapshots(settings: KernelRecovery, ids: Sequence[str], *, everything: bool) -> Report:
    if bool(ids) == everything:
        raise Trouble("Give the ids of the snapshots to remove, or else --all.")
    known, store = _in_use(settings), SnapshotStore(Path(settings.snapshot_dir), _disk)
    chosen = [_pick(known, start, "snapshot") for start in ids] or list(known.values())
    removed, kept = list[str](), list[str]()
    for stored, in_use in chosen:
        if not in_use:
            store.remove(stored.folder)
        (kept if stored.folder.exists() else removed).append(stored.folder.name)
    lines = [f"Removed {name}" for name in removed]
    lines += [f"Kept {name}: a kernel is using it, or it cannot be removed." for name in kept]
    return Report(
        {"removed": removed, "kept": kept}, lines or ["Nothing to remove."], everything or not kept
    )
