"""Cgroup file trees, written from Linux's documentation of v1 and v2."""

import pytest

from jupyter_kernel_recovery.agents.python.inkernel.protocol import Cgroup
from jupyter_kernel_recovery.agents.python.inkernel.room import spare
from jupyter_kernel_recovery.host import cgroup as cgroups
from jupyter_kernel_recovery.host.cgroup import Use, find_cgroup, freezer_files, is_frozen

GiB = 2**30
V2_STAT = f"anon {GiB}\nfile {2 * GiB}\nshmem 4096\nslab_reclaimable 999\nfile_dirty {GiB // 2}\n"


@pytest.fixture
def tree(tmp_path):
    def build(version, membership, files, root="/"):
        mount = tmp_path / "the cgroup"
        for name, content in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{content}\n", newline="")
        kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,memory"
        mountinfo = (
            f"30 25 0:26 {root} {str(mount).replace(' ', chr(92) + '040')} rw shared:9 - {kind}\n"
        )
        build.mountinfo = mountinfo
        return find_cgroup(membership, mountinfo)

    return build


def test_v2_host_takes_the_tightest_limit_above(tree):
    files = {
        "a/memory.max": 8 * GiB,
        "a/b/memory.max": 4 * GiB,
        "a/b/memory.stat": V2_STAT,
        "a/b/memory.swap.max": 0,
        "a/b/c/memory.max": "max",
        "a/b/c/memory.events": "low 0\nmax 7\noom 3\noom_kill 2\noom_group_kill 0",
    }
    cgroup = tree(2, "0::/a/b/c\n", files)
    limit = cgroup.limit()
    assert (limit.folder.name, limit.memory, limit.oom_group, cgroup.oom_kills()) == (
        "b",
        4 * GiB,
        False,
        2,
    )
    assert limit.use(swap_free=GiB) == Use(GiB + 4096, 4 * GiB, 0), "page cache is not use"
    room = spare(Cgroup(2, str(limit.folder), 2 * GiB, oom_group=False))
    assert room == GiB // 4 - 4096, "a snapshot counts dirty pages, and leaves a margin"


def test_v2_container_with_group_kill_and_swap(tree):
    files = {
        "memory.max": 2 * GiB,
        "memory.stat": V2_STAT,
        "memory.oom.group": 1,
        "memory.events": "oom_kill 0",
    }
    limit = tree(
        2, "0::/\n", {**files, "memory.swap.max": GiB, "memory.swap.current": 1000}
    ).limit()
    assert limit.oom_group
    assert limit.use(swap_free=4 * GiB) == Use(GiB + 4096 + 1000, 3 * GiB, 0)
    assert limit.use(swap_free=0).most == 2 * GiB + 1000


def test_v2_leaf_without_the_controller_is_counted_above(tree):
    cgroup = tree(
        2, "0::/a/leaf\n", {"a/memory.events": "oom_kill 5", "a/leaf/cgroup.events": "frozen 1"}
    )
    assert (cgroup.oom_kills(), cgroup.limit()) == (5, None)
    assert is_frozen(freezer_files("0::/a/leaf\n", tree.mountinfo))


def test_v1_container_is_told_the_limit_that_it_cannot_see(tree):
    stat = f"hierarchical_memory_limit {GiB}\ntotal_rss 500\ntotal_cache 900\ntotal_swap 0"
    files = {
        "memory.limit_in_bytes": 9223372036854771712,
        "memory.stat": stat,
        "memory.oom_control": "under_oom 0\noom_kill 1",
    }
    cgroup = tree(1, "5:cpu:/docker/x\n4:memory:/docker/x\n0::/\n", files, root="/docker/x")
    assert (cgroup.limit().use(swap_free=0), cgroup.oom_kills()) == (Use(500, GiB, 0), 1)


def test_v1_use_is_read_where_the_limit_is_set(tree):
    own = {
        "a/memory.limit_in_bytes": GiB,
        "a/memory.stat": f"hierarchical_memory_limit {GiB}\ntotal_rss 5",
    }
    limit = tree(1, "4:memory:/a\n", {**own, "memory.stat": f"total_rss {9 * GiB}"}).limit()
    assert limit.use(swap_free=0) == Use(5, GiB, 0)


@pytest.mark.parametrize("version", [1, 2])
def test_what_cannot_be_read_is_unknown(tree, version):
    membership = "4:memory:/a\n" if version == 1 else "0::/a\n"
    cgroup = tree(version, membership, {"a/memory.max/x": "", "a/memory.limit_in_bytes": "\x00?"})
    assert (cgroup.limit(), cgroup.oom_kills()) == (None, None)
    assert tree(version, membership, {}, root="/elsewhere") is None


@pytest.mark.parametrize(
    ("high", "throttles"), [(2 * GiB, True), (4 * GiB - 4096, False), ("max", False)]
)
def test_memory_high_above_is_the_limit_unless_the_kill_comes_as_soon(tree, high, throttles):
    files = {"a/memory.high": high, "a/b/memory.max": 4 * GiB, "a/b/memory.high": "max"}
    limit = tree(2, "0::/a/b\n", files).limit()
    expected = ("a", 2 * GiB) if throttles else ("b", 4 * GiB)
    assert (limit.throttles, limit.folder.name, limit.memory) == (throttles, *expected)


@pytest.mark.parametrize(
    ("swappiness", "files", "most"),
    [
        (60, {}, 6 * GiB),
        (0, {}, 2 * GiB),
        (60, {"memory.swap.max": 0}, 2 * GiB),
        (60, {"memory.swap.high": GiB}, 3 * GiB),
    ],
)
def test_v2_swap_counts_only_if_it_would_be_used(
    tree, monkeypatch, tmp_path, swappiness, files, most
):
    (tmp_path / "swappiness").write_text(f"{swappiness}\n")
    monkeypatch.setattr(cgroups, "_SWAPPINESS", tmp_path / "swappiness")
    limit = tree(2, "0::/a\n", {"a/memory.max": 2 * GiB, "a/memory.stat": V2_STAT, **files}).limit()
    assert (limit.use(swap_free=4 * GiB).most, limit.use(swap_free=0).most) == (most, 2 * GiB)


def test_v1_pages_that_the_machine_swapped_out_leave_room_under_the_limit(tree):
    stat = "total_rss 500\ntotal_swap 200"
    files = {"memory.limit_in_bytes": GiB, "memory.stat": stat, "memory.swappiness": 0}
    assert tree(1, "4:memory:/\n", files).limit().use(swap_free=GiB) == Use(700, GiB + 200, 0)


def test_limit_with_no_memory_stat_has_a_bound_on_its_use(tree):
    files = {"memory.limit_in_bytes": GiB, "memory.usage_in_bytes": GiB - 4096}
    limit = tree(1, "4:memory:/\n", files).limit()
    assert limit.use(swap_free=0) == Use(GiB - 4096, GiB, 0, is_upper_bound=True)
    assert spare(Cgroup(1, str(limit.folder), GiB, oom_group=False)) < 0
    (limit.folder / "cgroup.procs").write_text("0\n")
    assert spare(Cgroup(1, str(limit.folder), GiB, oom_group=False)) > 0, "it is all page cache"
