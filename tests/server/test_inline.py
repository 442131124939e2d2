"""Snapshots without a fork: they give way, disturb nothing, and are never torn."""

import pytest
from methods import only_inline
from scenes import ON_WINDOWS, check, kill_and_recover, lost, partial_snapshot, saved, survive

from tests.support.client import eventually
from tests.support.timeouts import QUICK_PARTIALS

#: A chunk cannot be written while the file `wait` exists. The file `waiting` says that one has tried.
STALLING_DISK = """def _(os=__import__("os"), time=__import__("time"), sys=__import__("sys")):
    manifest = sys.modules["_jupyter_kernel_recovery.manifest"]
    def stall(path, data, write=manifest.write_file, **options):
        while len(data) > 2**20 and os.path.exists("wait"):
            open("waiting", "a").close(); time.sleep(0.01)
        write(path, data, **options)
    manifest.write_file = stall
_(); del _"""
INTERPRETER = "sys.getrecursionlimit(), round(sys.getswitchinterval(), 5), gc.get_threshold()"


def changed(variables):
    return {entry["name"] for entry in variables["changed"]}


@only_inline
def test_cell_runs_though_the_disk_has_stalled_and_no_mixed_state_is_kept(client, folder):
    client.run(STALLING_DISK)
    saved(client, f"import gc, os, sys; usual = {INTERPRETER}")
    (folder / "wait").touch()
    client.run("a, b = bytearray(os.urandom(2**24)), bytearray(os.urandom(2**23))")
    eventually((folder / "waiting").exists, "the stall")
    check(client, f"a.clear(); b.clear()\nassert usual == ({INTERPRETER})")
    assert client.kernel.health()["snapshot"]["as_of"] == 2
    (folder / "wait").unlink()
    client.kernel.until(lambda health: health["snapshot"]["as_of"] == 4)
    assert [s["as_of"] for s in client.kernel.route("GET", "snapshots")["snapshots"]] == [4, 2]
    kill_and_recover(client.kernel)
    check(client, "a == b == b''")


@only_inline
def test_saving_leaves_the_users_objects_and_handles_as_they_were(client, folder):
    (folder / "rows").write_text("head\n1\n2\n")
    saved(
        client,
        f"""import duckdb, gc, h5py, sqlite3, sys, weakref, numpy as np, pandas as pd
gc.disable(); usual = {INTERPRETER}; said = []
data = np.ones(10**6); frame = pd.DataFrame({{"a": data}}); gone = weakref.ref(data)
class Own:
    def __getstate__(self): said.append("pickled")
holder = [1, own := Own()]; chain = None
for _ in range(3000 if sys.version_info < (3, 12) else 300): chain = [chain]
rows = open("rows"); next(rows)
np.save("m.npy", np.arange(9)); mapped = np.load("m.npy", mmap_mode="r")
h5py.File("h.h5", "w").create_dataset("d", data=[7]).file.close(); hdf = h5py.File("h.h5"); part = hdf["d"]
on_disk = sqlite3.connect("file.db"); on_disk.execute("create table f as select 4")
conn = sqlite3.connect(":memory:"); conn.create_function("twice", 1, lambda x: 2 * x)
conn.execute("create table t (x)"); conn.executemany("insert into t values (?)", [[1], [2], [3]])
unread = conn.execute("select x from t"); unread.fetchone()
traced = sqlite3.connect(":memory:"); traced.set_trace_callback(said.append)
duck = duckdb.connect(); duck.execute("create table d as from range(3)"); duck.execute("from d").fetchone();""",
    )
    variables = kill_and_recover_after(
        client,
        f"usual == ({INTERPRETER}) and said == []",
        "address = frame.a.values.ctypes.data; frame.iloc[0, 0] = 2; del data\n"
        "assert gone() is None and frame.a.values.ctypes.data == address",
        "next(rows) == '1\\n' and unread.fetchone() == (2,) and conn.in_transaction",
        "conn.execute('select twice(2)').fetchall() == [(4,)]",
        "duck.fetchone() == (1,) and duck.execute('show databases').fetchall() == [('memory',)]",
    )
    reasons = lost(variables)
    if ON_WINDOWS:
        assert "HDF5" in reasons.pop("hdf")
        assert "HDF5" in reasons.pop("part")
    else:
        check(client, "part[0] == 7 and part.file == hdf")
    assert reasons == {
        "own": "an object with pickling code that is not known to be safe (Own)",
        "traced": "a database connection whose callbacks a save would set off",
    }
    assert changed(variables) == {"holder", "conn", "unread", "duck"}
    check(
        client,
        "next(rows) == '2\\n' and holder[0] == 1 and chain[0][0] and frame.a[0] == 2",
        "type(mapped) is np.memmap and mapped.sum() == 36",
        "on_disk.execute('insert into f select * from f').rowcount == 1",
        "conn.execute('select sum(x) from t').fetchall() == [(6,)]",
        "duck.execute('select count(*) from d').fetchall() == [(3,)]",
    )


def kill_and_recover_after(client, *claims):
    check(client, *claims)
    client.kernel.save()
    return kill_and_recover(client.kernel)["variables"]


