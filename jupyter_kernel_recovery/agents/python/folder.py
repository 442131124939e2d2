"""A generation's private folder, in which its kernel leaves evidence.

Both ends hold its files open, so it goes on working if the temp folder is emptied.
"""

import contextlib
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from ...core.ledger import CellStatus, Proof
from ...core.text import TAIL_BYTES
from ...host.system import HOST
from ..base import SentSignal
from .inkernel import cell_log, layout
from .listeners import listen

FOLDER_PREFIX = "kernel-recovery-"

_STATUSES = {
    cell_log.STARTED: CellStatus.STARTED,
    cell_log.SUCCEEDED: CellStatus.SUCCEEDED,
    cell_log.FAILED: CellStatus.FAILED,
}
_EVIDENCE = (
    *(layout.CELL_LOG, layout.FAULT, layout.SOURCES, layout.SIGNALS, layout.LEAVING),
    *layout.LAST_WORDS.values(),
)
#: The bytes that the folder's name and the socket's add to its path.
_OUR_PART = 40


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def make_folder(*, snapshots: bool) -> "Folder":
    """In the first place that can hold it. Raises the first place's OSError if none can."""
    errors = []
    for base in temp_bases():
        try:
            return Folder(base, snapshots=snapshots)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def temp_bases() -> Iterator[str]:
    # It raises if it can write to no temp folder.
    with contextlib.suppress(OSError):
        usual, longest = tempfile.gettempdir(), HOST.longest_socket_path
        if longest is None or len(os.fsencode(usual)) + _OUR_PART <= longest:
            yield usual
    yield from filter(None, ("/tmp", os.environ.get("XDG_RUNTIME_DIR"), "/dev/shm"))


class Folder:
    def __init__(self, base: str, *, snapshots: bool) -> None:
        cloudpickle = find_spec("cloudpickle")
        assert cloudpickle and cloudpickle.origin
        module = str(Path(cloudpickle.origin).with_name("cloudpickle.py"))
        self._files: dict[str, BinaryIO] = {}
        self._reading = threading.Lock()
        self._pipes: dict[int, int] = {}
        self._is_open = True
        self.path = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=base))
        with contextlib.ExitStack() as opened:
            opened.callback(remove_folder, self.path)
            HOST.make_private(self.path)
            #: For the kernel's one connection.
            self.listener = opened.enter_context(contextlib.closing(listen(self.path)))
            self._setup = {
                "cloudpickle": module,
                "snapshots": snapshots,
                "channel": self.listener.directions,
                "pipes": HOST.has_unix_sockets,
                "stop_signal": HOST.stop_signal,
                "note_leaving": HOST.kills_look_like_exits,
            }
            self._fill(opened)
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()
        self._pipes, self._is_open = {}, False

    @property
    def hears_output(self) -> bool:
        return bool(self._pipes)

    def mend(self) -> str | None:
        """Make again what was removed. Blocks. Returns what is wrong with it, if anything."""
        try:
            if self._is_open and not (self.path / layout.SETUP).exists():
                # Never into a folder that is there already: another user may have taken its name.
                remove_folder(self.path)
                self.path.mkdir(0o700)
                HOST.make_private(self.path)
                self._write_names()
            if not os.access(self.path, os.W_OK):
                return "is read-only"
            return "is full" if shutil.disk_usage(self.path).free < TAIL_BYTES else None
        except OSError as error:
            return f"cannot be written ({error.strerror})"

    def proof(self) -> Proof | None:
        ring = self._tail(layout.CELL_LOG, len(cell_log.EMPTY))
        if not cell_log.is_armed(ring):
            return None

        def look_up(msg_id: str) -> tuple[CellStatus, int | None]:
            found = cell_log.find(ring, msg_id)
            return (_STATUSES[found[0]], found[1]) if found else (CellStatus.NEVER_STARTED, None)

        return look_up

    def fault_dump(self) -> str:
        return self._tail(layout.FAULT, 16 * TAIL_BYTES).decode(errors="replace")

    def cell_sources(self) -> dict[str, str]:
        sources = {}
        for line in self._tail(layout.SOURCES, 32 * TAIL_BYTES).splitlines():
            with contextlib.suppress(ValueError, TypeError):
                name, source = json.loads(line)
                sources[name] = source
        return sources

    def sent_signals(self) -> list[SentSignal]:
        sent = []
        for line in self._tail(layout.SIGNALS, 2 * TAIL_BYTES).splitlines():
            with contextlib.suppress(ValueError, TypeError):
                sent.append(SentSignal(*json.loads(line)))
        return sent

    def left_by_c_exit(self) -> bool:
        return (self.path / layout.SETUP).exists() and not (self.path / layout.NO_C_EXIT).exists()

    def was_leaving(self) -> bool:
        return bool(self._tail(layout.LEAVING, 1))

    def last_words(self, descriptor: int, within: float) -> bytes:
        """What native code wrote in the last seconds, and what the kernel never got to read."""
        words = b""
        with contextlib.suppress(OSError, ValueError):
            name = layout.LAST_WORDS[descriptor]
            if time.time() - os.fstat(self._files[name].fileno()).st_mtime < within:
                words = self._tail(name, TAIL_BYTES)
        with contextlib.suppress(OSError, KeyError):
            words += os.read(self._pipes[descriptor], TAIL_BYTES)
        return words

    def _fill(self, opened: contextlib.ExitStack) -> None:
        self._write_names()
        for name in _EVIDENCE:
            (self.path / name).write_bytes(cell_log.EMPTY if name == layout.CELL_LOG else b"")
            self._files[name] = opened.enter_context(open(self.path / name, "rb", 0))  # noqa: SIM115
        for descriptor, name in layout.PIPES.items() if HOST.has_unix_sockets else ():
            self._pipes[descriptor] = HOST.make_pipe(self.path / name)
            opened.callback(os.close, self._pipes[descriptor])

    def _write_names(self) -> None:
        """The two files that count by being there. In this order, for `left_by_c_exit`."""
        (self.path / layout.NO_C_EXIT).touch()
        (self.path / layout.SETUP).write_text(json.dumps(self._setup))

    def _tail(self, name: str, most: int) -> bytes:
        file = self._files[name]
        try:
            with self._reading:
                file.seek(max(0, os.fstat(file.fileno()).st_size - most))
                return file.read(most)
        except (OSError, ValueError):
            return b""
