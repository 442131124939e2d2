"""Our folders are optional: full, emptied or read-only, they never cost a kernel."""

import errno
import shutil
import subprocess

from scenes import grow_past, kill_and_recover, mount, saved

from tests.support.client import eventually

CRASH = "import ctypes\nctypes.string_at(0)"
#: It has no result: IPython's history of outputs races on that with the thread that reads stderr.
SHOUT = "import os, sys; assert {os.write(n, b'x' * 9000) for n in (2, sys.stderr.fileno()) for _ in range(9)} == {9000}"


def fill(disk):
    subprocess.run(["cp", "/dev/zero", disk / "ballast"], capture_output=True)


def delete(path):
    """The server or the kernel may add or drop a file in it meanwhile."""

    def attempt():
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                raise
            return False
        return True

    eventually(attempt, f"{path} to be deleted")


def empty(folder):
    for path in folder.iterdir():
        delete(path)


def test_full_temp_folder_costs_little_and_says_so(serve, stack, tmp_path_factory):
    temp = mount(stack, tmp_path_factory.mktemp("t"), "size=1m")
    server = serve(env={"TMPDIR": str(temp)})
    early = server.api.start_kernel().connect()
    saved(early, "x = 1")
    fill(temp)
    assert early.run(SHOUT).status == "ok"
    assert "temp folder is full" in early.kernel.until(lambda h: h["limitations"])["limitations"][0]

    late = server.api.start_kernel().connect()
    assert saved(late, "x = 2")["limitations"] == []
    for client, value in ((early, "1"), (late, "2")):
        assert "SIGSEGV" in client.run(CRASH).error
        assert client.run("x").text == value


def test_kernel_starts_with_no_temp_folder_at_all(serve, tmp_path):
    only = tmp_path.parent / "t"
    config = f"from jupyter_kernel_recovery.agents.python import folder; folder.temp_bases = lambda: [{str(only)!r}]"
    server = serve(config=config)
    client = server.api.start_kernel().connect()
    assert client.run(SHOUT).status == "ok"
    health = client.kernel.health()
    assert health["limitations"] == [health["snapshot_detail"]]
    assert "No temp folder could be written" in health["snapshot_detail"]
    assert "SIGSEGV" in client.run(CRASH).error
    client.kernel.incident()
    assert server.log.count("No temp folder could be written") == 1


def test_emptied_folders_are_made_again(serve, tmp_path, tmp_path_factory):
    temp, root = tmp_path_factory.mktemp("t"), tmp_path / "snapshots"
    settings = {"snapshot_dir": root, "memory_limit": "300M"}
    client = serve(settings=settings, env={"TMPDIR": str(temp)}).api.start_kernel().connect()
    saved(client, "x = 'x' * 1000")
    for remove in (lambda: empty(root), lambda: empty(next(root.glob("*/chunks")))):
        remove()
        eventually(lambda: list(root.glob("*/chunks/*")), "a new snapshot, with no cell")
        client.kernel.until(lambda h: h["snapshot"], snapshot_detail=None)
    empty(temp)
    assert client.run("big = []\n" + grow_past(300)).error.startswith("MemoryError")
    delete(root)
    saved(client, "del big")
    assert "at line 2 of a cell" in client.run(CRASH).error
    assert client.run("len(x)").text == "1000"


def test_protection_resumes_when_a_disk_can_be_written_again(serve, stack, tmp_path):
    disk = mount(stack, tmp_path / "disk", "ro,size=4g")
    client = (
        serve(settings={"snapshot_dir": disk / "s", "state_dir": disk / "t"})
        .api.start_kernel()
        .connect()
    )
    kill_and_recover(client.kernel)
    client.run("x = 1")
    health = client.kernel.until(lambda h: h["snapshot_detail"] and h["limitations"])
    assert (
        "Read-only" in health["snapshot_detail"],
        "state_dir cannot be written (Read-only" in health["limitations"][0],
    ) == (
        True,
        True,
    )
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
    client.kernel.until(lambda h: h["snapshot"], snapshot_detail=None, limitations=[])
    eventually(lambda: list(disk.glob("t/incidents/*.json")), "the incident to be written")
    assert kill_and_recover(client.kernel)["variables"]["restored"] == ["x"]
