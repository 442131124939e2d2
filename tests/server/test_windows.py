"""What only Windows can get wrong. `.ci/windows` runs these under Wine."""

import asyncio
import os
import subprocess
import sys
import threading

import psutil
import pytest
from scenes import FOREVER, ON_WINDOWS, SEGFAULT, alive, check, die, saved, survive

from jupyter_kernel_recovery import KernelDied, RecoveringKernel
from jupyter_kernel_recovery.agents.python.inkernel import access_lists, manifest
from jupyter_kernel_recovery.cli.client import RECOVERY
from jupyter_kernel_recovery.host.processes import KILL, Family, ProcessTable, send_signal
from jupyter_kernel_recovery.host.system import HOST
from tests.support.client import eventually

pytestmark = pytest.mark.skipif(not ON_WINDOWS, reason="needs Windows")

#: Not the venv's launcher, so that it is one process.
PYTHON = getattr(sys, "_base_executable", sys.executable)
START = f"""import os, subprocess
def start(flags):
    command = [{PYTHON!r}, "-Sc", "import time; print(flush=True); time.sleep(600)"]
    child = subprocess.Popen(command, creationflags=flags, stdout=subprocess.PIPE)
    child.stdout.readline()
    return child.pid
"""
SUSPENDED, INTERNAL_ERROR = 0x4, 1359
DETACHING = (
    "DETACHED_PROCESS",
    "CREATE_NEW_PROCESS_GROUP",
    "CREATE_NEW_CONSOLE",
    "CREATE_NO_WINDOW",
)


def verdict(incident):
    return incident["cause"], incident["certainty"], incident["exit_code"]


def test_kill_from_outside_is_no_confirmed_quit(kernel, client):
    pid = saved(client, "kept = 1")["pid"]
    subprocess.run(["taskkill", "/f", "/pid", str(pid)], check=True)
    # Windows' own leaves the code 1, and Wine's 0.
    assert verdict(kernel.incident(1))[:2] == ("killed", "likely")
    assert client.run("kept").text == "1"
    os.kill(kernel.health()["pid"], 23)
    assert verdict(kernel.incident(2)) == ("quit", "likely", 23)
    client.run("import os; os._exit(1)")
    assert verdict(kernel.incident(3)) == ("quit", "confirmed", 1)


def test_frames_arrays_and_a_model_come_back(client):
    make = """import numpy as np, pandas as pd, polars as pl, pyarrow as pa
from sklearn.linear_model import LinearRegression
arr = np.arange(10**7); view = arr[::2]; table = pa.table({"n": np.arange(10**5)})
df = pd.DataFrame({"n": range(10**5), "s": "text\\r\\n\\x1a", "t": pd.Timestamp(0, tz="UTC")})
frame = pl.DataFrame({"n": range(10**5)}); model = LinearRegression().fit([[0], [1]], [1, 3])"""
    assert survive(client, make)["lost"] == []
    check(
        client,
        "view.base is arr and view[-1] == 10**7 - 2 and df.s[9] == 'text\\r\\n\\x1a'",
        "df.n.sum() == frame['n'].sum() == table['n'].to_numpy().sum() == 4999950000",
        "round(model.predict([[2]])[0]) == 5",
    )


def test_kill_of_a_venvs_launcher_is_no_clean_exit(kernel, client):
    if sys.prefix == sys.base_prefix:
        pytest.skip("needs a virtual environment")
    pid = kernel.health()["pid"]
    assert client.run("import os; os.getpid()").text == str(pid)
    psutil.Process(pid).parent().kill()
    incident = kernel.incident()
    assert (verdict(incident), alive(pid)) == (("killed", "likely", 15), False)
    assert "launcher" in incident["summary"]


def test_fault_that_was_handled_is_not_blamed_for_a_later_death(client):
    assert client.run("import ctypes, os\nctypes.string_at(0)").error.startswith("OSError")
    incident = die(client, f"\n\n{SEGFAULT}")
    assert (incident["signal"], "at line 1 of a cell" in incident["summary"]) == ("SIGSEGV", True)
    assert client.run("import ctypes, os\nctypes.string_at(0)").error.startswith("OSError")
    client.run("os._exit(23)")
    incident = client.kernel.incident(2)
    assert (incident["cause"], incident["traceback"]) == ("quit", None)


