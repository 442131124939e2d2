"""Puts a snapshot's pieces back in the new kernel, and names those that it cannot."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from typing import Any

from ..loading import Loader, Loss
from ..manifest import SETTING
from . import history, modules
from .fingerprints import fingerprint
from .survey import Session
from .targets import target

_KEPT = "this kernel had already run cells, and keeps its own"
_HASHES = "this kernel hashes strings differently, so sets of them may be in another order too"


class Reviver:
    def __init__(
        self, session: Session, body: dict[str, Any], loader: Loader, *, may_write: bool
    ) -> None:
        """A kernel with work of its own may not be written to. What differs there is named."""
        self._session, self._loader, self._may_write = session, loader, may_write
        self._record = body.get("session", {})
        self._pieces = [*body.get("settings", ()), *self._record.get("unsaved", ())]
        self._facts = self._record.get("facts", {})
        self._restored: list[str] = []
        self._lost: dict[str, dict[str, Any]] = {}
        #: The modules whose code is no longer what the snapshot was made with, and the words.
        self.replaced = modules.edited(self._record.get("modules", {}))

    def before_variables(self) -> None:
        """An import may register things, and an extension may have to see the imports."""
        self._put_back(early=True)
        for name in self._record.get("imported", ()):
            if name not in sys.modules:
                self._loader.attempt(SETTING + name, partial(importlib.import_module, name))

    def after_variables(self) -> dict[str, Any]:
        """Returns the `settings` of the report."""
        shell = self._session.shell
        self.replaced.update(modules.upgraded(self._record.get("modules", {})))
        self._put_back(early=False)
        if self._may_write and self._record:
            self._session.transcript.continue_from(self._facts, self._record["has_definitions"])
            history.name_results(shell)
        if self.replaced and history.reloads_by_itself(shell):
            self.replaced = modules.upgraded(self._record.get("modules", {}))
        for name, reason in self.replaced.items():
            self._lose(name, reason, self._facts["modules"].get(name))
        cell = self._facts.get("called", {}).get("hash")
        if cell and self._record["hash"] != hash("jupyter"):
            self._lose("string hashes", _HASHES, cell)
        return {"restored": self._restored, "lost": list(self._lost.values())}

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
        """Its old value may be no more than what the old code gave it."""
        if not where or where[0] != "place":
            return False
        return where[1] in self.replaced or where[1].partition(".")[0] in self.replaced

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
        if loss := loader.load(piece):
            return loss if differs else None
        is_blank = piece["where"][0] == "setting" and loader.values[key] is None
        if is_blank or not (differs or piece["needs"]):
            return None
        left_out = loader.attempt(key, partial(write, loader.values[key]))
        if isinstance(left_out, Loss):
            return left_out if differs else None
        for name, reason in (left_out or {}).items():
            self._lose(name, reason, piece["cell"])
        for reason in piece.get("changes", ()):
            self._lose(key[len(SETTING) :], reason, piece["cell"])
        if differs and not piece["quiet"] and piece["where"][0] != "result":
            self._restored.append(key[len(SETTING) :])
        return None

    def _compare(self, piece: dict[str, Any]) -> tuple[Any, bool]:
        read, write = target(self._session.shell, *piece["where"])
        return write, not (read and piece["fingerprint"] == (fingerprint(read()) or ""))

    def _lose(self, name: str, reason: str, cell: int | None) -> None:
        self._lost.setdefault(name, {"name": name, "reason": reason, "cell": cell})
