"""Exit statuses: every spelling of a signal, and the numbers that are none."""

import signal
from dataclasses import dataclass

#: NTSTATUS codes, under the name of the POSIX signal that means the same.
_WINDOWS = {
    0x80000003: "SIGTRAP",
    0xC0000005: "SIGSEGV",
    0xC0000006: "SIGBUS",
    0xC000001D: "SIGILL",
    0xC000008E: "SIGFPE",
    0xC0000094: "SIGFPE",
    0xC0000096: "SIGILL",
    0xC00000FD: "SIGSEGV",
    0xC000013A: "SIGINT",
    0xC0000374: "SIGABRT",
    0xC0000409: "SIGABRT",
}
#: A remote kernel may die of a signal that this host has no name for.
_PORTABLE = {1: "SIGHUP", 3: "SIGQUIT", 6: "SIGABRT", 9: "SIGKILL", 13: "SIGPIPE"}


@dataclass(frozen=True)
class Status:
    exit_code: int | None = None
    signal: str | None = None
    #: The signal is inferred from an exit code, which the program may have chosen itself.
    inferred: bool = False


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return _PORTABLE.get(number, f"SIG{number}")


def read_status(code: int | None, *, foreign: bool = False, wrapped: bool = False) -> Status:
    """Read a return code.

    `foreign`: it comes from a provisioner, where -1 means that there is no status.
    `wrapped`: it is a wrapper's, and a shell reports its child's signal n as 128 + n.
    """
    if code is None or (foreign and code == -1):
        return Status()
    if name := _WINDOWS.get(code & 0xFFFFFFFF):
        return Status(code & 0xFFFFFFFF, name)
    if -64 <= code < 0:
        return Status(signal=signal_name(-code))
    if 129 <= code <= 159 and (wrapped or foreign):
        return Status(code, signal_name(code - 128), inferred=True)
    return Status(code)
