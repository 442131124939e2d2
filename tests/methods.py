"""Marks that choose the snapshot_method of a test's servers."""

import sys

import pytest

_FORK = pytest.param(
    "auto", id="fork", marks=pytest.mark.skipif(sys.platform != "linux", reason="forks need Linux")
)

both_methods = pytest.mark.parametrize("snapshot_method", [_FORK, "inline"])
only_fork = pytest.mark.parametrize("snapshot_method", [_FORK])
only_inline = pytest.mark.parametrize("snapshot_method", ["inline"])
