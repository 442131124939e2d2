"""Steps that many tests share."""

import inspect
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from jupyter_kernel_recovery.agents.python.inkernel.layout import WRITER_NAME
from jupyter_kernel_recovery.host.processes import find_process, is_alive
from tests.support.client import eventually
from tests.support.server import add_kernelspec, free_port

IPYKERNEL = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
ON_WINDOWS = sys.platform == "win32"
#: There, an interrupt does not end a sleep.
FOREVER = f"import time; {'any(map(lambda _: time.sleep(0.05), range(20000)))' if ON_WINDOWS else 'time.sleep(1000)'}"
#: Windows has no name for it, and makes it the exit code.
SIGKILL = 9
#: The `signal` and `exit_code` of an incident after that.
AFTER_SIGKILL = (None, 9) if ON_WINDOWS else ("SIGKILL", None)
#: Outside a foreign call, in which ctypes would turn the fault into an OSError on Windows.
SEGFAULT = "import ctypes; ctypes.c_int.from_address(0).value"
DEADLOCK = """import ctypes
mutex, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)
libc.pthread_mutex_lock(mutex)
libc.pthread_mutex_lock(mutex)"""
GREEDY = "import numpy\na = []\nwhile True: a.append(numpy.ones(2**22))"
#: Slow enough for the guard to win on a loaded machine. The benchmark has the races.
GROW = "import time\nwhile True: big.append(b'x' * 2**22); time.sleep(0.01)"
#: Pickling `slow` waits, busily enough to be no hang, for as long as the file `wait` exists.
SLOW = """import os, time
class Slow:
    def __reduce__(self):
        while os.path.exists("wait"): sum(range(10**4))
        return int, ()
slow = Slow()"""
#: Jupyter picks a kernel's ports long before it binds them, and a parallel test may take one.
OWN_PORTS = f"""
import socket
from jupyter_client.connect import LocalPortCache
{inspect.getsource(free_port)}
LocalPortCache.find_available_port = lambda self, ip, free_port=free_port: free_port()
"""
#: Extensions that the tests install for the browser's sake, and that only slow a start.
LEAN = """
off = "jupyterlab notebook notebook_shim jupyter_lsp jupyter_server_terminals"
c.ServerApp.jpserver_extensions = dict.fromkeys([*off.split(), "voila.server_extension"], False)
"""


def check_log(log):
    """Faults in our own code are contained, so only the log would show them."""
    print(log[-6000:])
    for sign in ("jupyter_kernel_recovery failed while", "Exception in callback", "Uncaught exc"):
        assert sign not in log, log[log.index(sign) - 100 :][:4000]


def kill(kernel, number=SIGKILL):
    pid = kernel.until(phase="running")["pid"]
    os.kill(pid, number)
    return pid


def kill_and_recover(kernel):
    """Returns the incident, once it has its outcome."""
    count = len(kernel.incidents())
    kill(kernel)
    return kernel.incident(count + 1)


def die(client, code):
    answer = client.run(code)
    incident = client.kernel.incident()
    assert incident["summary"] in answer.error
    assert incident["advice"] in answer.error
    return incident


def trouble(kernel, kind):
    found = kernel.until(lambda health: health["trouble"])["trouble"]
    assert found["kind"] == kind, found
    return found


def told(client, cell, found):
    line = f"{found['summary']} {found['advice']}"
    return client.wait(cell, lambda answer: line in answer.stream("stderr"))


def saved(client, code, cell_id=None):
    """Run a cell and wait until a snapshot has it."""
    answer = client.run(code, cell_id)
    assert answer.status == "ok", answer.error
    count = answer.replies[0]["execution_count"]
    return client.kernel.until(lambda h: h["snapshot"] and h["snapshot"]["as_of"] == count)


def writer_of(kernel):
    process = psutil.Process(kernel.health()["pid"])

    def look():
        try:
            return next((c for c in process.children() if c.name() == WRITER_NAME), None)
        except psutil.NoSuchProcess:
            return None

    return eventually(look, "a writer")


def survive(client, *cells):
    """Run the cells, kill the kernel, and return the incident's variables."""
    for cell in cells:
        saved(client, cell)
    return kill_and_recover(client.kernel)["variables"]


