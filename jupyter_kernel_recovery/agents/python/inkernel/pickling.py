"""Writes one value after another, each as a pickle of its own.

An object that an earlier pickle holds is written as a reference to that pickle's memo. So identity
holds across values, while one that fails costs only what needs it.
"""

from __future__ import annotations

import importlib.util
import math
import os
import pickle
import re
import sys
import types
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from . import outside, reducers, retries
from .chunks import BlobWriter, ChunkStore, NoSnapshot, OverQuota, blob_size
from .inline import trust
from .libraries import table
from .libraries.contract import Library, Reducer, Save
from .manifest import OPTED_OUT
from .namespace import Namespace
from .objects import caches, inert, sets, stand_ins
from .objects.recipe import Recipe
from .reasons import why_not_saved
from .reducers import CannotSave
from .references import ATOMS, References
from .trials import Trials, key_of
from .watcher import Watcher

#: Immutable: shared only when they are named, or large enough to matter.
_IMMUTABLE = frozenset((str, bytes, tuple, frozenset))
#: What a Python object takes beyond its pickle, for the estimate of a restore's memory.
_OBJECT_BYTES = 40
TOO_LARGE = "it is large, and no variable held it"
UNWANTED = "it is part of a plot"

Reduce = Callable[[Any], Any]


@dataclass(frozen=True)
class Terms:
    #: A part that cannot be saved gives way to a stand-in.
    may_mend: bool = False
    most_bytes: float = math.inf
    #: Packages whose objects are not worth the time.
    but: tuple[str, ...] = ()
    secret_texts: re.Pattern[bytes] | None = None


def load_cloudpickle(path: str) -> Any:
    """Load the server's copy under a name of ours, so that the user's own is not shadowed."""
    name = "_jupyter_kernel_recovery_cloudpickle"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


