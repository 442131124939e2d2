"""Puts a snapshot's pieces back in the new kernel, and names those that it cannot."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
import types
from functools import partial
from typing import Any, Iterator

from ..loading import Loader, Loss
from ..manifest import SETTING
from ..stacks import reach
from . import history, modules, reimport
from .fingerprints import fingerprint
from .survey import Session
from .targets import target

_DEPTH, _WIDTH = 6, 2_000
_KEPT = "this kernel had already run cells, and keeps its own"
_HASHES = "this kernel hashes strings differently, so sets of them may be in another order too"


class Reviver:
    def __init__(
        self, session: Session, body: dict[str, Any], loader: Loader, *, may_write: bool
    ) -> None:
        """A kernel with work of its own may not be written to. What differs there is named."""
        self._session, self._loader, self._may_write = session, loader, may_write
        self._record = body.get("session", {})
        # What is lost has to be known before that which is tied to it.
        self._pieces = [*self._record.get("unsaved", ()), *body.get("settings", ())]
        self._modules = self._record.get("modules", {})
        self._missing: set[str] = set()
        self._facts = self._record.get("facts", {})
        self._restored: list[str] = []
        self._lost: dict[str, dict[str, Any]] = {}
        #: The lost settings that their cells would set again.
        self.redoable: list[str] = []
        #: The modules whose code is no longer what the snapshot was made with, and the words.
        self.replaced = modules.edited(self._modules)

    @contextlib.contextmanager
    def around_variables(self) -> Iterator[None]:
        """Imports come first, since one may register what a variable needs as it loads."""
        with reimport.guarded(modules.folders(self._modules)):
            self._put_back(early=True)
            for name in self._record.get("imported", ()):
                if name not in sys.modules:
                    self._loader.attempt(SETTING + name, partial(importlib.import_module, name))
            yield

    def after_variables(self, missing: set[str]) -> dict[str, Any]:
        """`missing` are the variables that are lost. Returns the `settings` of the report."""
        shell, self._missing = self._session.shell, missing
        self.replaced.update(modules.upgraded(self._modules))
        self._put_back(early=False)
        self.redoable = [name for name in self._lost if not name.startswith("Out[")]
        if self._may_write and self._record:
            self._session.transcript.continue_from(self._facts, self._record["has_definitions"])
            history.name_results(shell)
        else:
            self._session.transcript.note_merge(self._facts)
        if self.replaced and history.reloads_by_itself(shell):
            self.replaced = modules.upgraded(self._modules)
        for name, reason in self.replaced.items():
            if name in sys.modules:
                self._lose(name, reason, self._facts["modules"].get(name))
        cell = self._facts.get("called", {}).get("hash")
        if cell is not None and self._record["hash"] != hash("jupyter"):
            self._lose("string hashes", _HASHES, cell or None)
        return {"restored": self._restored, "lost": list(self._lost.values())}

    def inputs(self) -> dict[int, str]:
        """The code of the snapshot's cells, apart from those that it keeps private."""
        loader, key = self._loader, SETTING + history.INPUTS
        for piece in (piece for piece in self._pieces if piece["name"] == key):
            if "pickle" in piece and (key in loader.values or not loader.load(piece)):
                return {count: raw for count, (raw, _) in loader.values[key][0].items()}
        return {}

    def _put_back(self, *, early: bool) -> None:
        for piece in self._pieces:
            where = piece["where"]
            if piece["early"] != early or self._is_of_other_code(where):
                continue
            loss = self._revive(piece) if where else Loss(piece["reason"])
            if loss and where and where[0] == "result" and self._may_write:
                history.put_stand_in(self._session.shell, where[1], loss.reason)
            is_history = where and where[0] in ("history", "result")
            if loss and not piece["quiet"] and (self._may_write or not is_history):
                self._lose(piece["name"][len(SETTING) :], loss.reason, piece["cell"])

    def _is_of_other_code(self, where: list[Any] | None) -> bool:
        """Its module is one that nothing needs, or its value may be only what older code gave."""
        if not where or where[0] not in ("place", "outline", "context", "cache", "local"):
            return False
        is_unused = where[1] in self._modules["own"] and where[1] not in sys.modules
        return is_unused or where[1] in self.replaced or where[1].partition(".")[0] in self.replaced

    def _revive(self, piece: dict[str, Any]) -> Loss | None:
        key, loader = piece["name"], self._loader
        found: tuple[Any, bool] | Loss = loader.attempt(key, partial(self._compare, piece))
        if isinstance(found, Loss):
            return found
        write, differs = found
        if "pickle" not in piece or not self._may_write:
            return Loss(piece.get("reason", _KEPT)) if differs else None
        # Though equal, it may have to be the very object that a variable is.
        if not (differs or piece["needs"] or piece["exports"]):
            return None
        if loss := loader.load(piece) or self._what_it_lacks(piece):
            return loss if differs else None
        is_blank = piece["where"][0] == "setting" and loader.values[key] is None
        if is_blank or not (differs or piece["needs"]):
            return None
        left_out = loader.attempt(key, partial(write, loader.values[key]))
        if isinstance(left_out, Loss):
            return left_out if differs else None
        for name, reason in left_out.items() if isinstance(left_out, dict) else ():
            self._lose(name, reason, piece["cell"])
        for reason in piece.get("changes", ()):
            self._lose(key[len(SETTING) :], reason, piece["cell"])
        if differs and not piece["quiet"] and piece["where"][0] != "result":
            self._restored.append(key[len(SETTING) :])
        return None

    def _what_it_lacks(self, piece: dict[str, Any]) -> Loss | None:
        """A patch that cannot run would break its library."""
        lacks = [name for name in piece["tied"] if name in self._lost]
        if self._missing and piece["where"][0] not in ("history", "result"):
            user_ns = self._session.shell.user_ns
            codes = _notebook_code(self._loader.values[piece["name"]], user_ns)
            lacks += sorted(reach(codes, user_ns)[0] & self._missing)
        return Loss(f"it needs `{lacks[0]}`, which was lost") if lacks else None

    def _compare(self, piece: dict[str, Any]) -> tuple[Any, bool]:
        read, write = target(self._session.shell, *piece["where"])
        return write, not (read and piece["fingerprint"] == (fingerprint(read()) or ""))

    def _lose(self, name: str, reason: str, cell: int | None) -> None:
        self._lost.setdefault(name, {"name": name, "reason": reason, "cell": cell})


def _notebook_code(value: Any, user_ns: dict[str, Any]) -> Iterator[types.CodeType]:
    """Of the notebook's functions that the value is, or holds."""
    layer = [value]
    for _ in range(_DEPTH):
        parts: list[Any] = []
        for each in layer:
            if type(each) is types.FunctionType:
                yield from [each.__code__] * (each.__globals__ is user_ns)
                parts += each.__closure__ or ()
            elif each is not user_ns and not issubclass(type(each), (type, types.ModuleType)):
                parts += gc.get_referents(each)
        layer = parts[:_WIDTH]
