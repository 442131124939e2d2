"""What cells change outside the namespace: folder, sys.path, environment, libraries' state."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import descriptors
from .libraries.table import LIBRARIES


class ProcessState:
    """Records changes since the kernel began, so that the server's environment stays off disk."""

    def __init__(self) -> None:
        self._environ = dict(os.environ)
        self._folder = working_folder()
        self._path: list[str] = []
        self._descriptors: set[int] = set()

    def begin(self) -> None:
        """Call once start-up is over: IPython changes sys.path while it runs our file."""
        self._path = sys.path[:]
        self._descriptors = descriptors.open_now()

    def open_files(self) -> dict[str, list[int]]:
        """A fork has lost them, so they are read before it."""
        return descriptors.opened_since(self._descriptors)

    def capture(self, secret: set[str], open_files: dict[str, list[int]]) -> dict[str, Any]:
        folder, before = working_folder(), self._environ
        changed: dict[str, str | None] = {k: v for k, v in os.environ.items() if before.get(k) != v}
        changed.update(dict.fromkeys(before.keys() - os.environ.keys()))
        state: dict[str, Any] = {
            "folder": None if folder == self._folder else folder,
            "environ": {name: value for name, value in changed.items() if name not in secret},
            "path_added": [[i, str(p)] for i, p in enumerate(sys.path) if p not in self._path],
            "path_removed": [p for p in self._path if p not in sys.path],
            "descriptors": open_files,
        }
        return {**state, **of_libraries()}


def of_libraries() -> dict[str, Any]:
    return {key: value for each in LIBRARIES for key, value in each.capture_state().items()}


def apply_imports(state: dict[str, Any]) -> None:
    for index, entry in state["path_added"]:
        if entry not in sys.path:
            sys.path.insert(index, entry)


def apply_surroundings(state: dict[str, Any]) -> str | None:
    """Returns what could not be put back, if anything."""
    sys.path[:] = [entry for entry in sys.path if entry not in state["path_removed"]]
    for name, value in state["environ"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    try:
        if state["folder"]:
            os.chdir(state["folder"])
    except OSError:
        return f"The working folder {state['folder']} is gone."
    return None


def name_differences(state: dict[str, Any]) -> str | None:
    """A kernel that has run cells keeps its own surroundings."""
    kept = [f"the working folder (then {state['folder']})"] * (
        state["folder"] not in (None, working_folder())
    )
    kept += [
        f"${name}" for name, value in state["environ"].items() if os.environ.get(name) != value
    ]
    return f"Not put back, because cells had run: {', '.join(kept)}." if kept else None


def apply_libraries(state: dict[str, Any]) -> None:
    for library in LIBRARIES:
        library.apply_state(state)


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None
