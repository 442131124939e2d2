"""When there is room to fork, on a cgroup v2 file tree."""

import pytest

from jupyter_kernel_recovery.agents.python.inkernel import room
from jupyter_kernel_recovery.agents.python.inkernel.protocol import Cgroup

MiB = 2**20


@pytest.mark.parametrize(
    ("oom_group", "held", "allowed"),
    [(False, 600, True), (False, 890, False), (True, 400, True), (True, 600, False)],
)
def test_group_kill_needs_room_to_copy_every_page(tmp_path, oom_group, held, allowed):
    (tmp_path / "memory.stat").write_text(f"anon {held * MiB}\nfile {300 * MiB}\n")
    cgroup = Cgroup(2, str(tmp_path), 1024 * MiB, oom_group)
    assert room.may_fork(cgroup, held * MiB) == allowed
