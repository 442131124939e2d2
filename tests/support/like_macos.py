"""Runs pytest in a Python that says it is on macOS, and lacks what only Linux has.

Compiled modules and the system's calls stay Linux's. So this shows what can be imported and
collected, and nothing of how macOS behaves.
"""

import importlib
import re
import sys

#: They pick a compiled module by the system's name.
IMPORTED_FIRST = (
    "psutil",
    "urllib.request",
    "ctypes.util",
    "uuid",
    "zmq",
    "asyncio",
    "shutil",
    "send2trash",
)
LINUX_ONLY = {
    "os": r"pidfd_open|P_PIDFD|eventfd.*|EFD_.*|splice|SPLICE_.*|memfd_create|MFD_.*|O_PATH|O_DIRECT|O_NOATIME"
    r"|sched_[gs]et(affinity|scheduler|param)|SCHED_(BATCH|IDLE)|posix_fa.*|POSIX_FADV.*|pipe2|fdatasync|waitid"
    r"|[gs]etres[ug]id|.*xattr|getrandom|copy_file_range|RWF_.*|unshare|setns|CLONE_.*",
    "signal": r"SIGRT.*|SIGPWR|SIGSTKFLT|SIGCLD|SIGPOLL|sigwaitinfo|sigtimedwait|pidfd_send_signal",
    "select": r"epoll|EPOLL.*|POLLRDHUP",
    "socket": r"SO_PEERCRED|SO_PASSCRED|SOCK_CLOEXEC|SOCK_NONBLOCK|TCP_KEEPIDLE|TCP_USER_TIMEOUT|AF_NETLINK",
    "time": r"CLOCK_BOOTTIME|pthread_getcpuclockid",
    "resource": r"prlimit|RUSAGE_THREAD|RLIMIT_(MSGQUEUE|NICE|RTPRIO|RTTIME|SIGPENDING)",
    "fcntl": r"F_[GS]ETPIPE_SZ|F_.*SEAL.*|F_[GS]ETLEASE",
    "mmap": r"MAP_POPULATE|MADV_(DONTFORK|DOFORK|.*HUGEPAGE|DONTDUMP|REMOVE)",
}

if __name__ == "__main__":
    import sysconfig

    sysconfig.get_config_vars()
    for name in IMPORTED_FIRST:
        importlib.import_module(name)
    for name, lacking in LINUX_ONLY.items():
        members = vars(importlib.import_module(name))
        for member in [member for member in members if re.fullmatch(lacking, member)]:
            del members[member]
        if "__all__" in members:
            members["__all__"] = [member for member in members["__all__"] if member in members]
    sys.platform = "darwin"
    sys.exit(importlib.import_module("pytest").main(sys.argv[1:]))