def goes_on_alike(client, cells, probes, meanwhile=lambda: None):
    """The probes give after a death what they give in a kernel that had none.

    Returns the incident's variables.
    """

    def outcomes(its_client):
        answers = {probe: its_client.run(probe) for probe in probes}
        assert not (errors := {p: a.error for p, a in answers.items() if a.status != "ok"}), errors
        return {probe: (answer.text, answer.stream()) for probe, answer in answers.items()}

    api = client.kernel.api
    path = next(
        s["path"] for s in api.call("GET", "api/sessions") if s["kernel"]["id"] == client.kernel.id
    )
    twin = api.start_kernel(path=f"{path}.twin.ipynb").connect()
    for cell in cells:
        for answer in (twin.run(cell), client.run(cell)):
            assert answer.status == "ok", (cell, answer.error)
    expected = outcomes(twin)
    twin.close()
    client.kernel.save()
    meanwhile()
    variables = kill_and_recover(client.kernel)["variables"]
    print(variables)
    assert outcomes(client) == expected
    return variables


def plan(kernel, **page):
    body = {"cells": [{"id": key, "code": code} for key, code in page.items()]}
    return kernel.route("POST", "plan", body) if page else kernel.route("GET", "plan")


def send_row(client, row):
    metadata = {"cellId": row["cell_id"], "kernel_recovery": row["replay"]}
    return client.send("execute_request", {"code": row["code"], "silent": False}, metadata=metadata)


def carry_on(client, **page):
    """Run the default plan, as a program would. Returns all its rows."""
    rows = plan(client.kernel, **page)["rows"]
    for row in (row for row in rows if row["ticked"]):
        answer = client.wait(send_row(client, row))
        assert answer.status == "ok" or row["may_fail"], answer.error
    return rows


def warnings_in(variables):
    """The names of all that is not as it was."""
    entries = (*variables["lost"], *variables["changed"], *variables["settings"]["lost"])
    return {entry["name"] for entry in entries} | set(variables["copies"])


def partial_snapshot(kernel, condition=bool):
    """Wait for one from the middle of the running cell."""

    def look():
        snapshots = kernel.route("GET", "snapshots")["snapshots"]
        return next((s for s in snapshots if s["partial"] and condition(s["partial"])), None)

    return eventually(look, "a partial snapshot")


def check(client, *claims):
    for claim in claims:
        answer = client.run(claim if "\n" in claim else f"assert {claim}")
        assert answer.status == "ok", (claim, answer.error)


def lost(variables):
    return {entry["name"]: entry["reason"] for entry in variables["lost"]}


def loaded_by(expression):
    """A cell with `bad_value()`, which either method saves. A restore of one runs `expression`."""
    return f"""import os, time
def bad_value(maker=os.getpid()):
    class Key:
        def __hash__(self):
            if os.getpid() != maker: {expression}
            return 0
    return {{Key(): 1}}
"""


def alive(pid):
    process = find_process(pid)
    return bool(process and is_alive(process))


def rss(server):
    return psutil.Process(server.process.pid).memory_info().rss


def need(program):
    path = shutil.which(
        program, path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    )
    return path or pytest.skip(f"{program} is not installed")


def mount(stack, folder, options):
    """A disk of the test's own."""
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", options, "test", folder]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted here")
    stack.callback(subprocess.run, ["umount", "-l", folder])
    return folder


def grow_past(limit):
    """As GROW, but slowly near that many MiB: a server that stalls would else find it must kill."""
    return GROW.replace("0.01", f"0.01 if 4 * len(big) < {limit - 80} else 0.1")


def native(folder, source, compiler="cc"):
    """Compile a function `f`, and return the cell that calls it."""
    library = folder / "native.so"
    language = "c" if compiler == "cc" else "c++"
    command = [need(compiler), "-x", language, "-shared", "-fPIC", "-o", library, "-"]
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    subprocess.run(command, input=headers + source, text=True, check=True)
    return f"import ctypes; ctypes.CDLL({str(library)!r}).f()"


def add_language(home, language):
    """Install a real kernel's kernelspec, or skip. Returns its name."""
    if language == "R":
        found = subprocess.run([need("Rscript"), "-e", "library(IRkernel)"], capture_output=True)
        if found.returncode:
            pytest.skip("IRkernel is not installed")
        argv = ["R", "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"]
    elif language == "typescript":
        argv = [need("deno"), "jupyter", "--kernel", "--conn", "{connection_file}"]
    else:
        pytest.importorskip("bash_kernel")
        argv = [sys.executable, "-m", "bash_kernel", "-f", "{connection_file}"]
    add_kernelspec(
        home, language.lower(), argv, language=language, env={"DENO_NO_UPDATE_CHECK": "1"}
    )
    return language.lower()


def add_wrapper(home, after="exit $?"):
    """ipykernel behind a shell that does not exec, as `conda run` and `uv run` have it."""
    add_kernelspec(home, "wrapped", ["sh", "-c", f'"$@"; {after}', "sh", *IPYKERNEL])
    return "wrapped"