def test_death_ends_attached_children_and_none_that_detached(client, stack):
    client.run(START)
    attached, *detached = (
        psutil.Process(int(client.run(f"start({flags})").text))
        for flags in ("0", *(f"subprocess.{name}" for name in DETACHING))
    )
    stack.callback(send_signal, [attached, *detached], KILL)
    orphans = die(client, "os._exit(1)")["orphans"]
    eventually(lambda: not attached.is_running(), "the attached child to go")
    assert [process.is_running() for process in detached] == [True] * len(DETACHING)
    assert [orphan["pid"] for orphan in orphans["retired"]] == [attached.pid]
    assert {process.pid for process in detached} <= {orphan["pid"] for orphan in orphans["left"]}


def test_older_program_whose_dead_parent_had_the_kernels_pid_is_no_child(stack):
    def start_with(pid):
        for attempt in range(1000):
            # Threads take their ids from the same pool, and so shift which one a process gets.
            for _ in range(attempt % 3):
                threading.Thread().start()
            try:
                program = subprocess.Popen([PYTHON], creationflags=SUSPENDED)
            except OSError as error:
                # Of so many starts and kills in a row, Wine now and then fails a start.
                if error.winerror != INTERNAL_ERROR:
                    raise
                continue
            if program.pid == pid:
                stack.callback(program.kill)
                return program
            program.kill()
            program.wait()
        pytest.skip("no new process got that pid")

    with subprocess.Popen(
        [PYTHON, "-c", f"{START}print(start(0))"], stdout=subprocess.PIPE
    ) as gone:
        stranger = psutil.Process(int(gone.stdout.readline()))
    stack.callback(send_signal, [stranger], KILL)
    # Its handle holds the pid.
    del gone
    heir = start_with(stranger.ppid())
    family, table = Family(psutil.Process(heir.pid), ("NO_SUCH_MARKER", "")), ProcessTable()
    table.add(family)
    table.refresh()
    table.complete(family)
    assert stranger not in family.processes()


def test_log_has_no_gaps_after_a_flood_on_stderr(server, client):
    for number in range(12):
        client.run(f"import os; os.write(2, b'x' * 2**17 + b'\\nflood %d\\n' % {number});")
        eventually(lambda: f"flood {number}\n" in server.log, "the log to catch up")  # noqa: B023
    tail = die(client, "os.write(2, b'the end'); os._exit(5)")["stderr_tail"]
    assert ("\0" in server.log, "were skipped" in server.log) == (False, False)
    assert tail.endswith("the end")


def test_killed_server_is_found_at_once_by_the_next(serve):
    first = serve()
    kernel = first.api.start_kernel(path="lost.ipynb")
    kernel.connect().begin(FOREVER)
    eventually(lambda: list(first.home.rglob(f"kernel-{kernel.id}.json")), "its record")
    first.process.kill()
    (incident,) = serve().api.call("GET", f"{RECOVERY}/incidents")["incidents"]
    assert (incident["cause"], incident["paths"]) == ("server_lost", ["lost.ipynb"])


def test_boot_is_the_same_in_every_process():
    code = "from jupyter_kernel_recovery.host.system import HOST; print(HOST.booted())"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == HOST.booted()


def test_folder_that_others_may_write_is_refused_until_it_is_made_private(tmp_path):
    HOST.make_private(tmp_path)
    manifest.check_private(str(tmp_path))
    access_lists.replace(str(tmp_path), f"(A;;FA;;;{access_lists.this_user()})(A;;FA;;;WD)")
    with pytest.raises(manifest.Refused, match=r"writable by others.*/remove:g \*S-1-1-0"):
        manifest.check_private(str(tmp_path))
    HOST.make_private(tmp_path)
    assert access_lists.read(str(tmp_path)) == access_lists.Access(None, frozenset(), frozenset())


def test_program_on_asyncios_default_loop_is_linked(home):
    async def main():
        async with RecoveringKernel() as kernel:
            with pytest.raises(KernelDied) as death:
                await kernel.execute("import os; os._exit(1)")
            return death.value.incident.certainty, (await kernel.execute("1")).text

    loop = asyncio.ProactorEventLoop()
    try:
        assert loop.run_until_complete(main()) == ("confirmed", "1")
    finally:
        loop.close()
