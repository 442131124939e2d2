"""Follows the session as cells run, and in the writer gathers all its pieces."""

from __future__ import annotations

import contextvars
import fnmatch
import re
import sys
import threading
import types
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from ..chunks import NoSnapshot
from ..libraries import table
from ..libraries.setting import Partly, Setting
from ..manifest import SETTING
from ..namespace import Namespace
from ..reasons import describe
from ..reducers import CannotSave
from . import history, secrets
from .changes import Changes
from .context import CellContext
from .modules import Modules
from .pieces import Piece
from .places import Place, find
from .runs import Runs
from .transcript import Facts, Transcript, is_as_given, starred

_SEARCH = "changes to modules"


@dataclass(frozen=True)
class Import:
    """A variable that is still the very thing that a module has."""

    place: Place
    #: As in the manifest. None for one that a cell assigned.
    role: str | None


@dataclass(frozen=True)
class Survey:
    pieces: list[Piece]
    imports: dict[str, Import]
    #: As `Changes.residents`.
    residents: list[tuple[Place, Any, bool]]
    #: For the manifest.
    record: dict[str, Any]
    #: What no piece may contain.
    secret_texts: re.Pattern[bytes] | None = None


class Session:
    def __init__(self, namespace: Namespace, hash_seed: int | None) -> None:
        self._hash_seed = hash_seed
        self._namespace, self.shell = namespace, namespace.shell
        self.transcript = Transcript(self.shell.user_ns)
        self.modules, self.context, self.runs = Modules(), CellContext(), Runs(self.shell)

    def begin(self) -> None:
        """Call once start-up is over."""
        self.modules.begin()
        for library in table.LIBRARIES:
            library.begin()

    def read_settings(
        self, context: contextvars.Context, why_not: Callable[[str], str | None], *, is_inline: bool
    ) -> list[Piece]:
        """On the thread that ran the cells. `why_not` is told each key before it is read."""
        pieces: list[Piece] = []
        for setting in table.SETTINGS:
            is_unused = is_inline and setting.is_made_by_asking and self._cell_of(setting) is None
            if setting.module in sys.modules and not is_unused:
                pieces += context.copy().run(self._read, setting, why_not(SETTING + setting.name))
        return [*self._thread_locals(), *pieces]

    def _thread_locals(self) -> Iterator[Piece]:
        for module in self.modules.own():
            for name, value in list(vars(sys.modules[module]).items()):
                if type(value) is threading.local:
                    yield Piece(f"{module}.{name}", ["local", module, [name]], dict(vars(value)))

    def survey(
        self,
        settings: list[Piece],
        context: contextvars.Context,
        why_not: Callable[[str], str | None],
        tick: Callable[[], None],
    ) -> Survey:
        """It may run a library's properties, so it is for the sandbox."""
        namespace, facts = self._namespace, self.transcript.facts()
        changes, imports = Changes(facts, self.modules, self.shell.user_ns, context, tick), {}
        try:
            if reason := why_not(SETTING + _SEARCH):
                raise CannotSave(reason)
            imports = dict(_imports(facts, namespace.variables()))
            sources = [
                i.place for n, i in imports.items() if i.role != "star" or namespace.cell_of(n)
            ]
            changes.find(sources, search=self.transcript.has_definitions)
        except NoSnapshot:
            raise
        except Exception as error:
            reason = f"the search for them failed: {reason or describe(error)}"
            changes.pieces[_SEARCH] = Piece(_SEARCH, None, reason=reason)
        pieces = [*changes.pieces.values(), *settings]
        secret = namespace.opted_out()
        texts = secrets.pattern(secret, self.shell.user_ns)
        pieces += history.pieces(self.shell, namespace.as_of, secret | namespace.once_secret, texts)
        # To import one of the user's own runs its code, so that needs a reason.
        used = [*facts.assigned, *facts.filled, *facts.called]
        unused = {
            name for name in self.modules.own() if not any(d.startswith(f"{name}.") for d in used)
        }
        record = {
            "facts": vars(facts),
            "has_definitions": self.transcript.has_definitions,
            "modules": self.modules.record(),
            "imported": [
                name for name in facts.modules if name in sys.modules and name not in unused
            ],
            "runs": self.runs.record,
            "hash": hash("jupyter"),
            "hash_seed": self._hash_seed,
        }
        return Survey(pieces, imports, list(changes.residents.values()), record, texts)

    def _read(self, setting: Setting, why_not: str | None) -> list[Piece]:
        cell, value, lost = self._cell_of(setting), None, {}
        try:
            if why_not:
                raise CannotSave(why_not)
            value = setting.read(sys.modules[setting.module])
        except CannotSave as reason:
            lost = {setting.name: str(reason.args[0])}
        except Exception as error:
            # A version of the library that keeps it elsewhere. It matters only if a cell set it.
            lost = {setting.name: f"it could not be read: {describe(error)}"} if cell else {}
        if isinstance(value, Partly):
            value, lost = value
        pieces = [Piece(name, None, cell=cell, reason=reason) for name, reason in lost.items()]
        if value is not None:
            where, is_quiet = ["setting", setting.name], setting.drifts and cell is None
            pieces.append(Piece(setting.name, where, value, cell, None, setting.is_early, is_quiet))
        return pieces

    def _cell_of(self, setting: Setting) -> int | None:
        facts = self.transcript.facts()
        cells = (
            uses[dotted]
            for uses in (facts.assigned, facts.filled, facts.called)
            for pattern in setting.covers
            for dotted in (
                fnmatch.filter(uses, pattern) if "*" in pattern else uses.keys() & {pattern}
            )
        )
        return max(cells, default=None)


def _imports(facts: Facts, variables: dict[str, Any]) -> Iterator[tuple[str, Import]]:
    names = variables if facts.stars else variables.keys() & {*facts.imports, *facts.aliases}
    for name in names:
        value = variables[name]
        named = facts.imports.get(name) or facts.aliases.get(name)
        for dotted in filter(None, (named, starred(facts, name, value))):
            place = find(dotted)
            if place and (
                is_as_given(place.get(), value) or issubclass(type(value), types.ModuleType)
            ):
                role = (
                    "star" if dotted is not named else "import" if name in facts.imports else None
                )
                yield name, Import(place, role)
                break
