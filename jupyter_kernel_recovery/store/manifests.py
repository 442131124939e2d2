"""What the server needs to know of a line's manifests. One is parsed only when it has changed."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from ..agents.python.inkernel import manifest
from ..agents.r import layout as r_layout
from ..core.health import Partial, SnapshotInfo, Unprotected
from ..core.message import Json, timestamp
from ..core.timeline import Snapshot
from ..core.wire import from_json
from .refusals import refusal_of

_MOST_NAMED = 200
_COMPARED = ("place", "outline")
_UNCOUNTED = (*manifest.UNCOUNTED, r_layout.METADATA)
_OPTED_OUT = (manifest.OPTED_OUT, r_layout.OPTED_OUT)


@dataclass(frozen=True)
class _Parsed:
    info: SnapshotInfo
    #: Of the manifest's own file.
    size: int
    runtime: str | None = None
    names: frozenset[str] = frozenset()
    missing: frozenset[str] = frozenset()
    chunks: dict[str, int] = field(default_factory=dict)
    hash_seed: int | None = None


class Manifests:
    """All of these methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, tuple[object, _Parsed]] = {}

    def snapshots(self) -> list[Snapshot]:
        """Newest first."""
        found, newer = [], set[str]()
        for name, parsed in self._read_all().items():
            own = sum(size for digest, size in parsed.chunks.items() if digest not in newer)
            newer.update(parsed.chunks)
            snapshot = Snapshot(
                parsed.info,
                self._folder.name,
                manifest.number_of(name),
                runtime=parsed.runtime,
                refusal=refusal_of(self._folder, name),
                names=parsed.names,
                missing=parsed.missing,
                own_bytes=parsed.size + own,
                hash_seed=parsed.hash_seed,
            )
            found.append(snapshot)
        return found

    def chunks(self, *, newest: int | None = None) -> set[str] | None:
        """Those that they refer to. None if one cannot be read, and so may refer to any."""
        parsed = list(self._read_all().values())[:newest]
        is_known = all(one.runtime for one in parsed)
        return {digest for one in parsed for digest in one.chunks} if is_known else None

    def _read_all(self) -> dict[str, _Parsed]:
        known: dict[str, tuple[object, _Parsed]] = {}
        for name in manifest.names(str(self._folder)):
            with contextlib.suppress(FileNotFoundError):
                status = (self._folder / name).stat()
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
                before = self._known.get(name)
                is_fresh = before is not None and before[0] == stamp and before[1].runtime
                parsed = before[1] if before and is_fresh else None
                known[name] = stamp, parsed or self._parse(name, status.st_size, status.st_mtime)
        self._known = known
        return {name: parsed for name, (_, parsed) in known.items()}

    def _parse(self, name: str, size: int, modified: float) -> _Parsed:
        identity = f"{self._folder.name}-{manifest.number_of(name)}"
        try:
            return _summary(manifest.read(str(self._folder), name, to_load=False), identity, size)
        except (manifest.Refused, ValueError, KeyError, TypeError):
            return _Parsed(SnapshotInfo(identity, 0, timestamp(modified), 0, 0), size)


def _summary(body: Json, identity: str, size: int) -> _Parsed:
    lost, session = list(map(_unprotected, body["lost"])), body.get("session", {})
    # Whether a module's other places have changed is known only beside a fresh import.
    unsaved = (piece for piece in session.get("unsaved", ()) if not piece["quiet"])
    settings = [
        _unprotected(piece) for piece in unsaved if (piece["where"] or [""])[0] not in _COMPARED
    ]
    seed = session.get("hash_seed")
    info = SnapshotInfo(
        id=identity,
        as_of=body["as_of"],
        time=body["time"],
        bytes=body["bytes"],
        variables=sum(entry.get("role") not in _UNCOUNTED for entry in body["variables"]),
        unprotected=tuple(lost[:_MOST_NAMED]),
        partial=from_json(Partial, body["partial"]) if body.get("partial") else None,
        unprotected_settings=tuple(settings[:_MOST_NAMED]),
    )
    return _Parsed(
        info,
        size,
        body["python"],
        names=frozenset(entry["name"] for entry in body["variables"]),
        missing=frozenset(entry.name for entry in lost if entry.reason not in _OPTED_OUT),
        chunks={digest: length for digest, length, _ in manifest.chunks_of(body)},
        hash_seed=seed if type(seed) is int and 0 < seed < 2**32 else None,
    )


def _unprotected(entry: Json) -> Unprotected:
    name = entry["name"].removeprefix(manifest.SETTING)
    return from_json(Unprotected, {**entry, "name": name, "reason": str(entry.get("reason"))})
