"""The server's part of a restore into R: what to load, and the account of what came back."""

import zlib
from typing import Any

from ..protocol import Restore, Restored
from ..python.inkernel import manifest
from ..python.inkernel.chunks import CHUNK
from . import layout
from .layout import Entry
from .protocol import Load, LoadEnded

_NO_ROOM = "it would not fit in memory"
_NOT_PLAIN = "only plain data was loaded, because earlier restores crashed the kernel"
_KEPT = "the kernel already has this name, and it was kept"
_FAULT = (
    "An error of jupyter-kernel-recovery's own cut the restore short. It is in the server's log."
)


class RRestore:
    def __init__(self, order: Restore, runtime: str) -> None:
        self._order, self._runtime = order, runtime
        self._notes: list[str] = []
        self._name, self._body = "", dict[str, Any]()
        #: By name: the entries that are not loaded, and why.
        self._lost: dict[str, str] = {}
        self.checked_bytes = self.total_bytes = 0
        self.is_skipped = False

    def prepare(self) -> Load | None:
        """Blocks. Every byte is checked before R reads the first. None if nothing can be loaded."""
        for name in self._order.names:
            try:
                return self._prepare(name)
            except manifest.Refused as refusal:
                self._notes.append(f"A snapshot was refused: {refusal}.")
            except (KeyError, TypeError, ValueError):
                self._notes.append(f"A snapshot was refused: {name} is damaged.")
        return None

    def nothing(self, *notes: str) -> Restored:
        return Restored({"note": " ".join((*self._notes, *notes)) or None}, None, [], [])

    def account(self, ended: LoadEnded) -> Restored:
        if not ended.is_complete:
            return self.nothing(_FAULT)
        body, entries = self._body, self._body["variables"]
        failed = {**self._lost, **ended.lost}
        reasons = {**failed, **dict.fromkeys(ended.kept, _KEPT)}
        counted = [entry for entry in entries if entry.get("role") != layout.METADATA]
        back = [entry for entry in counted if entry["name"] not in reasons]
        missed = [{**e, "reason": reasons[e["name"]]} for e in entries if e["name"] in reasons]
        lost = [*sorted(missed, key=_rank), *body["lost"]]
        variables = {
            "as_of": body["as_of"],
            "restored": [entry["name"] for entry in back],
            "own": [e["name"] for e in sorted(back, key=lambda e: ("role" in e, _rank(e)))],
            "lost": [{key: e[key] for key in ("name", "reason", "cell", "cell_id")} for e in lost],
            "changed": self._changed(back, ended.kept),
            "settings": self._settings(ended, failed),
            "note": " ".join(self._notes) or None,
        }
        recall = {
            "runs": self._runs(),
            "fixed": [entry["name"] for entry in back if entry["fixed"]],
            "too_large": [e["name"] for e in missed if e["reason"].startswith(_NO_ROOM)],
            "kept": ended.kept,
            "has_secrets": body["session"]["has_secrets"],
        }
        unloaded = [entry["name"] for entry in entries if entry["name"] in failed]
        return Restored(variables, self._name, unloaded, ended.kept, recall)

    def _prepare(self, name: str) -> Load:
        order = self._order
        body = manifest.read(order.folder, name)
        if body["python"] != self._runtime:
            raise manifest.Refused(f"{name} was written by {body['python']}")
        if (version := body["r_version"]) != layout.VERSION:
            raise manifest.Refused(f"{name} has R format {version!r:.20}, not {layout.VERSION}")
        entries = layout.in_loading_order(body)
        self._name, self._body, self._lost = name, body, self._leave_out(entries)
        wanted = {at: entry for at, entry in enumerate(entries) if entry["name"] not in self._lost}
        self.total_bytes = sum(entry["memory"] for entry in wanted.values())
        self._check(list(wanted.values()))
        return Load(
            order.folder,
            name,
            entries=[
                {
                    "name": entry["name"],
                    "kind": layout.kind_of(entry),
                    "place": str(place),
                    "records": entry["records"],
                    "needs": entry.get("needs", []),
                }
                for place, entry in wanted.items()
            ],
            left_out=",".join(str(place) for place in range(len(entries)) if place not in wanted),
            skip=order.skip,
            spared=[entry["name"] for entry in body["lost"]],
            automatic=order.automatic,
            as_of=body["as_of"],
            count=order.count,
            runs=self._runs(),
            origins={
                entry["name"]: {"cell": entry["cell"], "cell_id": entry["cell_id"]}
                for entry in body["variables"]
            },
        )

    def _check(self, entries: list[Entry]) -> None:
        buffer = memoryview(bytearray(CHUNK))
        try:
            for digest, size, crc in manifest.chunks_of({"variables": entries}):
                if self.is_skipped:
                    return
                with layout.open_chunk(self._order.folder, digest) as file:
                    if file.readinto(buffer) != size or zlib.crc32(buffer[:size]) != crc:
                        raise manifest.Refused(f"chunk {digest[:12]} fails its check")
                self.checked_bytes += size
        except manifest.Refused as refusal:
            raise manifest.Refused(f"{self._name} is damaged ({refusal})") from None

    def _leave_out(self, entries: list[Entry]) -> dict[str, str]:
        lost = dict(self._order.skip)
        if self._order.plain:
            risky = (e for e in entries if not e.get("fixed") or e.get("role"))
            lost = {**{entry["name"]: _NOT_PLAIN for entry in risky}, **lost}
        sizes = {entry["name"]: entry["memory"] for entry in entries if entry["name"] not in lost}
        excess = sum(sizes.values()) - self._order.room
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            if excess > 0 and sizes[name] >= 2**20:
                excess -= sizes[name]
                lost[name] = f"{_NO_ROOM} ({sizes[name] / 2**20:.0f} MiB)"
        for entry in entries:
            for need in lost.keys() & set(entry.get("needs", ())):
                lost.setdefault(entry["name"], lost[need])
        return lost

    def _runs(self) -> list[dict[str, Any]]:
        keys = ("count", "cell_id", "outcome", "code")
        return [dict(zip(keys, run, strict=True)) for run in self._body["session"]["runs"]]

    def _changed(self, back: list[Entry], kept: list[str]) -> list[dict[str, str]]:
        own = {
            need: entry["name"]
            for entry in self._body["variables"]
            if entry["name"] in kept
            for need in entry.get("needs", ())
        }
        changed = []
        for entry in back:
            tied = sorted({own[need] for need in entry.get("needs", ()) if need in own})
            words = (
                f"it shared a part with the snapshot's `{name}`, not the kernel's" for name in tied
            )
            if reasons := [*entry["changes"], *words]:
                changed.append({"name": entry["name"], "reason": "; ".join(reasons)})
        return changed

    def _settings(self, ended: LoadEnded, failed: dict[str, str]) -> dict[str, Any]:
        pairs = [(entry["name"], entry["reason"]) for entry in self._body["session"]["unsaved"]]
        for entry in self._body["settings"]:
            reason = failed.get(entry["name"]) or "; ".join(entry.get("changes", ()))
            if reason and layout.kind_of(entry) != layout.SHARED:
                pairs.append((entry["name"], reason))
        pairs += ended.settings_lost.items()
        lost = {name.removeprefix(manifest.SETTING): reason for name, reason in pairs}
        return {
            "restored": [name for name in ended.settings if name not in lost],
            "lost": [{"name": name, "reason": reason} for name, reason in lost.items()],
        }


def _rank(entry: Entry) -> int:
    return manifest.rank(entry["memory"])