class Pickling:
    def __init__(
        self,
        namespace: Namespace,
        store: ChunkStore,
        cloudpickle: Any,
        watcher: Watcher,
        *,
        prepared: dict[Library, Any],
    ) -> None:
        self._user_ns, self._store, self._watcher = namespace.shell.user_ns, store, watcher
        self._secret = namespace.opted_out()
        known = (prepared, namespace.cell_of, watcher, self._note_memory)
        save = Save(namespace.variables(), self._secret, [], self._note_change, *known)
        self._reducers = table.reducers(save)
        self.trials = Trials()
        #: Why a class is refused, by `trials.key_of`.
        self.tried: dict[str, str] = {}
        #: The index of the variable that is being saved, or the key of the setting.
        self.owner: int | str = -1
        self.references = References(namespace)
        #: For each class that is not refused: its library, that one's reducer, and our own.
        self._accepted: dict[type, tuple[Library, Reducer | None, Reduce | None]] = {}
        self._their_globals: dict[int, Any] = {}
        self._slots_left = sets.MOST_IN_ALL
        # The rest is about the pickle that is being made.
        self._entry: dict[str, Any] = {}
        self._root = self._current = None
        self._seen: dict[int, str] = {}
        self._changes: dict[str, None] = {}
        self._replaced: list[int] = []
        self._more_memory, self._may_share, self._plain_so_far = 0, True, True
        self._is_mending, self._terms, self._bytes_left = False, Terms(), 0.0
        self._make_picklers(cloudpickle.Pickler)

    def close(self) -> None:
        """Let go of the user's objects now. It is in cycles, which only the collector would end."""
        for held in (self._their_globals, self.references.fixed, vars(self.references), vars(self)):
            held.clear()

    def keep_secret(self, value: Any) -> None:
        """From now on, what holds this object is refused."""
        if self.references.has_identity(value) and not self.references.holds(value):
            self.references.write_as(value, Recipe(_refuse_secret, value))

    def is_whole_so_far(self) -> bool:
        """No part of this value has had to give way."""
        return not self._is_mending

    def dump(self, entry: dict[str, Any], value: Any, terms: Terms) -> list[str]:
        """Completes the entry, and returns how the value will differ. Raises CannotSave."""
        self._terms = terms
        kind: type = type(value)
        may_mend = terms.may_mend and not stand_ins.is_indivisible(kind)
        for self._is_mending in (False, True):
            self._store.begin_variable(entry["name"])
            try:
                self._dump(entry, value)
                break
            except NoSnapshot:
                raise
            except BaseException as error:
                self._store.abandon_variable()
                reason = self._explain(error, value)
                if self._is_mending or not may_mend or isinstance(error, OverQuota):
                    raise CannotSave(reason) from None
        return list(self._changes)

    def _dump(self, entry: dict[str, Any], value: Any) -> None:
        name, write = entry["name"], partial(self._write, entry, value)
        pickler, objects = retries.write_whole(write, entry, self._store, self._watcher)
        buffers = sum(blob_size(blob, zeros=False) for blob in entry["buffers"]) + self._more_memory
        entry["memory"] = buffers + 2 * blob_size(entry["pickle"]) + objects * _OBJECT_BYTES
        entry["needs"] = tuple(entry["needs"])
        for key in self._replaced:
            self._seen.pop(key, None)
        self.references.add_parts(name, self._seen, pickler, objects)
        self.references.add_root(name, value, next(iter(self._changes), None))

    def _write(self, entry: dict[str, Any], value: Any) -> tuple[Any, int]:
        entry.update(buffers=(), needs=(), copy=False)
        self._entry, self._root, self._may_share, self._plain_so_far = entry, value, True, True
        for record in (self._seen, self._changes, self._replaced):
            record.clear()
        self._bytes_left, self._more_memory = self._terms.most_bytes, 0
        file = _Checked(self._store, self._watcher.scratch, self._admit)
        made = self._pickle(value, file)
        if self._watcher.attempted():
            # It got past the refusal, and may have left out what it could not reach.
            raise CannotSave
        entry["pickle"] = file.finish()
        return made

    def _make_picklers(self, base: Any) -> None:
        """`persistent_id` runs for each object, so it reads closures and not attributes."""
        references, seen = self.references, self._seen
        holders, roots, fixed = references.holders, references.roots, references.fixed
        pickling, name, objects = self, "", 0
        their_globals = self._their_globals

        class Pickler(base):  # type: ignore[misc]
            def persistent_id(self, value: Any) -> Any:
                nonlocal objects
                objects += 1
                kind = type(value)
                if kind in ATOMS:
                    return None
                key = id(value)
                if key in fixed:
                    return fixed[key]
                if key in roots or key in holders:
                    return pickling._refer(value)
                if (kind is set or kind is frozenset) and pickling._keeps_order(value):
                    return fixed[key]
                if kind not in _IMMUTABLE or len(value) > 1024:
                    seen[key] = name
                return None

            def reducer_override(self, value: Any) -> Any:
                if pickling._is_mending and value is not pickling._root:
                    return pickling._reduce_part(self, value)
                reduction = pickling._reduce(value)
                return super().reducer_override(value) if reduction is NotImplemented else reduction

        class Prober(base):  # type: ignore[misc]
            """Finds whether all of a part can be saved, and writes nothing."""

            def persistent_id(self, value: Any) -> Any:
                key = id(value)
                is_known = key in fixed or key in roots or key in holders or key in seen
                return 0 if is_known and value is not self.part else None

            def reducer_override(self, value: Any) -> Any:
                reduction = pickling._reduce(value)
                return super().reducer_override(value) if reduction is NotImplemented else reduction

        def dump(value: Any, file: BlobWriter) -> tuple[Any, int]:
            nonlocal name, objects
            name, objects = self._entry["name"], 0
            pickler = Pickler(file, protocol=5, buffer_callback=self._store_buffer)
            # So that the functions of a script that was `%run` still share their globals.
            pickler.globals_ref = their_globals
            # cloudpickle's own would disguise a RecursionError.
            pickle.Pickler.dump(pickler, value)
            return pickler, objects

        def probe(part: Any) -> None:
            file = types.SimpleNamespace(write=lambda _: self._store.tick())
            prober = Prober(file, protocol=5, buffer_callback=lambda b: not self._describe(b))
            prober.part = part
            prober.dump(part)

        self._pickle: Callable[[Any, BlobWriter], tuple[Any, int]] = dump
        self._probe, self._usual = probe, base.reducer_override

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        self._watcher.tick()
        if kind is Recipe:
            return value.reduction()
        self._watcher.keep(value)
        if kind in inert.KINDS and (made := inert.reduce(value, is_variable=value is self._root)):
            return made
        library, reducer, ours = self._accepted.get(kind) or self._accept(kind, value)
        self._current = value
        if self._terms.but and str(kind.__module__).startswith(self._terms.but):
            raise CannotSave(UNWANTED)
        if self._watcher.is_enforced and not (reducer and reducer.reopens):
            self.trials.consider(value, self.owner)
        self._plain_so_far &= library.is_plain or kind.__module__ == "__main__"
        self._may_share &= library.may_share_arrays
        if not reducer:
            return ours(value) if ours else NotImplemented
        reduction, copied = reducer.reduce(value, may_share=self._may_share)
        # How a library arranges its own arrays is not worth a word to the user.
        self._entry["copy"] |= copied and (self._plain_so_far or reducer.is_named(value))
        return reduction

    def _reduce_part(self, pickler: Any, value: Any) -> Any:
        """As `_reduce`, but it goes on as the pickler would, to see whether that fails."""
        kind: type = type(value)
        if self._watcher.attempted():
            # By the whole value's own code, so no part is to blame.
            raise CannotSave
        try:
            if kind is not Recipe and stand_ins.is_indivisible(kind):
                self._probe(value)
            reduction = self._reduce(value)
            if reduction is NotImplemented:
                reduction = self._usual(pickler, value)
            if reduction is NotImplemented and not issubclass(kind, (type, types.FunctionType)):
                registered = pickler.dispatch_table.get(kind)
                reduction = registered(value) if registered else value.__reduce_ex__(5)
            if self._watcher.attempted():
                raise CannotSave
        except (NoSnapshot, RecursionError, MemoryError):
            raise
        except BaseException as error:
            is_closed = inert.is_closed_file(value)
            reason = "a closed file" if is_closed else self._explain(error, value)
            self._current = value
            if not table.is_spent(value):
                self._note_change(stand_ins.change(reason))
            self._replaced.append(id(value))
            return stand_ins.StandIn, (kind.__name__, reason)
        return reduction

    def _accept(self, kind: type, value: Any) -> tuple[Library, Reducer | None, Reduce | None]:
        reducer = next((each for each in self._reducers if issubclass(kind, each.types)), None)
        if not (reducer and reducer.reopens):
            tried = self.tried and self.tried.get(key_of(kind))
            if (
                reason := table.refusal(kind)
                or table.class_refusal(kind)
                or outside.why_stale(kind)
                or tried
                or (self._watcher.is_inline and trust.refusal(kind, value))
            ):
                raise CannotSave(reason, value)
        library = table.library_of(kind)
        salt = self._watcher.salt
        ours = reducers.reducer(kind, self._user_ns, self._secret, self._note_change, salt)
        if self._watcher.is_inline and not ours:
            ours = trust.reducer(kind)
        if kind is stand_ins.StandIn:
            ours = self._reduce_stand_in
        elif issubclass(kind, type):
            ours = partial(_unless_refused, ours)
        elif kind is caches.CACHED:
            ours = self._reduce_cached
        self._accepted[kind] = library, reducer, ours
        return library, reducer, ours

    def _reduce_stand_in(self, value: Any) -> Any:
        if value is not self._root:
            self._note_change(stand_ins.change_of(value))
        return NotImplemented

    def _reduce_cached(self, value: Any) -> Any:
        """A result that is left out is computed again, which a stand-in would prevent."""
        return reducers.reduce_cached(value, with_results=not self._is_mending)

    def _keeps_order(self, value: Any) -> bool:
        size = sets.table_size(value)
        if not 0 < size <= min(sets.MOST_SLOTS, self._slots_left):
            return False
        self._slots_left -= size
        self.references.write_as(value, Recipe(sets.reduce, value))
        return True

    def _describe(self, buffer: pickle.PickleBuffer) -> dict[str, Any]:
        described: dict[str, Any] = {"array": None}
        for reducer in self._reducers:
            described.update(reducer.describe_buffer(buffer))
        return described

    def _store_buffer(self, buffer: pickle.PickleBuffer) -> None:
        described, entry = self._describe(buffer), self._entry
        if buffer.raw().nbytes > 4 * self._store.quota:
            raise OverQuota
        if pieces := next(filter(None, (each.pieces(buffer) for each in self._reducers)), None):
            blob = self._store.put_pieces(map(self._admit, pieces))
        else:
            blob = self._store.put(self._admit(buffer.raw()))
        entry["buffers"] = entry["buffers"] or []
        entry["buffers"].append({**blob, **described})

    def _admit(self, data: Any) -> Any:
        if self._terms.secret_texts and self._terms.secret_texts.search(data):
            _refuse_secret(data)
        self._bytes_left -= memoryview(data).nbytes
        if self._bytes_left < 0:
            raise CannotSave(TOO_LARGE)
        return data

    def _note_memory(self, size: int) -> None:
        self._more_memory += size

    def _note_change(self, reason: str) -> None:
        self._changes[reason] = None
        self.references.note_flaw(self._current, reason)

    def _refer(self, value: Any) -> tuple[str, int | None] | None:
        if reference := self.references.refer(value):
            entry = self._entry
            entry["needs"] = entry["needs"] or {}
            entry["needs"][reference[0]] = None
            if flaw := self.references.flaw_in(value):
                self._changes[flaw] = None
        return reference

    def _explain(self, error: BaseException, value: Any) -> str:
        attempt = self._watcher.attempted()
        self._watcher.forget_attempt()
        return why_not_saved(error, attempt, value, self._current)


class _Checked(BlobWriter):
    def __init__(
        self, store: ChunkStore, scratch: str | None, admit: Callable[[Any], object]
    ) -> None:
        super().__init__(store)
        self._scratch, self._admit = scratch and os.fsencode(scratch), admit

    def write(self, data: Any) -> None:
        self._admit(data)
        # Larger pieces are single values, and a format such as zip may note where it was made.
        if self._scratch and type(data) is bytes and len(data) < 2**17 and self._scratch in data:
            raise CannotSave("its pickle refers to a temporary file")
        super().write(data)


def _unless_refused(reduce: Any, kind: type) -> Any:
    if reason := table.class_refusal(kind):
        raise CannotSave(reason, kind)
    return reduce(kind)


def _refuse_secret(_: Any) -> Any:
    raise CannotSave(f"it holds something that is {OPTED_OUT}")
