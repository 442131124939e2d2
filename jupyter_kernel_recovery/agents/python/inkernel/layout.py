"""The private folder through which a kernel and its supervisor meet."""

#: Names the folder. Descendants inherit it, which tells whose they are once their parent is gone.
FOLDER_VARIABLE = "JUPYTER_KERNEL_RECOVERY"
#: Carries the user's own PYTHONSTARTUP past ours.
STARTUP_VARIABLE = "JUPYTER_KERNEL_RECOVERY_STARTUP"
#: Says that PYTHONHASHSEED is ours. After an `=`, it has what the user's was.
SEED_VARIABLE = "JUPYTER_KERNEL_RECOVERY_SEED"

SETUP = "setup.json"
SOCKET = "socket"
#: Where the server listens on a system that has no Unix sockets.
LOOPBACK = "127.0.0.1"
CELL_LOG = "cell_log"
FAULT = "fault"
#: Lines of [file name, source] for recent cells, whose source is otherwise only in memory.
SOURCES = "sources"
#: Lines of [time, pid, signal, calls] for signals that its code sent. Only its own have calls.
SIGNALS = "signals"
#: Removed by C's exit(), which os._exit() bypasses.
NO_C_EXIT = "no-c-exit"
#: Not empty once Python has begun to leave, where an exit code does not tell that from a kill.
LEAVING = "leaving"
#: For descriptors 1 and 2: the pipe that they write to, and the file with their latest output.
PIPES = {1: "stdout.pipe", 2: "stderr.pipe"}
LAST_WORDS = {1: "stdout", 2: "stderr"}

#: What a fork is called while it holds the kernel's state, and once it has begun to write it.
FORK_NAMES = HOLDER_NAME, WRITER_NAME = "kernel-state", "kernel-snapshot"
