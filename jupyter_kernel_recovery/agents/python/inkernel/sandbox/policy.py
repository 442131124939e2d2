"""What pickling code may not do, and the words for having tried."""

from __future__ import annotations

import enum
import os
import re


class Attempt(enum.IntFlag):
    NONE = 0
    WRITE = 1
    #: To empty, replace or remove a file that exists.
    DESTROY = 2
    LOCK = 4
    CONNECT = 8
    START = 16
    SIGNAL = 32
    #: To open one that is a local file.
    DATABASE = 64


_WORDS = {
    Attempt.CONNECT: "open a connection",
    Attempt.DATABASE: "open a connection",
    Attempt.START: "start a program",
    Attempt.SIGNAL: "signal another process",
    Attempt.DESTROY: "overwrite or remove a file",
    Attempt.WRITE: "write to a file or a connection",
    Attempt.LOCK: "lock a file",
}
#: What has no name in the file system, and what libraries write to as they set up their threads.
_PRIVATE = re.compile(
    r"/dev/null|/memfd:.*|/proc/\d+/(fd/(pipe|socket|anon_inode):.*|task/\d+/comm)", re.DOTALL
)
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def describe(attempt: Attempt) -> str:
    return next(words for kind, words in _WORDS.items() if kind & attempt)


def judge_path(scratch: str, path: str, attempt: Attempt) -> Attempt:
    """What it amounts to if `attempt` is made on that path. `scratch` has no symbolic links."""
    real = os.path.realpath(path)
    if real.startswith(scratch + os.sep) or real == scratch or _PRIVATE.fullmatch(real):
        return Attempt.NONE
    return Attempt.WRITE if attempt is Attempt.DESTROY and not os.path.exists(real) else attempt


def judge_open(scratch: str, path: str, flags: int) -> Attempt:
    if not flags & WRITING_FLAGS:
        return Attempt.NONE
    return judge_path(scratch, path, Attempt.DESTROY if flags & os.O_TRUNC else Attempt.WRITE)


def judge_mkdir(scratch: str, path: str) -> Attempt:
    """makedirs(exist_ok=True) asks for folders that are there already."""
    return Attempt.NONE if os.path.isdir(path) else judge_path(scratch, path, Attempt.WRITE)
