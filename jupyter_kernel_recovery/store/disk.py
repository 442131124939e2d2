"""Small versioned records, written by rename, on a thread of their own."""

import asyncio
import contextlib
import json
import logging
import os
import re
import stat
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..agents.python.inkernel.manifest import write_file
from ..core.wire import from_json, to_json
from ..host.system import HOST
from ..tasks import Threads

T = TypeVar("T")

VERSION = 1
_OUR_NAMES = re.compile("incidents|servers|[0-9a-f]{32}")
_LARGEST = 16 * 2**20


def make_private(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    HOST.make_private(folder)


def make_root(folder: Path) -> None:
    """A setting may name a folder that has other uses, such as /tmp. That one keeps its mode."""
    if not folder.exists():
        make_private(folder)
    elif is_only_ours(folder):
        # The top of a volume belongs to root.
        with contextlib.suppress(PermissionError):
            make_private(folder)


def is_only_ours(root: Path) -> bool:
    is_shared = root.stat().st_mode & stat.S_ISVTX
    return not is_shared and all(map(_OUR_NAMES.fullmatch, os.listdir(root)))


def write_record(path: Path, record: object) -> None:
    data = json.dumps({"version": VERSION, **to_json(record)}).encode()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    write_file(str(path), data, partial=str(partial))


def parse_record(kind: type[T], data: bytes) -> T:
    """Raise ValueError, with the reason, for a torn, damaged or newer record."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("it is not whole JSON") from None
    version = value.get("version") if isinstance(value, dict) else None
    if version != VERSION:
        raise ValueError(f"its format version is {version!r:.20}, and this release reads {VERSION}")
    return from_json(kind, value)


class Disk:
    """Work runs in order, off the event loop. A failure is logged once and costs nothing else."""

    def __init__(self, log: logging.Logger, threads: Threads = ThreadPoolExecutor) -> None:
        self._log = log
        self._thread = threads(1, "kernel-recovery-disk")
        self._warned: set[object] = set()
        self._closed = False
        #: Why the last `write` failed.
        self.problem: str | None = None

    def run(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._thread.submit(work))

    def later(self, setting: str, work: Callable[[], object]) -> None:
        """Do not wait for it. `setting` names the folder, for the warning."""
        if not self._closed:
            self._thread.submit(self._try, setting, work, lambda: None)

    def attempt(
        self, setting: str, work: Callable[[], T], otherwise: Callable[[], T]
    ) -> "asyncio.Future[T]":
        return self.run(lambda: self._try(setting, work, otherwise))

    def write(self, setting: str, work: Callable[[], object]) -> None:
        """As `later`, for work whose success shows that the folder can be written."""

        def attempt() -> None:
            try:
                work()
            except OSError as error:
                self.problem = f"KernelRecovery.{setting} cannot be written ({error.strerror})"
                raise
            self.problem = None

        self.later(setting, attempt)

    def read(self, kind: type[T], path: Path) -> T | None:
        """A record that cannot be read is skipped with one warning, and left in place."""
        try:
            with open(path, "rb") as file:
                return parse_record(kind, file.read(_LARGEST))
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            self._warn(path, f"skipped {str(path)!r}: {error}")
            return None

    async def flush(self, seconds: float) -> bool:
        if self._closed:
            return True
        done, _ = await asyncio.wait([self.run(lambda: None)], timeout=seconds)
        return bool(done)

    async def close(self) -> None:
        flushed = await self.flush(5)
        self._closed = True
        self._thread.shutdown(wait=flushed)

    def _try(self, setting: str, work: Callable[[], T], otherwise: Callable[[], T]) -> T:
        try:
            return work()
        except Exception as error:
            topic = setting if isinstance(error, OSError) else (setting, type(error))
            self._warn(topic, f"cannot write to KernelRecovery.{setting}: {error}")
            return otherwise()

    def _warn(self, topic: object, words: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._log.warning("jupyter_kernel_recovery: %s", words)
