"""A program can save, list and go back."""

import pytest

from jupyter_kernel_recovery import BlockingRecoveringKernel, SnapshotError


def test_restart_can_be_undone_and_leaving_deletes_everything(home):
    with BlockingRecoveringKernel(bootstrap="started = True") as kernel:
        kernel.execute("x = 1")
        first = kernel.save()
        kernel.execute("x = 2")
        assert kernel.restart().as_of is None
        assert [snapshot.as_of for snapshot in kernel.snapshots()] == [2, 1]
        assert "x" in kernel.restart("latest").restored
        assert kernel.execute("x").text == "2"
        kernel.restart(restore=first.id)
        with pytest.raises(SnapshotError, match="No snapshot"):
            kernel.restart("newest")
        assert kernel.execute("x, started").text == "(1, True)"
    assert list(home.glob("cache/*/*")) == []


def test_save_says_why_it_cannot(home):
    with (
        BlockingRecoveringKernel(snapshots=False) as kernel,
        pytest.raises(SnapshotError, match="are off"),
    ):
        kernel.save()
