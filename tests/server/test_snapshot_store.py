"""Snapshots on disk: whole or absent, private, bounded, and never the kernel's problem."""

import contextlib
import glob
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from methods import both_methods
from scenes import IPYKERNEL, alive, kill_and_recover, mount, saved

from jupyter_kernel_recovery import BlockingRecoveringKernel
from tests.support.client import eventually
from tests.support.faults import entering, memory_cgroup
from tests.support.server import add_kernelspec

MiB = 2**20
NOISE = "import numpy; noise = numpy.random.default_rng({}).random({} * 2**17)"
#: Pickling `gate` waits for the file `go`, which holds the writer at work.
GATED = """import ctypes, os
class Gate:
    def __reduce__(self):
        ctypes.CDLL(None).prctl(15, b"at the gate")
        while not os.path.exists("go"): pass
        return int, ()
gate = Gate()"""


@pytest.fixture
def root(tmp_path):
    return tmp_path / "snapshots"


@pytest.fixture
def start(serve, root):
    def start(**settings):
        server = serve(settings={"snapshot_dir": root, **settings})
        return server.api.start_kernel(path="a.ipynb").connect()

    return start


def chunks(root):
    return {path: path.stat().st_mtime_ns for path in root.glob("*/chunks/*")}


def size(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def working_writer(folder):
    def look():
        # Path.glob raises if a process ends meanwhile.
        for name in map(Path, glob.glob("/proc/[0-9]*/task/*/comm")):
            with contextlib.suppress(OSError):
                if name.read_text() == "at the gate\n" and folder.samefile(name.with_name("cwd")):
                    return psutil.Process(int(name.parts[2]))

    return eventually(look, "the writer")


def test_only_what_changed_is_written_again(start, root):
    client = start()
    saved(client, NOISE.format(1, 64))
    before = chunks(root)
    saved(client, "small = 1")
    assert chunks(root) == before
    saved(client, "noise[0] = -1")
    assert len(chunks(root).items() - before.items()) == 1
    assert root.stat().st_mode & 0o777 == 0o700


def test_writer_holds_nothing_of_the_kernel_and_the_restore_waits_for_it(kernel, client, folder):
    client.run(GATED + "; x = 1")
    worker = working_writer(folder)
    held = {os.readlink(link) for link in Path(f"/proc/{worker.pid}/fd").iterdir()}
    kernels = {os.readlink(link) for link in Path(f"/proc/{kernel.health()['pid']}/fd").iterdir()}
    assert [name for name in held & kernels if not name.startswith(("pipe:", "/dev/null"))] == []
    assert worker.nice() == os.nice(0) + 10
    assert open(f"/proc/{worker.pid}/oom_score_adj").read() == "1000\n"  # noqa: SIM115
    os.kill(kernel.health()["pid"], signal.SIGKILL)
    kernel.until(phase="restoring")
    (folder / "go").touch()
    incident = kernel.incident()
    assert ("x" in incident["variables"]["restored"], incident["orphans"]) == (
        True,
        {"retired": [], "left": []},
    )


def test_killed_writer_leaves_the_earlier_snapshot(kernel, client, folder):
    saved(client, "x = 1")
    client.run(f"x = 2; {NOISE.format(1, 16)}\n{GATED}")
    worker = working_writer(folder)
    worker.parent().kill()
    assert "writer was killed" in kernel.until(lambda h: h["snapshot_detail"])["snapshot_detail"]
    eventually(lambda: not alive(worker.pid), "the worker to follow")
    variables = kill_and_recover(kernel)["variables"]
    assert (variables["as_of"], variables["later_cells"], client.run("x").text) == (1, [2], "1")


def test_shutdown_ends_the_writer_and_deletes_the_snapshots(start, root, tmp_path):
    client = start()
    saved(client, "x = 1")
    client.run(GATED)
    worker = working_writer(tmp_path / "work")
    client.kernel.shutdown()
    eventually(lambda: not alive(worker.pid), "the worker to go")
    assert list(root.iterdir()) == []


@pytest.mark.parametrize("part", ["chunk", "manifest"])
def test_damaged_snapshot_is_refused_by_name_and_the_one_before_is_used(start, root, part):
    client = start()
    saved(client, "x = 1")
    shared = chunks(root)
    saved(client, "x = 2; " + NOISE.format(1, 8))
    path = min(chunks(root).keys() - shared) if part == "chunk" else max(root.glob("*/*.snapshot"))
    data = bytearray(path.read_bytes())
    data[random.Random(1).randrange(100, len(data))] ^= 1
    path.write_bytes(data)
    variables = kill_and_recover(client.kernel)["variables"]
    assert "0000000002.snapshot is damaged" in variables["note"]
    assert (variables["as_of"], client.run("x, 'noise' in dir()").text) == (1, "(1, False)")


@pytest.mark.parametrize("pattern", ["*", "*/*.snapshot", "*/chunks/*"])
def test_what_others_could_have_written_is_refused(start, root, pattern):
    client = start()
    saved(client, NOISE.format(1, 1))
    for path in root.glob(pattern):
        path.chmod(0o777)
    variables = kill_and_recover(client.kernel)["variables"]
    assert (variables["as_of"], "writable by others" in variables["note"]) == (None, True)


def test_refusal_is_told_if_the_server_met_it_before_the_death(start, root):
    client = start()
    saved(client, "x = 1")
    for path in root.glob("*"):
        path.chmod(0o777)
    client.run("x = 2")
    client.kernel.until(snapshot=None)
    assert "writable by others" in kill_and_recover(client.kernel)["variables"]["note"]


def test_what_another_user_owns_is_refused(start, root):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    client = start()
    saved(client, "x = 1")
    os.chown(next(root.glob("*/*.snapshot")), 12345, -1)
    assert "belongs to another user" in kill_and_recover(client.kernel)["variables"]["note"]


def test_quota_holds_across_kernels_and_costs_only_what_does_not_fit(start, root):
    first = start(snapshot_quota="40M")
    second = first.kernel.api.start_kernel().connect()
    saved(first, NOISE.format(1, 24))
    saved(second, NOISE.format(2, 24) + "; small = 1")
    assert size(root) <= 40 * MiB
    variables = kill_and_recover(second.kernel)["variables"]
    assert [(v["name"], v["reason"]) for v in variables["lost"]] == [
        ("noise", "it does not fit in snapshot_quota")
    ]
    assert second.run("small").text == "1"


@pytest.fixture
def saved_in_new_room(snapshot_method):
    """What did fit is written first. Only a fork goes on to the rest once its kernel is dead."""

    def save(client, code):
        saved(client, code)
        if snapshot_method == "inline":
            client.kernel.until(lambda health: not health["snapshot"]["unprotected"])

    return save


@both_methods
def test_rewritten_variable_of_over_half_the_quota_is_kept(start, root, saved_in_new_room):
    client = start(snapshot_quota="40M")
    saved(client, NOISE.format(1, 24))
    saved_in_new_room(client, "noise += 1")
    variables = kill_and_recover(client.kernel)["variables"]
    assert (variables["lost"], client.run("float(noise.min()) >= 1").text) == ([], "True")
    assert size(root) <= 40 * MiB


@pytest.fixture
def offered(serve, root):
    """The chunks of a stopped server's snapshot."""
    with serve(settings={"snapshot_dir": root}) as server:
        saved(server.api.start_kernel(path="old.ipynb").connect(), NOISE.format(9, 16))
    return chunks(root).keys()


@both_methods
def test_offers_make_room_only_for_what_can_fit(offered, serve, root, saved_in_new_room):
    server = serve(settings={"snapshot_dir": root, "snapshot_quota": "40M"})
    client = server.api.start_kernel(path="a.ipynb").connect()
    saved(client, NOISE.format(1, 64))
    assert offered <= chunks(root).keys()
    saved_in_new_room(client, NOISE.format(2, 32))
    assert not offered & chunks(root).keys()
    assert kill_and_recover(client.kernel)["variables"]["lost"] == []
    assert re.findall("a snapshot of .*/(.*) was deleted", server.log) == ["old.ipynb"]


def test_quota_that_lacks_its_unit_deletes_no_offer(offered, serve, root):
    kernel = serve(settings={"snapshot_dir": root, "snapshot_quota": 2}).api.start_kernel(
        path="old.ipynb"
    )
    kernel.until(lambda health: health["offer"], phase="running")
    assert "noise" in kernel.restore()["restored"]


def test_program_sweeps_up_after_killed_programs_and_leaves_offers_alone(offered, root, home):
    program = f"""from jupyter_kernel_recovery import BlockingRecoveringKernel
with BlockingRecoveringKernel(snapshot_dir={str(root)!r}) as kernel:
    print(kernel.pid, flush=True); input()"""
    command, pipe = [sys.executable, "-c", program], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as killed:
        pid = int(killed.stdout.readline())
        eventually(lambda: len(list(root.glob("*/owner.json"))) == 2, "its folder")
        killed.kill()
    eventually(lambda: not alive(pid), "its kernel to follow")
    with BlockingRecoveringKernel(snapshot_dir=str(root), snapshots=False, snapshot_quota="1M"):
        pass
    assert (len(list(root.iterdir())), chunks(root).keys()) == (1, offered)


@pytest.mark.parametrize(("mode", "works"), [(0o1777, False), (0o755, True)])
def test_folder_with_other_uses_keeps_its_mode(start, root, mode, works):
    (root / "theirs").mkdir(parents=True)
    root.chmod(mode)
    client = start(state_dir=root)
    client.run("x = 1")
    health = client.kernel.until(lambda h: h["snapshot"] or h["snapshot_detail"])
    assert ("writable by others" in (health["snapshot_detail"] or "")) != works
    assert (bool(health["snapshot"]), root.stat().st_mode & 0o7777) == (works, mode)


@pytest.mark.parametrize(
    ("options", "words"), [("size=64m", "less than 2 GiB free"), ("ro", "Read-only")]
)
def test_full_or_read_only_disk_costs_only_the_snapshot(serve, stack, tmp_path, options, words):
    disk = mount(stack, tmp_path / "disk", options)
    server = serve(settings={"snapshot_dir": disk / "s", "state_dir": disk / "t"})
    client = server.api.start_kernel().connect()
    client.run("x = 1")
    assert words in client.kernel.until(lambda h: h["snapshot_detail"])["snapshot_detail"]
    for _ in range(2):
        assert "Every global is lost" in kill_and_recover(client.kernel)["notice"]
        assert client.run("1 + 1").text == "2"
    assert server.log.count("cannot write to KernelRecovery.state_dir") == (options == "ro")


def test_snapshot_is_taken_unasked_once_the_disk_has_room(serve, stack, tmp_path):
    disk = mount(stack, tmp_path / "disk", "size=64m")
    client = serve(settings={"snapshot_dir": disk / "s"}).api.start_kernel().connect()
    client.run("x = 1")
    client.kernel.until(lambda health: health["snapshot_detail"])
    subprocess.run(["mount", "-o", "remount,size=3g", disk], check=True)
    client.kernel.until(lambda health: health["snapshot"], snapshot_detail=None)


def test_default_folder_in_memory_turns_snapshots_off(serve, stack):
    if not os.path.isdir("/dev/shm"):
        pytest.skip("there is no /dev/shm")
    kernel = serve(env={"XDG_CACHE_HOME": "/dev/shm/never-made"}).api.start_kernel()
    assert "Set KernelRecovery.snapshot_dir" in kernel.health()["snapshot_detail"]


def test_snapshots_can_be_off_for_a_server_or_a_kernelspec(serve, root):
    off = serve(settings={"snapshot_dir": root, "snapshots": False}).api.start_kernel()
    server = serve(settings={"snapshot_dir": root})
    add_kernelspec(
        server.home, "private", IPYKERNEL, metadata={"kernel_recovery": {"snapshots": False}}
    )
    for kernel in (off, server.api.start_kernel("private")):
        kernel.connect().run("import time; time.sleep(1); x = 1")
        assert "Snapshots are off" in kernel.health()["snapshot_detail"]
        assert kill_and_recover(kernel)["variables"]["as_of"] is None
    assert not root.exists()


def test_listed_secret_is_not_in_a_functions_source_or_the_environment(start, root):
    client = start()
    cell = f"""import os; __no_snapshot__ = ["password", "TOKEN"]
os.environ["TOKEN"] = password = "hunter2"
def f(): return {"x" * 600!r}"""
    saved(client, cell)
    stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert (b"x" * 600 in stored, b"hunter2" in stored) == (True, False)


def test_unreadable_opt_out_saves_nothing(kernel, client):
    client.run("password = 'hunter2'; __no_snapshot__ = [password, 3]")
    health = kernel.until(lambda h: h["snapshot_detail"])
    assert (health["snapshot"], "__no_snapshot__ must be" in health["snapshot_detail"]) == (
        None,
        True,
    )


def test_writer_is_given_up_before_copy_on_write_kills_the_kernel(serve, stack):
    cgroup = stack.enter_context(memory_cgroup(600 * MiB))
    server = serve(settings={"memory_guard": "off"})
    add_kernelspec(server.home, "limited", [*entering(cgroup), *IPYKERNEL])
    kernel = server.api.start_kernel("limited", "a.ipynb")
    client = kernel.connect()
    client.run(f"import numpy; big = numpy.ones(360 * 2**17)\n{GATED}")
    working_writer(server.root)
    assert client.run("big += 1; del gate; int(big[-1])").text == "2"
    health = kernel.until(lambda h: h["snapshot"] and h["snapshot"]["as_of"] == 2)
    assert (health["generation"], kernel.incidents()) == (1, [])
