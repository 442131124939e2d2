"""All that was known at a death, frozen before any clean-up."""

from dataclasses import dataclass
from functools import cached_property

from .incident import MemoryUse
from .last_words import LastWords, last_words
from .status import Status


@dataclass(frozen=True)
class Frame:
    """One call."""

    file: str
    line: int
    function: str
    source: str = ""
    #: Its code is from a cell of the notebook.
    in_cell: bool = False


@dataclass(frozen=True)
class Limits:
    """None where there is none, or it is not known."""

    address_space: int | None = None
    data: int | None = None
    #: On threads and processes together: the user's, and the cgroup's.
    processes: int | None = None
    tasks: int | None = None
    open_files: int | None = None


@dataclass(frozen=True)
class Evidence:
    status: Status = Status()
    #: What died, in words, if it was one of the kernel's workers and not the kernel.
    worker: str | None = None
    #: That worker was not forked from the kernel.
    is_spawned: bool = False
    #: The kernel had answered its first request.
    was_ready: bool = True
    in_cell: bool = False
    #: Native code called exit(), as Fortran's STOP does.
    native_exit: bool = False
    #: On this system a kill leaves only an exit code.
    kills_look_like_exits: bool = False
    #: There: whether its Python code had asked to quit. None if nothing would have noted that.
    was_leaving: bool | None = None
    #: The process that died was the launcher, and the interpreter behind it still ran.
    launcher_died: bool = False
    #: What the kernel wrote in its last seconds. Older output says nothing about the death.
    last_stderr: str = ""
    last_stdout: str = ""
    #: The last that the running cell showed on its stderr, or an error on its stdout.
    cell_text: str = ""
    #: The crashing thread's Python stack, outermost call first.
    frames: tuple[Frame, ...] = ()
    #: The first signal that the interpreter's own fault handler saw.
    fault_signal: str | None = None
    recursion_limit_set: bool = False
    loop_stopped: bool = False

    #: The kernel's own code was seen to send the signal; or the cell only looks as if it might.
    own_signal: bool = False
    cell_sends_signals: bool = False
    #: Seconds since a client had us interrupt it, if that was just now.
    interrupted_ago: float | None = None

    memory: MemoryUse | None = None
    #: OOM kills in the kernel's cgroup since it was last seen well; None if unreadable.
    oom_kills: int | None = None
    #: The same count for the whole machine.
    host_oom_kills: int | None = None
    #: The last reading was close to the tightest limit.
    near_limit: bool = False
    #: The machine had almost no memory free.
    host_starved: bool = False
    killed_by_guard: bool = False
    #: The signal with which the guard had just tried to stop the cell.
    guard_signal: str | None = None
    #: Another kernel that held most of the memory, in words.
    holder: str | None = None
    #: We ended it because restoring a snapshot hung.
    restore_hung: bool = False
    shm_full: bool = False
    cpu_seconds: float | None = None
    cpu_limit: int | None = None
    limits: Limits = Limits()

    kernel_name: str = ""
    executable: str = ""
    launch_error: str | None = None
    #: Files in the kernel's folder that are named after a standard module.
    shadowing: tuple[str, ...] = ()

    @cached_property
    def said(self) -> LastWords:
        return last_words(self.last_stderr, self.last_stdout, self.cell_text)

    @property
    def is_blameless(self) -> bool:
        """If it was killed, then nothing points to the running cell."""
        return not (self.own_signal or self.cell_sends_signals or self.interrupted_ago is not None)

    @property
    def may_have_been_killed(self) -> bool:
        """Though it left an exit code."""
        return self.kills_look_like_exits and not self.was_leaving

    @property
    def signal(self) -> str | None:
        """The signal that began the death, which need not be the one in the exit status.

        The fault handler reads other threads' stacks while they run, and can crash on them.
        """
        if self.fault_signal and self.status.signal in ("SIGSEGV", "SIGBUS"):
            return self.fault_signal
        if self.kills_look_like_exits:
            # The C library answers a signal, such as abort()'s, by leaving with code 3.
            return self.status.signal or self.fault_signal
        return self.status.signal
