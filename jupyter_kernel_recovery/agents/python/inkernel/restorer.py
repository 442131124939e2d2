"""Loads a snapshot into the namespace. Every byte is checked before the first is unpickled."""

from __future__ import annotations

import pickle
from dataclasses import replace
from functools import partial
from typing import Any, Callable, NamedTuple

from . import manifest, process_state
from .descriptors import StaleNumbers
from .merging import Merge
from .namespace import Namespace
from .protocol import Restore, Restored
from .reading import Reader
from .reducers import CannotSave
from .saver import describe
from .unpicklers import NotPlain, PlainUnpickler, Unpickler, WaryUnpickler

_ENDS_IN_A_NAME = pickle.STACK_GLOBAL + pickle.MEMOIZE + pickle.STOP
_MOST_NAMED = 20


class _Loss(NamedTuple):
    reason: str
    #: No later try could bring the variable.
    is_final: bool = False


_SKIPPED = _Loss("the restore was skipped")
_KEPT = _Loss("the kernel already has this name, and it was kept")
_NOT_PLAIN = _Loss("only plain data was loaded, because earlier restores crashed the kernel")


class Restorer:
    def __init__(
        self, namespace: Namespace, order: Restore, on_variable: Callable[[str], None]
    ) -> None:
        """`on_variable` is told each name before it is loaded, so that a crash can be blamed."""
        self._namespace, self._order, self._on_variable = namespace, order, on_variable
        self._folder = order.folder
        self._reader = Reader(self._folder, lambda: self._skipped)
        self._merge = Merge({})
        self._loaded: dict[str, Any] = {}
        self._memos: dict[str, dict[int, Any]] = {}
        self._lost: dict[str, _Loss] = {}
        self._notes: list[str] = []
        self._skipped = False
        #: An interrupt may be raised now; at other times it would tear our own records.
        self.interruptible = False

    @property
    def done_bytes(self) -> int:
        return self._reader.done_bytes

    @property
    def total_bytes(self) -> int:
        return self._reader.total_bytes

    def skip(self) -> None:
        self._skipped = True

    def run(self) -> Restored:
        result = Restored({}, None, [], [])
        for name in self._order.names:
            try:
                body = manifest.read(self._folder, name)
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
        self._lost = self._leave_out(entries)
        # The first release recorded no descriptors.
        numbers = StaleNumbers(process.get("descriptors", {}))
        process_state.apply_imports(process)
        data = self._reader.read([entries[n] for n in entries if n not in self._lost], name)
        namespace, midway = self._namespace, body.get("partial") or {}
        goes_on = bool(midway) and self._order.goes_on
        untouched = namespace.as_of <= (body["as_of"] if goes_on else 0)
        apply = process_state.apply_surroundings if untouched else process_state.name_differences
        if problem := apply(process):
            self._notes.append(problem)
        own = namespace.bound_since(midway["cell"]) if goes_on else namespace.variables()
        self._merge = Merge({} if self._order.automatic else own)
        kept = self._load_all(entries, data, numbers, wary="descriptors" not in process)
        if untouched:
            process_state.apply_libraries(process)
            as_of = midway["cell"] if midway else body["as_of"]
            namespace.continue_from(as_of, max(as_of, self._order.count))
        if goes_on:
            self._clear_up(body, own)
        lost = {**self._lost, **dict.fromkeys(kept, _KEPT)}
        restored = [name for name in entries if name not in lost]
        if midway:
            self._explain_partial(body, restored)
        named = [
            {"name": n, "reason": lost[n].reason, "cell": e["cell"], "cell_id": e["cell_id"]}
            for n, e in entries.items()
            if n in lost
        ]
        variables = {
            "as_of": body["as_of"],
            "restored": restored,
            "lost": body["lost"] + named,
            "copies": [n for n, entry in entries.items() if entry["copy"] and n not in lost],
            "changed": [
                change
                for change in body.get("changed", ())
                if change["name"] in entries and change["name"] not in lost
            ],
            "partial": midway or None,
        }
        unloaded = [n for n in entries if n in lost and not (lost[n].is_final or lost[n] is _KEPT)]
        return Restored(variables, name, unloaded, kept)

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
        failed = {*self._lost, *(entry["name"] for entry in body["lost"])}
        older = [name for name in self._namespace.variables() if name not in own]
        for name in older:
            if name not in failed and name not in self._loaded:
                self._namespace.unbind(name, {})
        if left := [f"`{name}`" for name in older if name in failed]:
            self._notes.append(f"Still as before that cell: {', '.join(left[:_MOST_NAMED])}.")

    def _leave_out(self, entries: dict[str, dict[str, Any]]) -> dict[str, _Loss]:
        lost = {name: _Loss(why) for name, why in self._order.skip.items() if name in entries}
        sizes = {name: entry["memory"] for name, entry in entries.items() if name not in lost}
        excess = sum(sizes.values()) - self._order.room
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            if excess > 0 and sizes[name] >= 2**20:
                excess -= sizes[name]
                lost[name] = _Loss(f"it would not fit in memory ({sizes[name] / 2**20:.0f} MiB)")
        return lost

    def _load_all(
        self,
        entries: dict[str, dict[str, Any]],
        data: dict[str, list[Any] | str],
        numbers: StaleNumbers,
        *,
        wary: bool,
    ) -> list[str]:
        """Returns the names of which the kernel keeps another value."""
        namespace, merge, kept = self._namespace, self._merge, []
        before = namespace.shell.user_ns.copy()
        for name, entry in entries.items():
            loss = self._lost.get(name) or self._load(entry, data.pop(name), wary=wary)
            if not loss and (stale := numbers.why_lost(name, self._loaded[name])):
                loss = _Loss(stale, is_final=True)
            if loss:
                self._lost[name] = loss
            if not merge.has(name):
                if not loss:
                    # At once, since the loader of a later variable may use it as a global.
                    namespace.bind(name, self._loaded[name], entry["cell"], entry["cell_id"])
            elif loss or not merge.agrees(name, self._loaded[name]):
                kept.append(name)
        for name, cause in merge.mixed(kept, self._loaded, self._memos).items():
            if name not in self._lost:
                reason = f"it is tied to the snapshot's `{cause}`, and the kernel has its own"
                self._lost[name] = _Loss(reason)
                namespace.unbind(name, before)
        return kept

    def _load(self, entry: dict[str, Any], blobs: list[Any] | str, *, wary: bool) -> _Loss | None:
        name = entry["name"]
        if self._skipped:
            return _SKIPPED
        if isinstance(blobs, str):
            return _Loss(blobs)
        if missing := [other for other in entry["needs"] if other not in self._loaded]:
            is_final = any(self._lost[other].is_final for other in missing)
            return _Loss(f"it shares an object with `{missing[0]}`, which was lost", is_final)
        self._on_variable(name)
        unpickler = self._unpickler(name, blobs, wary=wary)
        try:
            try:
                self.interruptible = True
                value = unpickler.load()
            finally:
                self.interruptible = False
        except KeyboardInterrupt:
            return _SKIPPED if self._skipped else _Loss("loading it hangs")
        except NotPlain:
            return _NOT_PLAIN
        except CannotSave as reason:
            return _Loss(str(reason), is_final=True)
        except BaseException as error:
            return _Loss(f"it could not be loaded: {describe(error)}")
        self._loaded[name] = value
        if entry["exports"]:
            self._memos[name] = unpickler.memo.copy()
        return None

    def _unpickler(self, name: str, blobs: list[Any], *, wary: bool) -> Unpickler:
        kind = Unpickler
        if self._order.plain:
            kind = PlainUnpickler
        # A pickle that ends as it names a class has made no object of it.
        elif wary and not blobs[0].endswith(_ENDS_IN_A_NAME):
            kind = WaryUnpickler
        unpickler = kind(self._reader.as_file(blobs[0]), buffers=blobs[1:])
        unpickler.resolve = partial(self._resolve, name)
        unpickler.own_classes = self._merge.own_classes
        return unpickler

    def _resolve(self, name: str, reference: Any) -> Any:
        if isinstance(reference, str):
            return self._namespace.singleton(reference)
        holder, index = reference
        value = self._loaded[holder] if index is None else self._memos[holder][index]
        self._merge.note(name, holder, value)
        return value
