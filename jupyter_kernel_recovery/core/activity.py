"""Whether a kernel computes or waits, and for what."""

from dataclasses import dataclass
from enum import Enum

from .text import one_line


class Doing(Enum):
    COMPUTING = "is computing"
    LOCK = "is waiting for a lock"
    FILE_LOCK = "is waiting for a lock on a file"
    SOCKET = "is waiting for a socket"
    LOCAL_SOCKET = "is waiting for a local socket"
    PIPE = "is waiting for a pipe"
    OUTPUT = "is waiting to write output to a pipe that is full"
    TERMINAL = "is waiting for input from a terminal that nobody can type in"
    DISK = "is waiting for a disk"
    CHILD = "is waiting for a child process"
    SLEEPING = "is sleeping"
    EVENTS = "is waiting in an event loop, for a socket or a timer"
    IDLE = "is idle, and waits for a request"
    INPUT = "is waiting for you to answer its prompt"
    STOPPED = "is stopped by a signal or a debugger"
    WAITING = "is waiting"


#: Only another of its threads or processes can end these waits.
ON_ITS_OWN = (Doing.LOCK, Doing.PIPE, Doing.OUTPUT, Doing.LOCAL_SOCKET, Doing.CHILD)


@dataclass(frozen=True)
class Wait:
    doing: Doing
    #: The file, or the address at the other end.
    subject: str = ""


@dataclass(frozen=True)
class Activity:
    """Of one thread, and of what it may be waiting for."""

    wait: Wait
    threads_compute: bool = False
    #: What each of the kernel's living descendants is doing.
    children: tuple[Doing, ...] = ()
    #: The same for those that multiprocessing, or the running cell, has started.
    workers: tuple[Doing, ...] = ()
    #: The one that it opened last.
    newest_file: str = ""


def describe(activity: Activity | None) -> str:
    """It follows "The kernel" or "It"."""
    if activity is None:
        return "cannot be seen from this server"
    wait, children = activity.wait, activity.children
    words = wait.doing.value + (f" (`{one_line(wait.subject, 200)}`)" if wait.subject else "")
    if wait.doing is Doing.COMPUTING:
        return words
    if wait == Wait(Doing.PIPE) and children:
        words = "is waiting for a child process, through a pipe"
    if Doing.COMPUTING in children:
        return f"{words}, while {_those(Doing.COMPUTING, children)}"
    if activity.threads_compute:
        return f"{words}, while another of its threads is computing"
    if children and wait.doing in ON_ITS_OWN:
        most = Doing.TERMINAL if Doing.TERMINAL in children else max(children, key=children.count)
        return f"{words}, while {_those(most, children)}"
    return words


def _those(doing: Doing, children: tuple[Doing, ...]) -> str:
    count, what = children.count(doing), doing.value.removeprefix("is ")
    return f"a child process is {what}" if count == 1 else f"{count} child processes are {what}"
