"""Turns a namespace into a snapshot, one pickle for each variable.

An object that an earlier variable's pickle holds is written as a reference to that pickle's memo.
So identity holds across variables, while a variable that fails costs only what needs it.
"""

from __future__ import annotations

import enum
import errno
import importlib.util
import io
import os
import pickle
import sys
import types
from dataclasses import dataclass, field
from typing import Any, Callable

from . import manifest, outside
from .chunks import BlobWriter, ChunkStore, NoSnapshot, OverQuota, blob_size
from .entries import Entries
from .libraries import table
from .libraries.contract import Library, Reducer, Save
from .memos import Memos
from .namespace import Namespace
from .reducers import CannotSave, reduce_code
from .sandbox import policy
from .trials import Trials, key_of

#: Values with no identity worth keeping.
_ATOMS = frozenset((type(None), bool, int, float, complex, types.CodeType, pickle.PickleBuffer))
#: Immutable: shared only when they are named, or large enough to matter.
_IMMUTABLE = frozenset((str, bytes, tuple, frozenset))
_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
#: What a Python object takes beyond its pickle, for the estimate of a restore's memory.
_OBJECT_BYTES = 40


@dataclass
class Harms:
    """What earlier workers found must be left out, and why."""

    #: By name. Each is tried again once a cell names it.
    variables: dict[str, str] = field(default_factory=dict)
    #: By `trials.key_of`.
    classes: dict[str, str] = field(default_factory=dict)


class SaveAgain(Exception):
    """Objects were saved that must not come back. `Harms` now has their classes."""


class Watcher:
    """Follows a save. This one has no sandbox, so no user's or library's code may be run."""

    #: The folder that pickling code may write to.
    scratch: str | None = None
    #: The system holds native code to that too.
    is_enforced = False

    def begin_variable(self, index: int) -> None:
        pass

    def begin_trial(self, index: int) -> None:
        """Of an object that this variable holds."""

    def attempted(self) -> policy.Attempt:
        """What was refused since the variable began."""
        return policy.Attempt.NONE


def load_cloudpickle(path: str) -> Any:
    """Load the server's copy under a name of ours, so that the user's own is not shadowed."""
    name = "_jupyter_kernel_recovery_cloudpickle"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def order(variables: dict[str, Any]) -> list[str]:
    """Definitions first, then data as it was made, so that parts precede their containers."""
    kinds = (types.ModuleType, type, types.FunctionType)
    return sorted(variables, key=lambda name: not issubclass(type(variables[name]), kinds))


