"""Which version of each module was imported, since a new kernel imports what is there now."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import types
from collections import Counter
from typing import Any

from ..mentions import is_standard, is_users

#: A package with more modules than this is a library, wherever it lies.
_MOST_OWN = 100
_OURS = __name__.partition(".")[0]
_ALREADY_CHANGED = "changed"


class Modules:
    def __init__(self) -> None:
        #: What the kernel had before its first cell.
        self.given: frozenset[str] = frozenset()
        self._known: set[str] = set()
        self._count = 0
        #: The user's own: name -> the spec that it was last loaded from, its file and its digest.
        self._own: dict[str, tuple[Any, str, str | None]] = {}
        #: Installed packages: name -> its version, or else its file's time and size.
        self._installed: dict[str, Any] = {}

    def begin(self) -> None:
        self.given = frozenset(sys.modules)
        self._known = {name for name in self.given if not is_users(name)}

    def note(self) -> None:
        """After each cell."""
        for name, (spec, file, _) in self._own.items():
            module = sys.modules.get(name)
            if module and module.__spec__ is not spec:
                self._own[name] = module.__spec__, file, _digest_as_imported(module, file)
        if len(sys.modules) != self._count:
            modules = sys.modules.copy()
            for name in modules.keys() - self._known:
                self._add(name, modules[name])
            self._known.update(modules)
            self._count = len(modules)

    def own(self) -> list[str]:
        sizes = Counter(name.partition(".")[0] for name in self._own)
        small = (name for name in self._own if sizes[name.partition(".")[0]] <= _MOST_OWN)
        return sorted(name for name in small if name in sys.modules)

    def record(self) -> dict[str, Any]:
        own = {name: rest for name, (_, *rest) in self._own.items() if name in sys.modules}
        return {"own": own, "installed": self._installed}

    def _add(self, name: str, module: Any) -> None:
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if type(file) is not str or name.startswith((_OURS, "__main__")) or is_standard(name):
            return
        if is_users(name):
            self._own[name] = module.__spec__, file, _digest_as_imported(module, file)
        # Packages built with Cython compete for one short name, which the first imported gets.
        elif "." not in name and vars(module).get("__name__") == name:
            version = vars(module).get("__version__")
            self._installed[name] = str(version) if isinstance(version, str) else _stamp(file)


def folders(record: dict[str, Any]) -> list[str]:
    """Where the user's modules were found. The working folder may have changed since."""
    own = record.get("own", {}).items()
    return list({file[: -len(_short(name, file)) - 1]: None for name, (file, _) in own})


def edited(record: dict[str, Any]) -> dict[str, str]:
    """The user's modules whose files are no longer as they were imported, and the words for it."""
    return {
        name: f"{_short(name, file)} has changed since you imported it"
        for name, (file, digest) in record.get("own", {}).items()
        if _digest(file) not in (digest, None)
    }


def upgraded(record: dict[str, Any]) -> dict[str, str]:
    """Of those that are imported again."""
    found = {}
    for name, before in record.get("installed", {}).items():
        module = sys.modules.get(name)
        if module and type(before) is str:
            if (now := str(getattr(module, "__version__", before))) != before:
                found[name] = f"{name} was version {before} when you imported it, and is now {now}"
        elif module and _stamp(str(module.__file__)) != before:
            found[name] = f"{name} has been installed again since you imported it"
    return found


def _short(name: str, file: str) -> str:
    depth = name.count(".") + 1 + file.endswith("__init__.py")
    return "/".join(file.split(os.sep)[-depth:])


def _digest_as_imported(module: Any, file: str) -> str | None:
    """A long cell may end well after its imports. Their bytecode files tell what they read."""
    with contextlib.suppress(OSError, TypeError, AttributeError):
        with open(module.__spec__.cached, "rb") as cached:
            head = cached.read(16)
        status = os.stat(file)
        stamp = (int(status.st_mtime) & 0xFFFFFFFF) | (status.st_size & 0xFFFFFFFF) << 32
        is_fresh = not sys.dont_write_bytecode and os.access(module.__spec__.cached, os.W_OK)
        if is_fresh and head[4:8] == bytes(4) and head[8:] != stamp.to_bytes(8, "little"):
            return _ALREADY_CHANGED
    return _digest(file)


def _digest(file: str) -> str | None:
    try:
        with open(file, "rb") as source:
            return hashlib.sha256(source.read()).hexdigest()[:24]
    except OSError:
        return None


def _stamp(file: str) -> list[int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return [int(status.st_mtime), status.st_size]
