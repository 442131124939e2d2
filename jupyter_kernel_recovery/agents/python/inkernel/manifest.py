"""The snapshot format, version 1. docs/formats.md describes it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import re
import shlex
import stat
import sys
import time
from json import dumps, loads
from typing import Any, Callable, Iterator

if sys.platform == "win32":
    from . import access_lists

VERSION = 1
CHUNKS = "chunks"
#: The one folder that pickling code may write to. It exists while a writer is at work.
SCRATCH = "scratch"
#: Its presence says that no kernel uses the folder any more.
RETIRED = "retired"
#: A writer's request for room. The server removes it once it has done what it can.
WANTED = "wanted"
#: On Windows, an empty file that is locked in place of the folder.
LOCK = "lock"
#: The reason of a variable that the user keeps off the disk. No older snapshot is kept for it.
OPTED_OUT = "listed in __no_snapshot__"
#: It begins the name of an entry that is no variable, but a piece of the session.
SETTING = "setting:"
#: The `role` of a variable that nobody counts: one from `import *`, or one that nobody would miss.
UNCOUNTED = ("star", "spent")
PYTHON = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"

_NAME = re.compile(r"\d{10}\.snapshot")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_FIELDS = {"as_of": int, "time": str, "bytes": int, "python": str, "process": dict}
_BATCH = 1000
_JUNCTION = 0xA0000003
#: Seconds between attempts. Windows neither replaces nor removes a file that anyone has open.
_IN_USE = (0.001, 0.01, 0.05, 0.2, 0.5) if sys.platform == "win32" else ()
_BARE = {"name": "", "pickle": {}, "buffers": ()}


class Refused(Exception):
    """The snapshot is damaged, foreign or unsafe to load. The message names the file."""


def check_private(path: str, status: os.stat_result | None = None, *, tree: str = "") -> None:
    """Loading a pickle runs code, so only this user may have been able to write it.

    `tree` is a folder above it, all of which the refusal's command is to mend, where one can.
    """
    status = status or os.lstat(path)
    name = os.path.basename(path)
    if sys.platform == "win32":
        access = access_lists.read(path)
        is_link = stat.S_ISLNK(status.st_mode) or status.st_reparse_tag == _JUNCTION
        is_foreign, is_open = bool(access.foreign_owner), is_link or bool(access.writers)
        own, others = f'takeown /f "{path}"', " ".join(f"*{who}" for who in sorted(access.writers))
        close = f'icacls "{path}" /inheritance:d && icacls "{path}" /remove:g {others}'
    else:
        is_foreign = status.st_uid != os.geteuid()
        is_open = stat.S_ISLNK(status.st_mode) or bool(status.st_mode & 0o022)
        own, close = f"chown {os.geteuid()} {shlex.quote(path)}", f"chmod go-w {shlex.quote(path)}"
        if tree:
            own = f"chown -R {os.geteuid()} {shlex.quote(tree)}"
            close = f"chmod -R go-rwx {shlex.quote(tree)}"
    if is_foreign:
        raise Refused(f"{name} belongs to another user. If you trust it, run `{own}`")
    if is_open:
        raise Refused(f"{name} is writable by others. If you trust it, run `{close}`")


def names(folder: str) -> list[str]:
    """The folder's manifests, newest first."""
    try:
        return sorted(filter(_NAME.fullmatch, os.listdir(folder)), reverse=True)
    except OSError:
        return []


def name_of(number: int) -> str:
    return f"{number:010}.snapshot"


def number_of(name: str) -> int:
    return int(name.partition(".")[0])


def render(body: dict[str, Any]) -> bytearray:
    content = bytearray(_head(b""))
    start = len(content)
    for piece in _pieces(body):
        content += piece.encode()
    content[:start] = _head(memoryview(content)[start:])
    return content


def _head(data: bytes | memoryview) -> bytes:
    head = {"version": VERSION, "sha256": hashlib.sha256(data).hexdigest()}
    return dumps(head).encode() + b"\n"


def _pieces(body: dict[str, Any]) -> Iterator[str]:
    """With many variables, each whole copy of the text would be a quarter of the kernel's size."""
    dump, variables = functools.partial(dumps, separators=(",", ":")), iter(body["variables"])
    rest = {key: value for key, value in body.items() if key != "variables"}
    yield dump({**rest, "variables": []})[:-2]
    for index, batch in enumerate(iter(lambda: list(itertools.islice(variables, _BATCH)), [])):
        yield "," * (index > 0) + dump(batch)[1:-1]
    yield "]}"


