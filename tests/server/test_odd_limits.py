"""Real cgroups that are not the plain kind: as gVisor shows one, and as Kubernetes scores one."""

import subprocess

import pytest
from scenes import IPYKERNEL, SLOW, writer_of

from jupyter_kernel_recovery.host.probe import cgroup_of
from tests.support.faults import entering, memory_cgroup, stopped
from tests.support.server import add_kernelspec

MiB = 2**20
LIMIT = 400 * MiB


def test_cell_is_stopped_under_a_limit_with_no_memory_stat(serve, stack, tmp_path):
    cgroup = stack.enter_context(memory_cgroup(LIMIT))
    hide = 'mount --bind /dev/null "$0" && exec "$@"'
    hiding = ["unshare", "--mount", "sh", "-c", hide, str(cgroup / "memory.stat")]
    if subprocess.run([*hiding, "true"], capture_output=True).returncode:
        pytest.skip("a file cannot be hidden here")
    client = serve(prefix=[*entering(cgroup), *hiding]).api.start_kernel().connect()
    cache = "import tempfile; f = tempfile.TemporaryFile(dir='.'); big = []\nfor _ in range(400): f.write(b'x' * 2**20)"
    answer = client.run(cache)
    assert (answer.error, answer.stream("stderr")) == ("", ""), "page cache is not use"
    grow = "import time\nwhile True: big.append(b'x' * 2**20); time.sleep(0.03 * (len(big) > 270))"
    assert "of 400 MiB" in (error := client.run(grow).error)
    assert (error[:12], client.kernel.incidents()) == ("MemoryError:", [])


def test_stalled_writer_is_given_up_before_any_oom_kill_where_scores_leave_no_room(serve, stack):
    cgroup = stack.enter_context(memory_cgroup(LIMIT))
    server = serve(settings={"memory_guard": "warn", "snapshot_method": "fork"})
    add_kernelspec(server.home, "pod", [*entering(cgroup), "choom", "-n", "995", "--", *IPYKERNEL])
    client = server.api.start_kernel("pod", "a.ipynb").connect()
    (server.root / "wait").touch()
    client.run(f"big = b'x' * {LIMIT // 2}\n{SLOW}")
    writer = writer_of(client.kernel)
    stack.callback((server.root / "wait").unlink)
    again = "del big; new = [(b'y' * 2**22, time.sleep(0.01)) for _ in range(70)]"
    with stopped(writer.pid):
        assert (client.run(again).error, client.kernel.incidents()) == ("", [])
    assert cgroup_of(client.kernel.health()["pid"]).oom_kills() == 0
