"""Turns a namespace and the rest of its session into a snapshot."""

from __future__ import annotations

import sys
import types
from dataclasses import dataclass, field, replace
from typing import Any

from . import manifest
from .entries import Entries
from .largest import size_of
from .libraries import table
from .namespace import Namespace
from .objects import inert
from .objects.recipe import Recipe, call
from .objects.stand_ins import StandIn
from .pickling import TOO_LARGE, UNWANTED, Pickling, Terms
from .reducers import NOT_READY, CannotSave
from .session import places, residents
from .session.fingerprints import fingerprint
from .session.pieces import Piece
from .session.survey import Survey
from .watcher import Watcher

_DEFINITIONS = (types.ModuleType, type, types.FunctionType)
_VARIABLE, _WHOLE = Terms(may_mend=True), Terms()
#: The bytes of one result in `Out` that no variable holds, and of all of them.
_ONE_RESULT, _ALL_RESULTS = 16 * 2**20, 64 * 2**20
_PLOTS = ("matplotlib.", "seaborn.", "mpl_toolkits.")


@dataclass
class Harms:
    """What earlier workers found must be left out, and why."""

    #: By name. Each is tried again once a cell names it.
    variables: dict[str, str] = field(default_factory=dict)
    #: By `trials.key_of`.
    classes: dict[str, str] = field(default_factory=dict)
    #: Something was left out that a later snapshot can have.
    is_premature: bool = False


class SaveAgain(Exception):
    """Objects were saved that must not come back. `Harms` now has their classes."""


def order(variables: dict[str, Any]) -> list[str]:
    """Definitions first, then data as it was made, so that parts precede their containers."""
    return sorted(variables, key=lambda name: not issubclass(type(variables[name]), _DEFINITIONS))


