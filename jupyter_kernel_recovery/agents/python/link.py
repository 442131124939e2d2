"""The supervisor's end of the channel to `inkernel`: lines of JSON over a Unix socket."""

import asyncio
import contextlib
import json
import socket
import struct
from collections.abc import Callable
from pathlib import Path

from ...core.ledger import Proof
from ...core.message import Json
from .folder import Folder
from .inkernel import layout

_STARTUP = Path(layout.__file__).with_name("startup") / "kernel_recovery_startup.py"


class Link:
    def __init__(self, folder: Folder, on_news: Callable[[Json], None]) -> None:
        self.folder, self._on_news = folder, on_news
        self._loop = asyncio.get_running_loop()
        self._listener = folder.listener
        self._socket: socket.socket | None = None
        self._unread, self._unsent = b"", bytearray()
        self._replies: asyncio.Future[Json] | None = None
        self._marks_are_void = False
        #: The interpreter's pid as this host knows it, and its Python version.
        self.pid: int | None = None
        self.python: str | None = None
        #: Otherwise a pid that the kernel reports would be some other process here.
        self.shares_our_pids = True
        #: Cells that the kernel has stopped for the memory guard.
        self.stops = 0
        if self._listener:
            self._loop.add_reader(self._listener, self._accept)

    def environment(self, theirs: dict[str, str]) -> dict[str, str]:
        """IPython runs PYTHONSTARTUP, and it passes through wrappers, where arguments would not."""
        startup = theirs.get("PYTHONSTARTUP", "")
        return {"PYTHONSTARTUP": str(_STARTUP), layout.STARTUP_VARIABLE: startup}

    def send(self, kind: str, **fields: object) -> None:
        """Never waits. What the kernel is not ready for is queued."""
        if self._socket:
            self._unsent += json.dumps({"kind": kind, **fields}).encode() + b"\n"
            self._write()

    async def ask_largest(self, seconds: float) -> list[tuple[str, int]]:
        """A kernel whose native code holds the GIL does not answer."""
        if self._replies is None or self._replies.done():
            self._replies = self._loop.create_future()
            self.send("largest")
        replies = self._replies
        await asyncio.wait([replies], timeout=seconds)
        return [(n, size) for n, size in replies.result()["sizes"]] if replies.done() else []

    def catch_up(self) -> None:
        """Take in all that the kernel has sent, without waiting for the event loop."""
        self._accept()
        while self._read():
            pass

    def proof(self) -> Proof | None:
        return None if self._marks_are_void else self.folder.proof()

    def close(self) -> None:
        for end in filter(None, (self._listener, self._socket)):
            self._loop.remove_reader(end)
            self._loop.remove_writer(end)
            end.close()
        self._listener = self._socket = None
        self.folder.close()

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

    def _write(self) -> None:
        assert self._socket
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:
            self._unsent.clear()
        if self._unsent:
            self._loop.add_writer(self._socket, self._write)
        else:
            self._loop.remove_writer(self._socket)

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
            self._take(news)
        return bool(data)

    def _take(self, news: Json) -> None:
        kind = news["kind"]
        if kind == "hello":
            self.python, self.shares_our_pids = news["python"], self.pid in (None, news["pid"])
        elif kind == "marks_void":
            self._marks_are_void = True
        elif kind != "largest":
            self.stops += kind == "stopped"
            self._on_news(news)
        elif self._replies and not self._replies.done():
            self._replies.set_result(news)
