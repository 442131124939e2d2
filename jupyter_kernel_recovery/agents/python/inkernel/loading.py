"""Unpickles a snapshot's entries one by one, each of which may fail, hang or be skipped."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Container, TypeVar

from .merging import Merge
from .protocol import Restore
from .reading import Reader
from .reasons import describe
from .reducers import CannotSave
from .unpicklers import NotPlain, PlainUnpickler, Unpickler, WaryUnpickler

T = TypeVar("T")

_ENDS_IN_A_NAME = pickle.STACK_GLOBAL + pickle.MEMOIZE + pickle.STOP


@dataclass(frozen=True)
class Loss:
    reason: str
    #: No later try could bring the variable.
    is_final: bool = False


_SKIPPED = Loss("the restore was skipped")
_NOT_PLAIN = Loss("only plain data was loaded, because earlier restores crashed the kernel")


class Loader:
    def __init__(
        self, order: Restore, singleton: Callable[[str], Any], on_entry: Callable[[str], None]
    ) -> None:
        """`on_entry` is told each name before it is loaded, so that a crash can be blamed."""
        self._order, self._singleton, self._on_entry = order, singleton, on_entry
        self.reader = Reader(order.folder, lambda: self.is_skipped)
        self.values: dict[str, Any] = {}
        self.memos: dict[str, dict[int, Any]] = {}
        self.lost: dict[str, Loss] = {}
        #: For each entry, the modules that its pickle names.
        self.modules: dict[str, set[str]] = {}
        #: Those that hold a copy of what a module should share with them.
        self.copies: set[str] = set()
        self.is_skipped = False
        #: An interrupt may be raised now; at other times it would tear our own records.
        self.interruptible = False
        self._data: dict[str, list[Any] | str] = {}
        self._merge, self._is_wary = Merge({}), False
        self._closed: Container[str] = ()

    def read(self, entries: list[dict[str, Any]], snapshot: str) -> None:
        """Raises manifest.Refused."""
        self._data = self.reader.read([e for e in entries if e["name"] not in self.lost], snapshot)

    def prepare(self, merge: Merge, closed: Container[str], *, is_wary: bool) -> None:
        """No object of a module in `closed` is written to."""
        self._merge, self._closed, self._is_wary = merge, closed, is_wary

    def load(self, entry: dict[str, Any]) -> Loss | None:
        name = entry["name"]
        if loss := self.lost.get(name) or self._load(entry, self._data.pop(name)):
            self.lost[name] = loss
        return loss

    def attempt(self, name: str, work: Callable[[], T]) -> T | Loss:
        """For what is not plain data."""
        if reason := self._order.skip.get(name):
            return Loss(reason)
        return _NOT_PLAIN if self._order.plain else self._guarded(name, work)

    def _load(self, entry: dict[str, Any], blobs: list[Any] | str) -> Loss | None:
        name = entry["name"]
        if self.is_skipped:
            return _SKIPPED
        if isinstance(blobs, str):
            return Loss(blobs)
        if missing := [other for other in entry["needs"] if other not in self.values]:
            is_final = any(self.lost.get(other, _SKIPPED).is_final for other in missing)
            return Loss(f"it shares an object with `{missing[0]}`, which was lost", is_final)
        unpickler = self._unpickler(name, blobs)
        value = self._guarded(name, unpickler.load)
        if type(value) is Loss:
            return value
        self.values[name] = value
        if unpickler.modules:
            self.modules[name] = unpickler.modules
        if unpickler.has_copied:
            self.copies.add(name)
        if entry["exports"]:
            self.memos[name] = unpickler.memo.copy()
        return None

    def _guarded(self, name: str, work: Callable[[], T]) -> T | Loss:
        if self.is_skipped:
            return _SKIPPED
        self._on_entry(name)
        try:
            try:
                self.interruptible = True
                return work()
            finally:
                self.interruptible = False
        except KeyboardInterrupt:
            return _SKIPPED if self.is_skipped else Loss("loading it hangs")
        except NotPlain:
            return _NOT_PLAIN
        except CannotSave as reason:
            return Loss(str(reason.args[0]), is_final=True)
        except BaseException as error:
            return Loss(f"it could not be loaded: {describe(error)}")

    def _unpickler(self, name: str, blobs: list[Any]) -> Unpickler:
        kind = Unpickler
        if self._order.plain:
            kind = PlainUnpickler
        # A pickle that ends as it names a class has made no object of it.
        elif self._is_wary and not blobs[0].endswith(_ENDS_IN_A_NAME):
            kind = WaryUnpickler
        unpickler = kind(self.reader.as_file(blobs[0]), buffers=blobs[1:])
        unpickler.resolve, unpickler.modules = partial(self._resolve, name), set()
        unpickler.own_classes, unpickler.closed = self._merge.own_classes, self._closed
        return unpickler

    def _resolve(self, name: str, reference: Any) -> Any:
        if isinstance(reference, str):
            return self._singleton(reference)
        if len(reference) == 1:
            return reference[0]
        holder, index = reference
        value = self.values[holder] if index is None else self.memos[holder][index]
        self._merge.note(name, holder, value)
        return value