@only_inline
@pytest.mark.parametrize(
    "start",
    [
        "def work():\n    while True: box.step(); time.sleep(0.001)\n"
        "threading.Thread(target=work, daemon=True).start()",
        "def tick(): box.step(); asyncio.get_event_loop().call_later(0.001, tick)\ntick()",
        "import signal; signal.signal(signal.SIGALRM, lambda *_: box.step())\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)",
    ],
    ids=["thread", "timer", "signal"],
)
def test_what_is_changed_during_a_save_is_whole_or_named(client, start):
    if "SIGALRM" in start and ON_WINDOWS:
        pytest.skip("Windows has no timer that signals")
    client.run("""import asyncio, threading, time, numpy as np
class Box:
    def step(self):
        for name in ("wide", "small"): globals()[name][:: 2**17] += 1
box, wide, small, still = Box(), np.ones(2**22), np.ones(1), np.arange(10**6)""")
    client.run(start)
    client.kernel.save()
    variables = kill_and_recover(client.kernel)["variables"]
    assert {"wide", "small"} <= changed(variables) | lost(variables).keys()
    assert "still" not in changed(variables)
    check(
        client, "still.sum() == 499999500000", "'wide' not in dir() or np.ptp(wide[:: 2**17]) == 0"
    )


@only_inline
def test_task_that_runs_during_a_save_has_its_recursion_limit_and_keeps_what_it_sets(
    client, folder
):
    client.run(STALLING_DISK)
    (folder / "wait").touch()
    client.run("""import asyncio, gc, os, sys
async def meanwhile():
    global seen
    while gc.get_threshold()[0]: await asyncio.sleep(0.01)
    seen = sys.getrecursionlimit(); gc.disable(); os.remove("wait")
data = os.urandom(2**22); asyncio.ensure_future(meanwhile());""")
    eventually(lambda: not (folder / "wait").exists(), "the task")
    check(client, "seen == sys.getrecursionlimit() and not gc.isenabled()")


@only_inline
def test_what_a_gui_callback_drops_during_a_save_is_freed_on_the_main_thread(client, folder):
    """Tk's objects hang or abort on any other. This event loop needs no display."""
    client.run(STALLING_DISK)
    client.run("%gui asyncio")
    (folder / "wait").touch()
    client.run("""import asyncio, gc, os, threading, weakref
class Window: pass
def window(made):
    def note(): print(threading.current_thread().name, file=open("freed", "a"), flush=True)
    weakref.finalize(made, note)
    return made
async def callback():
    global top
    while not os.path.exists("waiting"): await asyncio.sleep(0.01)
    top = app.child = None
    cycle = window(Window()); cycle.own = cycle, [[] for _ in range(5000)]
    del cycle; os.remove("wait")
top, app = window(Window()), Window(); app.child = window(Window())
data = os.urandom(2**22); asyncio.ensure_future(callback());""")
    client.kernel.until(lambda health: (health["snapshot"] or {}).get("as_of") == 3)
    client.run("gc.collect()")
    assert (folder / "freed").read_text().split() == ["MainThread"] * 3


@only_inline
def test_partial_snapshot_adds_no_global_and_keeps_no_local_alive(client, folder):
    client.run(QUICK_PARTIALS, store_history=False)
    cell = client.submit("""import os, time, weakref
class Batch: pass
def train():
    global gone
    batch = Batch(); gone = weakref.ref(batch)
    while not os.path.exists("on"): time.sleep(0.02)
    del batch
    while gone(): time.sleep(0.02)
train()""")
    partial_snapshot(client.kernel)
    (folder / "on").touch()
    assert client.wait(cell).status == "ok"
    check(client, "'train_batch' not in dir()")


@only_inline
@pytest.mark.parametrize("step", ["Run._read_whole", "Store.commit"])
def test_fault_in_the_saving_thread_is_said_and_costs_only_that_snapshot(client, step):
    saved(client, f"import gc, sys; usual = {INTERPRETER}; x = 1")
    owner, name = step.split(".")
    owner = f"sys.modules['_jupyter_kernel_recovery.inline.run'].{owner}, '{name}'"
    client.run(
        f"def _(was=getattr({owner})):\n"
        f"    def once(*_): setattr({owner}, was); 1 / 0\n"
        f"    setattr({owner}, once)\n"
        "_(); del _"
    )
    client.kernel.until(lambda health: "ZeroDivisionError" in (health["snapshot_detail"] or ""))
    assert client.kernel.health()["snapshot"]["as_of"] == 1
    survive(client, f"assert usual == ({INTERPRETER}); x = 2")
    check(client, "x == 2")


@pytest.mark.parametrize("snapshot_method", ["auto", "fork"])
def test_kernel_whose_fork_is_refused_saves_inline_unless_told_to_fork(
    linux, client, snapshot_method
):
    no_such_call = """import sys; fork = sys.modules["_jupyter_kernel_recovery.fork"]
fork._CLONE.update(dict.fromkeys(fork._CLONE, 9999)); del fork; x = [1]"""
    if snapshot_method == "auto":
        assert survive(client, no_such_call)["restored"] == ["sys", "x"]
    else:
        client.run(no_such_call)
        client.kernel.until(lambda health: "could not fork" in (health["snapshot_detail"] or ""))
