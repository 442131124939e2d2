"""A seccomp filter on the pickling thread, and the writer's answers to the calls that it holds.

From Linux 5.5 a held call waits for the writer, which reads its path, and so can allow the scratch
folder and tell which variable tried what. Before that, such calls simply fail.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import struct
from typing import Callable

from .. import linux
from .policy import Attempt, judge_mkdir, judge_open, judge_path
from .syscalls import EFFECTS, HIDDEN, NEWEST, OWN_PID, WRITES, Syscall

#: For each machine, the number of seccomp() and the audit architecture.
_MACHINES = {"x86_64": (317, 0xC000003E), "aarch64": (277, 0xC00000B7)}
_SET_FILTER, _NEW_LISTENER = 1, 8
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_BITS, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_AT_FDCWD = -100
#: The C library asks these before it reads /etc/passwd, and does without them.
_NAME_SERVICES = re.compile(rb"/run/nscd/|/run/systemd/userdb/|/var/lib/sss/pipes/")


def _number(call: Syscall) -> int | None:
    return call.x86_64 if linux.MACHINE == "x86_64" else call.generic


def hold_calls() -> int | None:
    """Filter this thread. Returns the listener that the writer must answer, if there can be one."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    listener = _install((*WRITES, *EFFECTS), _HOLD, _NEW_LISTENER) if release >= (5, 5) else -1
    return listener if listener >= 0 else None


def fail_calls(*, has_landlock: bool) -> bool:
    """Filter this thread with no listener. Without Landlock, the scratch folder is barred too."""
    calls = tuple(call for call in EFFECTS if not (has_landlock and call.by_landlock))
    return _install(calls, _FAIL | errno.EACCES, 0) >= 0


def _install(calls: tuple[Syscall, ...], action: int, flags: int) -> int:
    if linux.MACHINE not in _MACHINES:
        return -1
    seccomp, architecture = _MACHINES[linux.MACHINE]
    missing = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), missing]
    program += [(_LOAD, 0, 0, 0), (_IF_ABOVE, 0, 1, NEWEST), missing]
    for hidden in HIDDEN:
        program += [(_IF_EQUAL, 0, 1, hidden), missing]
    for call in calls:
        if (number := _number(call)) is not None:
            verdict = _verdict(call, action)
            program += [(_IF_EQUAL, 0, len(verdict), number), *verdict]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return linux.call(seccomp, _SET_FILTER, flags, header)


def _verdict(call: Syscall, action: int) -> list[tuple[int, int, int, int]]:
    if (when := call.when) is None:
        return [(_RETURN, 0, 0, action)]
    values = (os.getpid() if value == OWN_PID else value for value in when.values)
    tests = [(_IF_BITS, when.bits)] if when.bits else [(_IF_EQUAL, value) for value in values]
    jumps = [(test, len(tests) - index, 0, value) for index, (test, value) in enumerate(tests)]
    unmet, met = (_ALLOW, action) if when.wanted else (action, _ALLOW)
    load = (_LOAD, 0, 0, 16 + 8 * when.argument)
    return [load, *jumps, (_RETURN, 0, 0, unmet), (_RETURN, 0, 0, met)]


class Listener:
    """The writer's end. It guards against accidents, and is no barrier to code that means harm."""

    def __init__(
        self, descriptor: int, scratch: str, on_attempt: Callable[[Attempt], None]
    ) -> None:
        self.descriptor, self._scratch, self._on_attempt = descriptor, scratch, on_attempt
        self._calls = {_number(call): call for call in (*WRITES, *EFFECTS)}

    def answer(self) -> None:
        notice = ctypes.create_string_buffer(_NOTICE.size)
        if linux.libc.ioctl(self.descriptor, ctypes.c_ulong(_RECEIVE), notice) < 0:
            return
        key, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice.raw)
        call = self._calls[number]
        attempt = call.attempt
        with contextlib.suppress(OSError, OverflowError):
            attempt = self._judge(call, thread, arguments)
        if attempt and not (call.name == "connect" and _is_name_service(thread, arguments)):
            self._on_attempt(attempt)
        outcome = (-errno.EACCES, 0) if attempt else (0, _CONTINUE)
        linux.libc.ioctl(self.descriptor, ctypes.c_ulong(_SEND), _ANSWER.pack(key, 0, *outcome))

    def _judge(self, call: Syscall, thread: int, arguments: list[int]) -> Attempt:
        if not call.places or (call.name == "sendto" and arguments[4]):
            return call.attempt
        paths = [_path(thread, arguments, *place) for place in call.places]
        if call.name in ("open", "openat") and call.when:
            return judge_open(self._scratch, paths[0], arguments[call.when.argument])
        if call.name in ("mkdir", "mkdirat"):
            return judge_mkdir(self._scratch, paths[0])
        return max(judge_path(self._scratch, path, call.attempt) for path in paths)


def _path(thread: int, arguments: list[int], descriptor: int | None, path: int | None) -> str:
    number = _AT_FDCWD if descriptor is None else ctypes.c_int(arguments[descriptor]).value
    base = f"/proc/{thread}/cwd" if number == _AT_FDCWD else f"/proc/{thread}/fd/{number}"
    if path is None or not arguments[path]:
        return base
    name = os.fsdecode(_read(thread, arguments[path], 4096).partition(b"\0")[0])
    return os.path.join(base, re.sub("^/proc/self/", f"/proc/{thread}/", name))


def _is_name_service(thread: int, arguments: list[int]) -> bool:
    with contextlib.suppress(OSError, OverflowError):
        return bool(_NAME_SERVICES.search(_read(thread, arguments[1], min(arguments[2], 128))))
    return False


def _read(thread: int, address: int, most: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), most, address)