class Saver:
    def __init__(
        self, namespace: Namespace, survey: Survey, pickling: Pickling, watcher: Watcher
    ) -> None:
        self._namespace, self._survey = namespace, survey
        self._pickling, self._references, self._watcher = pickling, pickling.references, watcher
        self._variables, self._secret = namespace.variables(), namespace.opted_out()
        self._in_modules = _also_in_modules(self._variables, namespace.shell.user_ns)
        self._entries = Entries(self._references.exporters)
        self._lost: list[dict[str, Any]] = []
        self._changed: list[dict[str, str]] = []
        self._settings: list[dict[str, Any]] = []
        self._unsaved: list[dict[str, Any]] = []
        self._results_room = _ALL_RESULTS

    def save(self, harms: Harms) -> dict[str, Any]:
        """Write the chunks and return the manifest."""
        watcher, pickling, pieces = self._watcher, self._pickling, self._survey.pieces
        skip = {**harms.variables, **dict.fromkeys(self._secret, manifest.OPTED_OUT)}
        pickling.tried = harms.classes
        self._refer_to_modules()
        for piece in (piece for piece in pieces if piece.is_early):
            self._save_piece(piece, skip)
        self._references.forget()
        for index, name in enumerate(order(self._variables)):
            watcher.begin_variable(index)
            pickling.owner = index
            self._save_variable(name, skip.get(name))
        for name in self._secret & self._variables.keys():
            pickling.keep_secret(self._variables[name])
        for piece in (piece for piece in pieces if not piece.is_early):
            self._save_piece(piece, skip)
        if watcher.is_enforced and (
            found := pickling.trials.run(watcher.begin_trial, watcher.attempted, harms.classes)
        ):
            harms.classes.update(found)
            raise SaveAgain
        watcher.begin_variable(-1)
        harms.is_premature = any(NOT_READY in e["reason"] for e in self._lost + self._changed)
        for entry in self._settings:
            entry["exports"] = self._references.is_needed(entry["name"])
        return {
            "as_of": self._namespace.as_of,
            "python": manifest.PYTHON,
            "variables": self._entries,
            "lost": sorted(self._lost, key=lambda entry: manifest.rank(entry["bytes"])),
            "changed": self._changed,
            "settings": self._settings,
            "session": {**self._survey.record, "unsaved": self._unsaved},
        }

    def _refer_to_modules(self) -> None:
        """What a module holds is to be that module's own object again, and no copy."""
        pickling = self._pickling
        secret = {id(self._variables[name]) for name in self._secret & self._variables.keys()}
        for place, value, is_users in self._survey.residents:
            if id(value) not in secret:
                arguments = (place, value, is_users, pickling.is_whole_so_far)
                self._references.write_as(value, Recipe(residents.reduce, *arguments))
        own = {piece.name for piece in self._survey.pieces}
        for name, found in self._survey.imports.items():
            # Inline, another thread may have deleted it since.
            value = self._variables.get(name)
            is_librarys = found.place.dotted not in own and not _is_value(value)
            if is_librarys and self._references.has_identity(value):
                self._references.write_as(value, _reference(found.place, value))

    def _save_variable(self, name: str, reason: str | None) -> None:
        value, found = self._variables[name], self._survey.imports.get(name)
        entry: dict[str, Any] = {"name": name, **self._namespace.origin(name)}
        role = _role(value, found.role if found else None)
        attempts = [(value, _VARIABLE)]
        if found and found.place.path:
            attempts = [(value, _WHOLE), (_reference(found.place, value), _WHOLE)]
        elif role == "spent":
            attempts = [
                (value, _WHOLE),
                (StandIn(type(value).__name__, "it was done with"), _WHOLE),
            ]
        for saved, terms in attempts if reason is None else ():
            try:
                changes = self._pickling.dump(entry, saved, terms)
            except CannotSave as error:
                reason = reason or error.args[0]
                continue
            if name in self._in_modules and saved is value and not self._references.is_fixed(value):
                entry["copy"] |= (
                    not found and _is_state(value) and self._references.has_identity(value)
                )
            self._entries.add(entry, role)
            self._changed += ({"name": name, "reason": change} for change in changes)
            return
        origin = self._namespace.origin(name)
        self._lost.append({"name": name, "reason": reason, **origin, "bytes": size_of(value)})

    def _save_piece(self, piece: Piece, skip: dict[str, str]) -> None:
        self._watcher.begin_setting(piece.key)
        self._pickling.owner = piece.key
        harm = skip.get(piece.key)
        reason = harm or skip.get(piece.name) or piece.reason
        is_result = bool(piece.where and piece.where[0] == "result")
        is_compared = piece.where and not harm and piece.where[0] not in ("history", "result")
        entry: dict[str, Any] = {"name": piece.key, "where": piece.where, "cell": piece.cell}
        entry.update(early=piece.is_early, quiet=piece.is_quiet, tied=piece.tied)
        entry["fingerprint"] = fingerprint(piece.value) if is_compared else None
        described = dict(entry)
        try:
            if reason:
                raise CannotSave(reason)
            self._dump_piece(entry, piece.value, is_result=is_result)
        except CannotSave as error:
            reason = error.args[0]
            if is_result:
                described["quiet"] = reason != TOO_LARGE and not self._would_be_missed(
                    piece, reason
                )
            if manifest.OPTED_OUT in reason:
                described["fingerprint"] = None
            self._unsaved.append({**described, "reason": reason})
        else:
            self._settings.append(entry)

    def _dump_piece(self, entry: dict[str, Any], value: Any, *, is_result: bool) -> None:
        terms = Terms(secret_texts=self._survey.secret_texts)
        if is_result:
            terms = replace(terms, most_bytes=min(_ONE_RESULT, self._results_room), but=_PLOTS)
        changes = self._pickling.dump(entry, value, terms)
        if is_result:
            self._results_room -= manifest.size_of(entry)
        elif changes and entry["where"][0] == "setting":
            entry["changes"] = changes
        elif changes:
            # The module's own may be whole.
            raise CannotSave(changes[0])

    def _would_be_missed(self, result: Piece, reason: str) -> bool:
        """Its stand-in says what became of it, and a lost variable is named already."""
        is_named = any(self._variables[entry["name"]] is result.value for entry in self._lost)
        return not (result.is_quiet or is_named or reason == UNWANTED or _is_spent(result.value))


def _reference(place: places.Place, value: Any) -> Recipe:
    return call(places.imported, *place, type(value).__name__)


def _role(value: Any, imported: str | None) -> str | None:
    kind = type(value)
    if kind.__module__ == "__future__" or _is_spent(value):
        return "spent"
    if imported or issubclass(kind, types.ModuleType):
        return imported or "import"
    return "definition" if issubclass(kind, _DEFINITIONS) else None


def _is_spent(value: Any) -> bool:
    return type(value) is StandIn or inert.is_closed_file(value) or table.is_spent(value)


def _is_value(value: Any) -> bool:
    """A module may have come by it since its import, and it is no worse for being a copy."""
    kind = type(value)
    is_sized = not issubclass(kind, type) and table.library_of(kind).size(value) is not None
    return is_sized or kind in (str, bytes, tuple, frozenset)


def _is_state(value: Any) -> bool:
    mutable = issubclass(type(value), (dict, list, set)) or type(value).__dictoffset__ != 0
    return mutable and not callable(value)


def _also_in_modules(variables: dict[str, Any], user_ns: dict[str, Any]) -> set[str]:
    """The module will have a fresh one of its own."""
    modules = (vars(m) for m in sys.modules.copy().values() if type(m) is types.ModuleType)
    return {
        name
        for module in modules
        if module is not user_ns
        for name in module.keys() & variables.keys()
        if module[name] is variables[name]
    }