def write(folder: str, content: bytearray) -> None:
    """The rename is what makes a snapshot exist, so it is complete or absent."""
    number = max(map(number_of, names(folder)), default=0) + 1
    write_file(os.path.join(folder, name_of(number)), content)


def write_file(
    path: str,
    data: bytes | bytearray | memoryview,
    *,
    sync: bool = False,
    partial: str | None = None,
) -> None:
    """Write to `partial`, then rename it. Writers that share a path each need their own."""
    partial = partial or f"{path}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        _once_closed(lambda: os.replace(partial, path))
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def remove_file(path: str | os.PathLike[str]) -> None:
    """It may be gone already."""
    with contextlib.suppress(FileNotFoundError):
        _once_closed(lambda: os.unlink(path))


def _once_closed(change: Callable[[], None]) -> None:
    for seconds in _IN_USE:
        with contextlib.suppress(PermissionError):
            return change()
        time.sleep(seconds)
    return change()


def check_place(folder: str, name: str) -> None:
    for place in (os.path.realpath(os.path.dirname(folder)), folder, os.path.join(folder, name)):
        check_private(place)


def read(folder: str, name: str, *, to_load: bool = True) -> dict[str, Any]:
    """A manifest is only JSON, so one that is not `to_load` may be read whoever wrote it."""
    try:
        if to_load:
            check_place(folder, name)
    except OSError as error:
        raise Refused(f"{name} cannot be read ({error.strerror})") from None
    return parse(_content(folder, name), name)


def read_outline(folder: str, name: str) -> dict[str, list[list[Any]]]:
    """The chunks of each variable that has any. The rest is dropped as it is parsed."""
    outline = {}

    def keep_chunks(entry: dict[str, Any]) -> Any:
        if "buffers" not in entry or not isinstance(entry.get("pickle"), dict):
            return entry
        if chunks := chunks_of({"variables": [entry]}):
            outline[entry["name"]] = chunks
        return _BARE

    _parse(_content(folder, name), name, keep_chunks)
    return outline


def _content(folder: str, name: str) -> bytes:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except OSError as error:
        raise Refused(f"{name} cannot be read ({error.strerror})") from None


def parse(content: bytes, name: str) -> dict[str, Any]:
    return _parse(content, name, None)


def _parse(content: bytes, name: str, on_object: Any) -> dict[str, Any]:
    head_line, _, data = content.partition(b"\n")
    del content
    try:
        head = loads(head_line)
        if head["version"] != VERSION:
            raise Refused(f"{name} has format version {head['version']!r:.20}, not {VERSION}")
        if head["sha256"] == hashlib.sha256(data).hexdigest():
            body: dict[str, Any] = loads(data, object_hook=on_object)
            if _is_well_formed(body):
                return body
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise Refused(f"{name} is damaged")


def _is_well_formed(body: dict[str, Any]) -> bool:
    return (
        all(type(body[field]) is kind for field, kind in _FIELDS.items())
        and all(type(entry["name"]) is str for entry in body["variables"] + body["lost"])
        and all(_DIGEST.fullmatch(digest) and size > 0 for digest, size, _ in chunks_of(body))
    )


def chunks_of(body: dict[str, Any]) -> list[list[Any]]:
    """Every [digest, size, CRC-32] that has a file, in the order in which they were written.

    A chunk of zeros has no digest and no file.
    """
    return [
        chunk
        for variable in itertools.chain(body["variables"], body.get("settings", ()))
        for blob in (*variable["buffers"], variable["pickle"])
        for chunk in blob.get("chunks", ())
        if chunk[0] is not None
    ]


def size_of(entry: dict[str, Any]) -> int:
    """The bytes of a variable's pickle and buffers, near enough for the small ones."""
    blobs = (*entry["buffers"], entry["pickle"])
    return sum(size for blob in blobs for _, size, _ in blob.get("chunks", ()))


def rank(size: int) -> int:
    """The largest first. Small things stay in the order in which they were made."""
    return -size if size > 2**10 else 0


def folder_size(folder: str) -> int:
    size = 0
    for place in (folder, os.path.join(folder, CHUNKS)):
        with contextlib.suppress(OSError), os.scandir(place) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    size += entry.stat().st_size if entry.is_file() else 0
    return size
