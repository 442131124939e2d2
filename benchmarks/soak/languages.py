"""What the soak's cells say, in each language."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    name: str
    argv: tuple[str, ...]
    #: Notes what it found, then changes two variables with a gap between, so that a tear would show.
    cell: str
    #: What may stand in that gap: nothing; code that ends the kernel, with the true cause; more
    #: memory than there is; code that no interrupt ends once it has made the file "hung"; and code that prints "shown".
    nothing: str
    crashes: tuple[tuple[str, str], ...]
    too_much: str
    hangs: tuple[str, ...]
    shows: str


PYTHON = Language(
    "python",
    (sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"),
    """import json, os, time
print(json.dumps([{token}, os.getpid(), len(In) - 1, globals().get("token"), globals().get("data", [None])[-1]]), file=open("ran", "a"), flush=True)
token = {token}; time.sleep({pause}); {middle}
data = [{token}] * 2000""",
    nothing="pass",
    crashes=(
        ("os.abort()", "crashed"),
        ("__import__('ctypes').string_at(0)", "crashed"),
        ("os._exit(3)", "quit"),
    ),
    too_much="b'x' * 2**30",
    hangs=(
        "import signal; signal.signal(2, signal.SIG_IGN); open('hung', 'w'); time.sleep(1000)",
        "import ctypes, signal; signal.signal(2, signal.SIG_IGN); open('hung', 'w'); [ctypes.PyDLL(None).pthread_mutex_lock(m) for m in [ctypes.create_string_buffer(64)] * 2]",
    ),
    shows="print('shown', flush=True); time.sleep(0.2)",
)
R = Language(
    "R",
    ("R", "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"),
    """cat(sprintf("[{token}, %d, null, %s, %s]\\n", Sys.getpid(), get0("token", ifnotfound = "null"),
  get0("data", mode = "integer", ifnotfound = "null")[1]), file = "ran", append = TRUE)
token <- {token}L; Sys.sleep({pause}); {middle}
data <- rep({token}L, 2000)""",
    nothing="invisible()",
    crashes=(("invisible(tools::pskill(Sys.getpid(), 6L))", "crashed"),),
    too_much="invisible(rep(1, 2^27))",
    hangs=("suspendInterrupts({ file.create('hung'); repeat system('sleep 0.2') })",),
    shows="cat('shown\\n'); Sys.sleep(0.2)",
)
