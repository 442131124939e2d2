"""Loads a snapshot into the kernel. Every byte is checked before the first is unpickled."""

from __future__ import annotations

import sys
import types
from dataclasses import replace
from typing import Any, Callable

from . import manifest, process_state
from .descriptors import StaleNumbers
from .loading import Loader, Loss
from .merging import Merge
from .namespace import Namespace
from .opt_out import OPT_OUT
from .protocol import Restore, Restored
from .session import runs
from .session.reviving import Reviver
from .session.survey import Session

_MOST_NAMED = 20
_NO_ROOM = "it would not fit in memory"
_FIXED = (type(None), bool, int, float, complex, str, bytes, range, types.FunctionType)
_KEPT = Loss("the kernel already has this name, and it was kept")


class Restorer:
    def __init__(
        self,
        namespace: Namespace,
        session: Session,
        order: Restore,
        on_entry: Callable[[str], None],
    ) -> None:
        self._namespace, self._session, self._order = namespace, session, order
        self._loader = Loader(order, namespace.singleton, on_entry)
        self._notes: list[str] = []

    @property
    def progress(self) -> tuple[int, int]:
        """The bytes that are done, and all."""
        return self._loader.reader.done_bytes, self._loader.reader.total_bytes

    @property
    def is_interruptible(self) -> bool:
        return self._loader.interruptible

    def skip(self) -> None:
        self._loader.is_skipped = True

    def run(self) -> Restored:
        result = Restored({}, None, [], [])
        for name in self._order.names:
            try:
                body = manifest.read(self._order.folder, name)
                if body["python"] != manifest.PYTHON:
                    raise manifest.Refused(f"{name} was written by {body['python']}")
                result = self._restore(body, name)
                break
            except manifest.Refused as refusal:
                self._notes.append(f"A snapshot was refused: {refusal}.")
        return replace(
            result, variables={**result.variables, "note": " ".join(self._notes) or None}
        )

    def _restore(self, body: dict[str, Any], name: str) -> Restored:
        entries, process = {entry["name"]: entry for entry in body["variables"]}, body["process"]
        namespace, loader, midway = self._namespace, self._loader, body.get("partial") or {}
        everything = [*body["variables"], *body.get("settings", ())]
        loader.lost = self._leave_out(everything)
        # The first release recorded no descriptors.
        numbers = StaleNumbers(process.get("descriptors", {}))
        process_state.apply_imports(process)
        goes_on = bool(midway) and self._order.goes_on
        untouched = namespace.as_of <= (body["as_of"] if goes_on else 0)
        apply = process_state.apply_surroundings if untouched else process_state.name_differences
        # Before the read, whose import of NumPy must see the environment.
        problem = apply(process)
        loader.read(everything, name)
        self._notes += filter(None, [problem])
        own = namespace.bound_since(midway["cell"]) if goes_on else namespace.variables()
        merge = Merge({} if self._order.automatic else own)
        reviver = Reviver(self._session, body, loader, may_write=untouched)
        closed = {*reviver.replaced, *(() if untouched else sys.modules)}
        loader.prepare(merge, closed, is_wary="descriptors" not in process)
        with reviver.around_variables():
            kept = self._load_all(entries, merge, numbers)
        if untouched:
            as_of = midway["cell"] if midway else body["as_of"]
            namespace.continue_from(as_of, max(as_of, self._order.count))
        missing = {*loader.lost, *(entry["name"] for entry in body["lost"])}
        settings = reviver.after_variables(missing - namespace.shell.user_ns.keys())
        if untouched:
            process_state.apply_libraries(process)
        if goes_on:
            self._clear_up(body, own)
        lost = {n: loss for n, loss in loader.lost.items() if n in entries}
        lost.update(dict.fromkeys(kept, _KEPT))
        variables = self._account(body, lost, reviver.replaced)
        if midway:
            self._explain_partial(body, variables["restored"])
        unloaded = [n for n in entries if n in lost and not (lost[n].is_final or lost[n] is _KEPT)]
        variables.update(settings=settings, partial=midway or None)
        ran = runs.of_snapshot(body)
        if untouched:
            self._session.runs.record = ran
        return Restored(variables, name, unloaded, kept, self._recall(ran, reviver, variables))

    def _recall(
        self, ran: list[list[Any]], reviver: Reviver, account: dict[str, Any]
    ) -> dict[str, Any]:
        present, inputs, lost = self._namespace.variables(), reviver.inputs(), account["lost"]
        return {
            "runs": [
                {"count": count, "cell_id": cell_id, "outcome": outcome, "code": inputs.get(count)}
                for count, cell_id, outcome in ran
            ],
            "fixed": [name for name, value in present.items() if _is_fixed(value)],
            "too_large": [each["name"] for each in lost if each["reason"].startswith(_NO_ROOM)],
            "kept": [each["name"] for each in lost if each["name"] in present],
            "redoable": reviver.redoable,
            "has_secrets": OPT_OUT in present,
        }

    def _account(
        self, body: dict[str, Any], lost: dict[str, Loss], replaced: dict[str, str]
    ) -> dict[str, Any]:
        """The user's data comes first, and the largest of it."""
        loader, entries = self._loader, body["variables"]
        back = {entry["name"]: entry for entry in entries if entry["name"] not in lost}
        counted = [e for e in back.values() if e.get("role") not in manifest.UNCOUNTED]
        own = [entry for entry in counted if entry.get("role") != "import"]
        failed = [{**e, "reason": lost[e["name"]].reason} for e in entries if e["name"] in lost]
        missed = [{"bytes": 0, **entry} for entry in body["lost"]]
        missed += (entry for entry in failed if entry.get("role") != "spent")
        changed = [change for change in body.get("changed", ()) if change["name"] in back]
        for module, reason in replaced.items():
            users = (e["name"] for e in counted if module in loader.modules.get(e["name"], ()))
            changed += ({"name": name, "reason": reason} for name in users)
        return {
            "as_of": body["as_of"],
            "restored": [entry["name"] for entry in counted],
            "own": [entry["name"] for entry in sorted(own, key=lambda e: ("role" in e, _rank(e)))],
            "imports": [n for n, entry in back.items() if entry.get("role") in ("import", "star")],
            "lost": [
                {key: entry[key] for key in ("name", "reason", "cell", "cell_id")}
                for entry in sorted(missed, key=_rank)
            ],
            "copies": [e["name"] for e in counted if e["copy"] or e["name"] in loader.copies],
            "changed": changed,
        }

    def _explain_partial(self, body: dict[str, Any], restored: list[str]) -> None:
        notes = self._notes
        if local := [f"`{name}`" for name in body["locals"] if name in restored]:
            names = ", ".join(local[:_MOST_NAMED]) + ", …" * (len(local) > _MOST_NAMED)
            notes.append(f"Local variables are back under their function's name: {names}.")
        notes += body["cautions"]
        if self._order.goes_on and self._namespace.as_of > body["partial"]["cell"]:
            notes.append("What later cells changed in place, in these variables, is undone.")
        if any(entry["reason"] == "an open file" for entry in body["lost"]):
            notes.append(
                "A file that the cell was writing may hold less, or more, than this state."
            )

    def _clear_up(self, body: dict[str, Any], own: dict[str, Any]) -> None:
        """What is left of the state from before a partial snapshot's cell."""
        failed = {*self._loader.lost, *(entry["name"] for entry in body["lost"])}
        older = [name for name in self._namespace.variables() if name not in own]
        for name in older:
            if name not in failed and name not in self._loader.values:
                self._namespace.unbind(name, {})
        if left := [f"`{name}`" for name in older if name in failed]:
            self._notes.append(f"Still as before that cell: {', '.join(left[:_MOST_NAMED])}.")

    def _leave_out(self, entries: list[dict[str, Any]]) -> dict[str, Loss]:
        lost = {name: Loss(why) for name, why in self._order.skip.items()}
        sizes = {entry["name"]: entry["memory"] for entry in entries if entry["name"] not in lost}
        excess = sum(sizes.values()) - self._order.room
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            if excess > 0 and sizes[name] >= 2**20:
                excess -= sizes[name]
                lost[name] = Loss(f"{_NO_ROOM} ({sizes[name] / 2**20:.0f} MiB)")
        return lost

    def _load_all(
        self, entries: dict[str, dict[str, Any]], merge: Merge, numbers: StaleNumbers
    ) -> list[str]:
        """Returns the names of which the kernel keeps another value."""
        namespace, loader, kept = self._namespace, self._loader, []
        before = namespace.shell.user_ns.copy()
        for name, entry in entries.items():
            loss = loader.load(entry)
            if not loss and (stale := numbers.why_lost(name, loader.values[name])):
                loss = loader.lost[name] = Loss(stale, is_final=True)
            if not merge.has(name):
                if not loss:
                    # At once, since the loader of a later variable may use it as a global.
                    namespace.bind(name, loader.values[name], entry["cell"], entry["cell_id"])
            elif loss or not merge.agrees(name, loader.values[name]):
                kept.append(name)
        for name, cause in merge.mixed(kept, loader.values, loader.memos).items():
            if name not in loader.lost:
                reason = f"it is tied to the snapshot's `{cause}`, and the kernel has its own"
                loader.lost[name] = Loss(reason)
                namespace.unbind(name, before)
        return kept


def _is_fixed(value: Any) -> bool:
    parts = value if type(value) is tuple and len(value) <= _MOST_NAMED else [value]
    return all(type(part) in _FIXED for part in parts)


def _rank(entry: dict[str, Any]) -> int:
    return manifest.rank(entry["bytes"] if "bytes" in entry else manifest.size_of(entry))
