"""What a thread is waiting for, from the system call that it is in. All of it only reads."""

import contextlib
import os
import struct
from collections.abc import Callable, Iterator

import psutil

from ..agents.python.inkernel.linux import MACHINE
from ..agents.python.inkernel.procfs import read_stat, read_text
from ..core.activity import Doing, Wait

_MOST_DESCRIPTORS = 1024
#: System calls, by what is to be made of them: their numbers on x86-64, and on ARM64.
_CALLS: dict[Doing | str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    Doing.LOCK: ((202, 449, 455, 65, 220), (98, 449, 455, 193, 192)),
    Doing.SLEEPING: ((35, 230, 34, 128, 130), (101, 115, 133, 137)),
    Doing.CHILD: ((61, 247), (260, 95)),
    Doing.EVENTS: ((232, 281, 441), (22, 441)),
    "lock": ((72, 73), (25, 32)),
    "open": ((257,), (56,)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    # Reads, writes, flushes, and connect, accept, send and receive.
    "descriptor": (
        (0, 1, 17, 18, 19, 20, 40, 74, 75, 42, 43, 288, 44, 45, 46, 47),
        (63, 64, 65, 66, 67, 68, 71, 82, 83, 202, 203, 242, 206, 207, 211, 212),
    ),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(MACHINE)
_KINDS = {n: kind for kind, row in _CALLS.items() if _COLUMN is not None for n in row[_COLUMN]}


@contextlib.contextmanager
def memory_of(pid: int) -> Iterator[Callable[[int, int], bytes]]:
    """Gives a function of an address and a size. Both raise OSError if they are refused."""
    if read_stat(pid) is None:
        raise OSError("/proc does not show it")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:

        def read(address: int, size: int) -> bytes:
            if len(data := os.pread(memory.fileno(), size, address)) < size:
                raise OSError("it is not all mapped")
            return data

        yield read


def read_wait(process: psutil.Process, thread: int | None = None) -> Wait | None:
    """None where the system does not show threads."""
    task = f"{process.pid}/task/{thread or process.pid}"
    if (stat := read_stat(task)) is None:
        return None
    if stat.state in "RTt":
        return Wait(Doing.COMPUTING if stat.state == "R" else Doing.STOPPED)
    found = Wait(Doing.WAITING)
    with contextlib.suppress(OSError, ValueError, OverflowError, IndexError, psutil.Error):
        number, *arguments = (int(n, 0) for n in read_text(f"/proc/{task}/syscall").split())
        found = _in_call(process, _KINDS.get(number, Doing.WAITING), arguments)
    if stat.state == "D":
        return Wait(Doing.DISK, found.subject)
    # A named pipe has a path too. Asking the file what it is would hang if its disk does.
    place = read_text(f"/proc/{task}/wchan")
    if "pipe_write" in place:
        return Wait(Doing.OUTPUT)
    is_pipe = any(name in place for name in ("pipe_", "fifo_open", "wait_for_partner"))
    return Wait(Doing.PIPE, found.subject) if is_pipe else found


def newest_file(process: psutil.Process) -> str:
    """As far as the order of descriptors tells. The file is not touched, as its disk may hang."""
    if read_stat(process.pid) is None:
        return ""
    with contextlib.suppress(OSError):
        numbers = sorted(map(int, os.listdir(f"/proc/{process.pid}/fd")), reverse=True)
        for number in (number for number in numbers if number > 2):
            target = _target(process, number)
            if target.startswith("/") and not target.startswith(("/dev/", "/memfd:", "/proc/")):
                return target
    return ""


def _in_call(process: psutil.Process, kind: Doing | str, arguments: list[int]) -> Wait:
    if isinstance(kind, Doing):
        return Wait(kind)
    if kind == "lock":
        return Wait(Doing.FILE_LOCK, _target(process, arguments[0]))
    if kind == "descriptor":
        return _on_descriptors(process, arguments[:1])
    with memory_of(process.pid) as read:
        if kind == "open":
            path = os.fsdecode(read(arguments[1], 256).partition(b"\0")[0])
            return Wait(Doing.DISK, path)
        if kind == "poll":
            entries = read(arguments[0], 8 * min(arguments[1], _MOST_DESCRIPTORS))
            return _on_descriptors(process, [n for n, _ in struct.iter_unpack("ii", entries)])
        count = min(arguments[0], _MOST_DESCRIPTORS)
        sets = [int.from_bytes(read(at, (count + 7) // 8), "little") for at in arguments[1:3] if at]
        return _on_descriptors(process, [n for n in range(count) if any(s >> n & 1 for s in sets)])


def _on_descriptors(process: psutil.Process, numbers: list[int]) -> Wait:
    targets = {number: _target(process, number) for number in numbers if number >= 0}
    if not targets:
        return Wait(Doing.SLEEPING)
    if any(target.startswith("socket:") for target in targets.values()):
        for link in (link for link in process.net_connections("inet") if link.fd in targets):
            return Wait(Doing.SOCKET, ":".join(map(str, link.raddr or link.laddr)))
        return Wait(Doing.LOCAL_SOCKET)
    for target in targets.values():
        if target.startswith("pipe:") or target.endswith("/ptmx"):
            return Wait(Doing.PIPE)
        if target.startswith(("/dev/pts/", "/dev/tty")):
            return Wait(Doing.TERMINAL)
        if target.startswith("/"):
            return Wait(Doing.WAITING if target.startswith("/dev/") else Doing.DISK, target)
    return Wait(Doing.EVENTS)


def _target(process: psutil.Process, descriptor: int) -> str:
    return os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
