"""The supervisor's side of the agent in an IRkernel. It saves and restores, and no more."""

import asyncio
import contextlib
import json
import os
import platform
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from ...core.explain import SKIPPED
from ..none import NoAgent
from ..protocol import Failure, Hello, Loaded, Order, Report, Restore, SkipRestore, Writing
from ..python.channel import Channel
from ..python.folder import FOLDER_PREFIX, remove_folder, temp_bases
from ..python.inkernel.layout import FOLDER_VARIABLE, SETUP
from ..python.inkernel.procfs import read_counters
from ..python.listeners import UnixListener
from .holders import Holders
from .protocol import LoadEnded, SaveAgain
from .restore import RRestore

#: Carries the user's own R_PROFILE_USER past ours, after an `=`. Empty if there was none.
PROFILE_VARIABLE = "JUPYTER_KERNEL_RECOVERY_PROFILE"
PROFILE = Path(__file__).with_name("inkernel") / "profile.R"
#: The kernel's environment and the server's site-packages have no say in what it imports.
_COURIER = [
    *(sys.executable, "-I", "-S", "-c"),
    "import sys; sys.path.append(sys.argv[1]); "
    f"from {__package__}.courier.main import main; sys.exit(main(sys.argv[2:]))",
    str(Path(__file__).parents[3]),
]
_NO_HELLO = (
    "Snapshots of R need IRkernel on this host, in R 4.0 or later, started without --vanilla or "
    "--no-init-file, and with no R_PROFILE_USER in an .Renviron file."
)
_OTHER_PIDS = "Snapshots are off: the kernel runs in a pid namespace of its own."


class UnforkedR(NoAgent):
    @property
    def why_no_snapshots(self) -> str | None:
        return "Snapshots of an R kernel need Linux, where a fork of the kernel can take them."


def make_r_agent(on_report: Callable[[Report], None], snapshots: bool) -> NoAgent:
    """Without snapshots it still gets in, to shield the rows of a plan."""
    if platform.system() != "Linux":
        return UnforkedR()
    errors = []
    for base in temp_bases():
        try:
            return RAgent(base, on_report)
        except OSError as error:
            errors.append(error)
    raise errors[0]


class RAgent(NoAgent):
    """Until the kernel says hello, which one that is not IRkernel never does, it is no agent."""

    def __init__(self, base: str, on_report: Callable[[Report], None]) -> None:
        super().__init__()
        self._path = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=base))
        self._on_report = on_report
        self.folder = str(self._path)
        setup = {"courier": _COURIER, "library_path": os.environ.get("LD_LIBRARY_PATH", "")}
        try:
            (self._path / SETUP).write_text(json.dumps(setup))
            self._channel = Channel(UnixListener(self._path), self._take)
        except OSError:
            remove_folder(self._path)
            raise
        self._holders = Holders(self._path, on_report, lambda: self.send(SaveAgain()))
        self._why_none: str | None = _NO_HELLO
        self._restore: RRestore | None = None
        self._preparing: asyncio.Task[None] | None = None
        #: What the kernel had read when it was told to load.
        self._read_before: int | None = None
        self._is_open = True

    @property
    def why_no_snapshots(self) -> str | None:
        return self._why_none

    def environment(self, theirs: Mapping[str, str], hash_seed: int | None) -> dict[str, str]:
        own = theirs.get("R_PROFILE_USER")
        return {
            FOLDER_VARIABLE: str(self._path),
            PROFILE_VARIABLE: "" if own is None else f"={own}",
            "R_PROFILE_USER": str(PROFILE),
        }

    def send(self, order: Order) -> None:
        if isinstance(order, Restore):
            self._restore, self._read_before = RRestore(order, self.runtime or ""), None
            self._preparing = asyncio.create_task(self._prepare(self._restore))
            return
        if isinstance(order, SkipRestore) and self._restore:
            self._restore.is_skipped = True
        if self.runtime:
            self._channel.send(order)

    def catch_up(self) -> None:
        self._channel.catch_up()
        if restore := self._restore:
            # R can say nothing while it reads one value, or loads a package.
            read = 0 if self._read_before is None else self._bytes_read() - self._read_before
            total, sign = restore.total_bytes, restore.checked_bytes + read
            self._on_report(Loaded(max(0, min(read, total)), total, sign))

    def mend(self) -> None:
        """Holders leave their outcome there."""
        with contextlib.suppress(OSError):
            if self._is_open:
                self._path.mkdir(0o700)

    def close(self) -> None:
        self._is_open = False
        if self._restore and self._preparing:
            self._restore.is_skipped = True
            self._preparing.cancel()
        self._restore = None
        self._holders.close()
        self._channel.close()
        remove_folder(self._path)

    async def _prepare(self, restore: RRestore) -> None:
        try:
            load = await asyncio.to_thread(restore.prepare)
        except Exception:
            load = None
            self._on_report(Failure(traceback.format_exc()))
        if load is None or restore.is_skipped:
            self._restore = None
            self._on_report(restore.nothing(*[SKIPPED] * restore.is_skipped))
        else:
            self._read_before = self._bytes_read()
            self._channel.send(load)

    def _bytes_read(self) -> int:
        return read_counters(f"/proc/{self.pid}/io").get("rchar", 0)

    def _take(self, report: Report) -> None:
        match report:
            case Hello(runtime, pid) if self._channel.peer(pid) == pid:
                self.runtime, self.pid, self._why_none = runtime, pid, None
            case Hello():
                self._why_none = _OTHER_PIDS
            case LoadEnded():
                restore, self._restore = self._restore, None
                if restore:
                    self._on_report(restore.account(report))
            case Writing():
                self._on_report(report)
                self._holders.follow(report)
            case _:
                self._on_report(report)
