"""The supervisor's end of the link to `inkernel`: a private folder, and a socket in it."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ..core.ledger import Mark, Proof
from ..core.message import Json
from ..core.text import TAIL_BYTES
from ..inkernel import layout, manifest, marks

FOLDER_PREFIX = "kernel-recovery-"

_STARTUP = Path(layout.__file__).with_name("startup") / "kernel_recovery_startup.py"
_MARKS = {marks.STARTED: Mark.STARTED, marks.SUCCEEDED: Mark.SUCCEEDED, marks.FAILED: Mark.FAILED}
#: A Unix socket's path may have about 100 bytes.
_LONGEST_BASE = 64


def make_folder() -> Path:
    base = tempfile.gettempdir()
    short = base if len(os.fsencode(base)) <= _LONGEST_BASE or os.name == "nt" else "/tmp"
    return Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=short))


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


class Link:
    def __init__(self, folder: Path, on_news: Callable[[Json], None], *, snapshots: bool) -> None:
        self._folder, self._on_news = folder, on_news
        self._loop = asyncio.get_running_loop()
        self._pipes: dict[int, int] = {}
        self._listener: socket.socket | None = None
        self._socket: socket.socket | None = None
        self._unread = b""
        self._replies: asyncio.Future[Json] | None = None
        #: The interpreter's pid as this host knows it, and its Python version.
        self.pid: int | None = None
        self.python: str | None = None
        #: Otherwise a pid that the kernel reports would be some other process here.
        self.shares_our_pids = True
        try:
            self._prepare(snapshots)
        except OSError:
            self.close()
            raise

    def environment(self, theirs: dict[str, str]) -> dict[str, str]:
        """IPython runs PYTHONSTARTUP, and it passes through wrappers, where arguments would not."""
        startup = theirs.get("PYTHONSTARTUP", "")
        return {"PYTHONSTARTUP": str(_STARTUP), layout.STARTUP_VARIABLE: startup}

    def send(self, kind: str, **fields: object) -> None:
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    async def ask_largest(self, seconds: float) -> list[tuple[str, int]]:
        """A kernel whose native code holds the GIL does not answer."""
        if self._replies is None or self._replies.done():
            self._replies = self._loop.create_future()
            self.send("largest")
        replies = self._replies
        await asyncio.wait([replies], timeout=seconds)
        return [(n, size) for n, size in replies.result()["sizes"]] if replies.done() else []

    def order_stop(self, msg_id: str, text: str) -> None:
        """The kernel may be reading the last order, so it is replaced in one step."""
        order = json.dumps({"msg_id": msg_id, "text": text}).encode()
        manifest.write_file(str(self._folder / layout.STOP), order)

    @property
    def stop_is_pending(self) -> bool:
        return (self._folder / layout.STOP).exists()

    def catch_up(self) -> None:
        """Take in all that the kernel has sent, without waiting for the event loop."""
        self._accept()
        while self._read():
            pass

    def proof(self) -> Proof | None:
        ring = self._tail(layout.MARKS, len(marks.EMPTY))
        if not marks.is_armed(ring):
            return None

        def look_up(msg_id: str) -> tuple[Mark, int | None]:
            found = marks.find(ring, msg_id)
            return (_MARKS[found[0]], found[1]) if found else (Mark.NEVER_STARTED, None)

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

    def left_by_c_exit(self) -> bool:
        return (self._folder / layout.SETUP).exists() and not (
            self._folder / layout.NO_C_EXIT
        ).exists()

    def last_words(self, descriptor: int, within: float) -> bytes:
        """What native code wrote in the last seconds, and what the kernel never got to read."""
        words = b""
        with contextlib.suppress(OSError):
            name = layout.LAST_WORDS[descriptor]
            if time.time() - (self._folder / name).stat().st_mtime < within:
                words = self._tail(name, TAIL_BYTES)
        with contextlib.suppress(OSError, KeyError):
            words += os.read(self._pipes[descriptor], TAIL_BYTES)
        return words

    def close(self) -> None:
        for end in filter(None, (self._listener, self._socket)):
            self._loop.remove_reader(end)
            end.close()
        self._listener = self._socket = None
        while self._pipes:
            os.close(self._pipes.popitem()[1])

    def _prepare(self, snapshots: bool) -> None:
        # New files for each generation: a fork of the last one may still hold the old.
        for leftover in self._folder.iterdir():
            with contextlib.suppress(OSError):
                leftover.unlink()
        cloudpickle = find_spec("cloudpickle")
        assert cloudpickle and cloudpickle.origin
        module = str(Path(cloudpickle.origin).with_name("cloudpickle.py"))
        setup = {"cloudpickle": module, "snapshots": snapshots}
        (self._folder / layout.NO_C_EXIT).touch()
        (self._folder / layout.SETUP).write_text(json.dumps(setup))
        (self._folder / layout.MARKS).write_bytes(marks.EMPTY)
        if not hasattr(socket, "AF_UNIX"):
            return
        for descriptor, name in layout.PIPES.items():
            os.mkfifo(self._folder / name, 0o600)
            self._pipes[descriptor] = os.open(self._folder / name, os.O_RDONLY | os.O_NONBLOCK)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        self._listener.bind(str(self._folder / layout.SOCKET))
        self._listener.listen(1)
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        if self._listener is None:
            return
        try:
            self._socket, _ = self._listener.accept()
        except OSError:
            return
        self._loop.remove_reader(self._listener)
        self._listener.close()
        self._listener = None
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)
        if hasattr(socket, "SO_PEERCRED"):
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            self.pid = struct.unpack("3i", peer)[0] or None

    def _read(self) -> bool:
        if self._socket is None:
            return False
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._socket)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for news in map(json.loads, lines):
            if news["kind"] == "hello":
                self.python, self.shares_our_pids = news["python"], self.pid in (None, news["pid"])
            elif news["kind"] != "largest":
                self._on_news(news)
            elif self._replies and not self._replies.done():
                self._replies.set_result(news)
        return bool(data)

    def _tail(self, name: str, most: int) -> bytes:
        try:
            with open(self._folder / name, "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - most))
                return file.read(most)
        except OSError:
            return b""
