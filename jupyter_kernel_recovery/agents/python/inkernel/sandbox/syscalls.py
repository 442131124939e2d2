"""The system calls that have an effect outside the process, and how to read each one."""

from __future__ import annotations

from dataclasses import dataclass

from .policy import WRITING_FLAGS, Attempt

#: In a `When`, the pid of the process that is confined.
OWN_PID = -1
_CLONE_THREAD = 0x10000
#: F_SETLK, F_SETLKW and their two F_OFD forms.
_SET_LOCK = (6, 7, 37, 38)


@dataclass(frozen=True)
class When:
    """The call counts only if it is `wanted` that this argument has one of these bits or values."""

    argument: int
    bits: int = 0
    values: tuple[int, ...] = ()
    wanted: bool = True


@dataclass(frozen=True)
class Syscall:
    name: str
    x86_64: int
    #: As on aarch64, which lacks the older calls.
    generic: int | None
    attempt: Attempt
    #: The files that it acts on, each as the arguments with a descriptor and with a path from it.
    places: tuple[tuple[int | None, int | None], ...] = ()
    when: When | None = None
    #: Landlock can confine it to a folder.
    by_landlock: bool = False


_PATH, _AT, _OPEN_FILE = ((None, 0),), ((0, 1),), ((0, None),)
_TWO_PATHS, _TWO_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))
_WRITE, _DESTROY = Attempt.WRITE, Attempt.DESTROY
_ANOTHER = When(0, values=(OWN_PID,), wanted=False)

#: These need a descriptor that is open for writing, so they are watched only to name who tried.
WRITES = (
    Syscall("write", 1, 64, _WRITE, _OPEN_FILE),
    Syscall("writev", 20, 66, _WRITE, _OPEN_FILE),
    Syscall("pwrite64", 18, 68, _WRITE, _OPEN_FILE),
    Syscall("pwritev", 296, 70, _WRITE, _OPEN_FILE),
    Syscall("pwritev2", 328, 287, _WRITE, _OPEN_FILE),
)
EFFECTS = (
    Syscall("open", 2, None, _WRITE, _PATH, When(1, WRITING_FLAGS), by_landlock=True),
    Syscall("openat", 257, 56, _WRITE, _AT, When(2, WRITING_FLAGS), by_landlock=True),
    Syscall("creat", 85, None, _DESTROY, _PATH, by_landlock=True),
    Syscall("unlink", 87, None, _DESTROY, _PATH, by_landlock=True),
    Syscall("unlinkat", 263, 35, _DESTROY, _AT, by_landlock=True),
    Syscall("rmdir", 84, None, _DESTROY, _PATH, by_landlock=True),
    Syscall("rename", 82, None, _DESTROY, _TWO_PATHS, by_landlock=True),
    Syscall("renameat", 264, 38, _DESTROY, _TWO_AT, by_landlock=True),
    Syscall("renameat2", 316, 276, _DESTROY, _TWO_AT, by_landlock=True),
    Syscall("mkdir", 83, None, _WRITE, _PATH, by_landlock=True),
    Syscall("mkdirat", 258, 34, _WRITE, _AT, by_landlock=True),
    Syscall("mknod", 133, None, _WRITE, _PATH, by_landlock=True),
    Syscall("mknodat", 259, 33, _WRITE, _AT, by_landlock=True),
    Syscall("link", 86, None, _WRITE, _TWO_PATHS, by_landlock=True),
    Syscall("linkat", 265, 37, _WRITE, _TWO_AT, by_landlock=True),
    Syscall("symlink", 88, None, _WRITE, ((None, 1),), by_landlock=True),
    Syscall("symlinkat", 266, 36, _WRITE, ((1, 2),), by_landlock=True),
    Syscall("truncate", 76, 45, _DESTROY, _PATH),
    Syscall("chmod", 90, None, _WRITE, _PATH),
    Syscall("fchmod", 91, 52, _WRITE, _OPEN_FILE),
    Syscall("fchmodat", 268, 53, _WRITE, _AT),
    Syscall("chown", 92, None, _WRITE, _PATH),
    Syscall("lchown", 94, None, _WRITE, _PATH),
    Syscall("fchown", 93, 55, _WRITE, _OPEN_FILE),
    Syscall("fchownat", 260, 54, _WRITE, _AT),
    Syscall("utime", 132, None, _WRITE, _PATH),
    Syscall("utimes", 235, None, _WRITE, _PATH),
    Syscall("futimesat", 261, None, _WRITE, _AT),
    Syscall("utimensat", 280, 88, _WRITE, _AT),
    Syscall("setxattr", 188, 5, _WRITE, _PATH),
    Syscall("lsetxattr", 189, 6, _WRITE, _PATH),
    Syscall("fsetxattr", 190, 7, _WRITE, _OPEN_FILE),
    Syscall("removexattr", 197, 14, _WRITE, _PATH),
    Syscall("lremovexattr", 198, 15, _WRITE, _PATH),
    Syscall("fremovexattr", 199, 16, _WRITE, _OPEN_FILE),
    Syscall("flock", 73, 32, Attempt.LOCK, _OPEN_FILE),
    Syscall("fcntl", 72, 25, Attempt.LOCK, _OPEN_FILE, When(1, values=_SET_LOCK)),
    Syscall("connect", 42, 203, Attempt.CONNECT),
    Syscall("bind", 49, 200, Attempt.CONNECT),
    Syscall("listen", 50, 201, Attempt.CONNECT),
    Syscall("sendto", 44, 206, Attempt.CONNECT, _OPEN_FILE),
    Syscall("sendmsg", 46, 211, Attempt.CONNECT),
    Syscall("sendmmsg", 307, 269, Attempt.CONNECT),
    Syscall("shmat", 30, 196, Attempt.CONNECT),
    Syscall("semop", 65, 193, Attempt.CONNECT),
    Syscall("semtimedop", 220, 192, Attempt.CONNECT),
    Syscall("msgsnd", 69, 189, Attempt.CONNECT),
    Syscall("mq_open", 240, 180, Attempt.CONNECT),
    Syscall("fork", 57, None, Attempt.START),
    Syscall("vfork", 58, None, Attempt.START),
    Syscall("clone", 56, 220, Attempt.START, when=When(0, _CLONE_THREAD, wanted=False)),
    Syscall("execve", 59, 221, Attempt.START),
    Syscall("execveat", 322, 281, Attempt.START),
    Syscall("kill", 62, 129, Attempt.SIGNAL, when=_ANOTHER),
    Syscall("tgkill", 234, 131, Attempt.SIGNAL, when=_ANOTHER),
    Syscall("rt_sigqueueinfo", 129, 138, Attempt.SIGNAL, when=_ANOTHER),
    Syscall("pidfd_send_signal", 424, 424, Attempt.SIGNAL),
)
#: io_uring_setup, clone3 and openat2 keep their arguments where a filter cannot read them. Told
#: that they do not exist, libraries use the calls above. So it is for all that is newer than this.
HIDDEN, NEWEST = (425, 435, 437), 451
