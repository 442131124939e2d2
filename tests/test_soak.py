"""A short run of the soak, and proof that its checks can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def soak(linux, kernel_path):
    return lambda *arguments: subprocess.run(
        [sys.executable, "-m", "benchmarks.soak", *arguments],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "PYTHONPATH": kernel_path},
        capture_output=True,
        text=True,
    )


@pytest.mark.timeout(400)
def test_promises_hold_under_random_faults(soak):
    done = soak("--kernels=3", "--faults=30", "--seed=7")
    assert (done.returncode, "30 faults" in done.stdout) == (0, True), done.stdout + done.stderr


def test_stock_breaks_them(soak):
    done = soak("--kernels=1", "--faults=5", "--seed=7", "--patience=8", "--stock")
    assert (done.returncode, "BROKEN: k0" in done.stdout and "Traceback" not in done.stdout) == (
        1,
        True,
    ), done.stdout + done.stderr
