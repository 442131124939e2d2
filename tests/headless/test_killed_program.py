"""A program that is killed cannot remove its snapshots, so others do."""

import json
import os
import subprocess
import sys
import time

import pytest
from scenes import alive

from jupyter_kernel_recovery import BlockingRecoveringKernel
from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.core.timeline import DAY
from tests.support.client import eventually

PROGRAM = """from jupyter_kernel_recovery import BlockingRecoveringKernel
with BlockingRecoveringKernel() as kernel:
    kernel.execute("x = 1")
    print(kernel.pid, flush=True)
    input()"""


@pytest.fixture
def running(home, stack):
    """The folder of a program's snapshot, and a function that kills the program."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = stack.enter_context(subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes))
    stack.callback(program.kill)
    pid = int(program.stdout.readline())
    (folder,) = eventually(
        lambda: [f for f in home.glob("cache/*/*") if manifest.names(str(f))], "a snapshot"
    )

    def kill():
        program.kill()
        program.wait()
        eventually(lambda: not alive(pid), "its kernel to go")

    return folder, kill


def run_another_program():
    with BlockingRecoveringKernel() as kernel:
        kernel.execute("1")


def test_next_program_removes_it_but_not_before_the_kill(running):
    folder, kill = running
    run_another_program()
    assert manifest.names(str(folder))
    kill()
    run_another_program()
    assert not folder.exists()


def test_command_removes_it_but_not_before_the_kill(running):
    folder, kill = running
    remove = [sys.executable, "-m", "jupyter", "kernel-recovery", "snapshots", "remove"]
    assert subprocess.call([*remove, folder.name]) == 1
    kill()
    assert subprocess.call([*remove, folder.name]) == 0
    assert not folder.exists()


def test_one_from_another_boot_or_container_goes_by_its_age(running):
    folder, kill = running
    kill()
    owner = json.loads((folder / "owner.json").read_text())
    owner["program"]["pid_space"] = "elsewhere"
    (folder / "owner.json").write_text(json.dumps(owner))
    for days, kept in ((6, True), (8, False)):
        os.utime(folder, (time.time() - days * DAY,) * 2)
        run_another_program()
        assert folder.exists() == kept