class Saver:
    def __init__(
        self,
        namespace: Namespace,
        store: ChunkStore,
        cloudpickle: Any,
        watcher: Watcher,
        *,
        plain: bool = False,
        prepared: dict[Library, Any] | None = None,
    ) -> None:
        """With `plain`, no code of the user's or of a library's is run to pickle a value."""
        self._namespace, self._store, self._plain = namespace, store, plain
        self._watcher, self._trials, self._index = watcher, Trials(), -1
        self._classes: dict[str, str] = {}
        self._cloudpickle = cloudpickle
        self._variables = namespace.variables()
        self._secret = namespace.opted_out()
        self._changes: list[dict[str, str]] = []
        self._its_changes: list[str] = []
        save = Save(self._variables, self._secret, [], self._its_changes.append, prepared or {})
        self._reducers = table.reducers(save, plain=plain)
        #: For each class that is not refused: its library, and the reducer that pickles it.
        self._accepted: dict[type, tuple[Library, Reducer | None]] = {}
        self._entries = Entries()
        self._memos = Memos()
        #: id of an object -> the variable whose pickle holds it, or whose value it is.
        self._holders: dict[int, str] = {}
        self._roots: dict[int, str] = {}
        #: The same for the pickle that is being made.
        self._seen: dict[int, str] = {}
        self._fixed = {id(value): key for key, value in namespace.singletons().items()}
        self._in_modules = _also_in_modules(self._variables, namespace.shell.user_ns)
        self._pickle = self._make_pickle()

    def save(self, harms: Harms) -> dict[str, Any]:
        """Write the chunks and return the manifest."""
        skip = {**harms.variables, **dict.fromkeys(self._secret, manifest.OPTED_OUT)}
        watcher, self._classes, lost = self._watcher, harms.classes, []
        for index, name in enumerate(order(self._variables)):
            self._index = index
            watcher.begin_variable(index)
            value = self._variables[name]
            if _is_closed_file(value):
                continue
            if reason := skip.get(name) or self._attempt(name, value):
                lost.append({"name": name, "reason": reason, **self._namespace.origin(name)})
        if watcher.is_enforced and (
            found := self._trials.run(watcher.begin_trial, watcher.attempted, harms.classes)
        ):
            harms.classes.update(found)
            raise SaveAgain
        watcher.begin_variable(-1)
        return {
            "as_of": self._namespace.as_of,
            "python": manifest.PYTHON,
            "variables": self._entries,
            "lost": lost,
            "changed": self._changes,
        }

    def _attempt(self, name: str, value: Any) -> str | None:
        self._store.begin_variable(name)
        try:
            self._dump(name, value)
        except NoSnapshot:
            raise
        except BaseException as error:
            self._store.abandon_variable()
            if attempt := self._watcher.attempted():
                return f"pickling it would {policy.describe(attempt)}"
            if isinstance(error, OSError) and error.errno == errno.EBADF:
                return "pickling it would use a file or connection that the kernel has open"
            if isinstance(error, OverQuota):
                return "it does not fit in snapshot_quota"
            if isinstance(error, CannotSave):
                whole = len(error.args) > 1 and error.args[1] is not value
                return f"it holds {error.args[0]}" if whole else str(error.args[0])
            return f"it cannot be pickled: {describe(error)}"
        return None

    def _dump(self, name: str, value: Any) -> None:
        entry: dict[str, Any] = {"name": name, **self._namespace.origin(name)}
        entry.update(buffers=(), needs=(), copy=False)
        scratch = self._watcher.scratch
        self._its_changes.clear()
        file = _ScratchFreeWriter(self._store, scratch) if scratch else BlobWriter(self._store)
        pickler, objects = self._pickle(entry, value, file)
        if self._watcher.attempted():
            # It got past the refusal, and may have left out what it could not reach.
            raise CannotSave
        entry["pickle"] = file.finish()
        buffers = sum(blob_size(blob, zeros=False) for blob in entry["buffers"])
        entry["memory"] = buffers + 2 * blob_size(entry["pickle"]) + objects * _OBJECT_BYTES
        entry["needs"] = tuple(entry["needs"])
        self._memos.keep(name, pickler, objects)
        self._holders.update(self._seen)
        if type(value) not in _ATOMS and not _is_small(value) and not self._by_name(value):
            self._roots.setdefault(id(value), name)
            entry["copy"] |= id(value) not in self._fixed and self._belongs_to_a_module(name, value)
        self._entries.add(entry)
        self._changes += ({"name": name, "reason": why} for why in dict.fromkeys(self._its_changes))

    def _make_pickle(self) -> Callable[[dict[str, Any], Any, BlobWriter], tuple[Any, int]]:
        """What it makes returns the pickler, and how many objects that met.

        It all runs for each object, so it reads closures and not attributes.
        """
        holders, roots, seen, fixed = self._holders, self._roots, self._seen, self._fixed
        user_ns, saver, base = self._namespace.shell.user_ns, self, self._cloudpickle.Pickler
        entry: dict[str, Any] = {}
        name, objects = "", 0

        class Pickler(base):  # type: ignore[misc,valid-type]
            may_share = plain_so_far = True

            def persistent_id(self, value: Any) -> Any:
                nonlocal objects
                objects += 1
                kind = type(value)
                if kind in _ATOMS:
                    return None
                key = id(value)
                if key in fixed:
                    return fixed[key]
                if key in roots or key in holders:
                    return saver._refer(entry, value)
                if kind not in _IMMUTABLE or len(value) > 1024:
                    seen[key] = name
                return None

            def reducer_override(self, value: Any) -> Any:
                kind = type(value)
                library, reducer = saver._accepted.get(kind) or saver._accept(kind, value)
                if not (reducer and reducer.reopens):
                    saver._trials.consider(value, saver._index)
                self.plain_so_far &= library.is_plain or kind.__module__ == "__main__"
                self.may_share &= library.may_share_arrays
                if reducer:
                    reduction, copied = reducer.reduce(value, may_share=self.may_share)
                    # How a library arranges its own arrays is not worth a word to the user.
                    entry["copy"] |= copied and (self.plain_so_far or reducer.is_named(value))
                    return reduction
                reduction = reduce_code(value, user_ns, saver._secret)
                return super().reducer_override(value) if reduction is NotImplemented else reduction

        def on_buffer(buffer: pickle.PickleBuffer) -> None:
            described: dict[str, Any] = {}
            for reducer in self._reducers:
                described.update(reducer.describe_buffer(buffer))
            if buffer.raw().nbytes > 4 * self._store.quota:
                raise OverQuota
            entry["buffers"] = entry["buffers"] or []
            entry["buffers"].append({**self._store.put(buffer.raw()), **described})

        def dump(its_entry: dict[str, Any], value: Any, file: BlobWriter) -> tuple[Any, int]:
            nonlocal entry, name, objects
            entry, name, objects = its_entry, its_entry["name"], 0
            seen.clear()
            pickler = Pickler(file, protocol=5, buffer_callback=on_buffer)
            pickler.dump(value)
            return pickler, objects

        return dump

    def _accept(self, kind: type, value: Any) -> tuple[Library, Reducer | None]:
        reducer = next((each for each in self._reducers if issubclass(kind, each.types)), None)
        if not (reducer and reducer.reopens):
            tried = self._classes and self._classes.get(key_of(kind))
            if reason := table.refusal(kind) or outside.why_stale(kind) or tried:
                raise CannotSave(reason, value)
        library = table.library_of(kind)
        if self._plain and not library.is_plain and not issubclass(kind, type):
            raise CannotSave("only plain types could be saved, because a fork was not safe")
        self._accepted[kind] = library, reducer
        return library, reducer

    def _refer(self, entry: dict[str, Any], value: Any) -> tuple[str, int | None] | None:
        key, index = id(value), None
        holder = self._roots.get(key)
        if holder is None:
            if self._by_name(value):
                return None
            holder = self._holders[key]
            if (index := self._memos.index(holder, value)) is None:
                return None
            self._entries.exporters.add(holder)
        entry["needs"] = entry["needs"] or {}
        entry["needs"][holder] = None
        return holder, index

    def _belongs_to_a_module(self, name: str, value: Any) -> bool:
        """As after `from config import settings`: the module will have a fresh one of its own."""
        mutable = issubclass(type(value), (dict, list, set)) or type(value).__dictoffset__ != 0
        return mutable and name in self._in_modules and not callable(value)

    def _by_name(self, value: Any) -> bool:
        """It loads as the same object anyway, so sharing it would only tie variables together."""
        kind: Any = type(value)
        if issubclass(kind, _BY_NAME):
            if kind is types.FunctionType and value.__globals__ is self._namespace.shell.user_ns:
                return False
            local = "<" in str(getattr(value, "__qualname__", ""))
            return getattr(value, "__module__", None) != "__main__" and not local
        return table.has_no_identity(kind)


class _ScratchFreeWriter(BlobWriter):
    def __init__(self, store: ChunkStore, scratch: str) -> None:
        super().__init__(store)
        self._scratch = os.fsencode(scratch)

    def write(self, data: Any) -> None:
        # Larger pieces are single values, and a format such as zip may note where it was made.
        if type(data) is bytes and len(data) < 2**17 and self._scratch in data:
            raise CannotSave("its pickle refers to a temporary file")
        super().write(data)


def _also_in_modules(variables: dict[str, Any], user_ns: dict[str, Any]) -> set[str]:
    modules = (vars(m) for m in sys.modules.copy().values() if type(m) is types.ModuleType)
    return {
        name
        for module in modules
        if module is not user_ns
        for name in module.keys() & variables.keys()
        if module[name] is variables[name]
    }


def _is_small(value: Any) -> bool:
    return type(value) in (str, bytes, tuple) and len(value) <= (type(value) is not tuple)


def _is_closed_file(value: Any) -> bool:
    try:
        return issubclass(type(value), io.IOBase) and bool(value.closed)
    except Exception:
        return False


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:200]
    except Exception:
        return type(error).__name__
