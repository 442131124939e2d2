"""Exits, orphans and stderr, with real processes."""

import asyncio
import itertools
import os
import subprocess
import sys
from subprocess import PIPE

import psutil
import pytest

from jupyter_kernel_recovery import KernelDied, RecoveringKernel
from jupyter_kernel_recovery.host import exits, probe, processes
from jupyter_kernel_recovery.host.capture import Capture
from jupyter_kernel_recovery.host.exits import watch_exit
from jupyter_kernel_recovery.host.processes import Moment
from jupyter_kernel_recovery.host.system import HOST
from tests.support.client import eventually


def refuse(*_):
    raise PermissionError


@pytest.mark.parametrize("sandboxed", [False, True])
async def test_exit_is_told_without_reaping(monkeypatch, sandboxed):
    if sandboxed:
        monkeypatch.setitem(exits._BACKENDS, HOST.exit_watch, refuse)
    child = subprocess.Popen([sys.executable, "-c", "input(); exit(23)"], stdin=subprocess.PIPE)
    told = asyncio.Queue()
    process = psutil.Process(child.pid)
    watch = watch_exit(child.pid, lambda: told.put_nowait(processes.is_alive(process)))
    child.stdin.write(b"\n")
    child.stdin.close()
    assert await told.get() is False
    assert watch.return_code() in (23, None)
    assert (child.wait(), watch.name == "polling") == (23, sandboxed or watch.name == "polling")
    watch.close()

    late = watch_exit(child.pid, lambda: told.put_nowait("already gone"))
    assert await told.get() == "already gone"
    late.close()


async def test_process_that_merely_reuses_a_pid_is_never_signalled(linux):
    first = subprocess.Popen(["sleep", "999"])
    remembered = psutil.Process(first.pid)
    first.kill()
    first.wait()
    for _ in range(200):
        try:
            with open("/proc/sys/kernel/ns_last_pid", "w") as last:
                last.write(str(first.pid - 1))
        except OSError:
            pytest.skip("the next pid cannot be chosen here")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as heir:
            if (
                heir.pid == first.pid
                and psutil.Process(heir.pid).create_time() > remembered.create_time()
            ):
                await processes.retire([remembered])
                assert heir.poll() is None
                return
    pytest.skip("other processes kept taking the pid")


def test_older_process_that_names_a_members_pid_as_its_parent_is_no_member(stack, monkeypatch):
    """As on Windows, where a child keeps its dead parent's pid."""

    def start():
        command = [sys.executable, "-Sc", "print(flush=True); input()"]
        child = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
        stack.callback(child.kill)
        child.stdout.readline()
        return psutil.Process(child.pid)

    older = start()
    eventually(lambda: Moment.now().hundredths > Moment.start_of(older).hundredths + 1, "a tick")
    root, younger = start(), start()
    monkeypatch.setattr(psutil.Process, "ppid", lambda p: root.pid * (p in (older, younger)))
    family, table = processes.Family(root, ("", "")), processes.ProcessTable()
    table.add(family)
    table.refresh()
    assert set(family.processes()) == {root, younger}


async def test_status_is_waited_for_if_the_exit_is_told_first(home, monkeypatch):
    """As kqueue does. Here the kernel's status stays hidden from the first few looks."""
    poll, looks = subprocess.Popen.poll, itertools.count()

    def late(child):
        is_hidden = not processes.is_alive(process) and next(looks) < 5
        return None if is_hidden else poll(child)

    async with RecoveringKernel(snapshots=False, auto_restart=False) as kernel:
        process = psutil.Process(kernel.pid)
        monkeypatch.setattr(subprocess.Popen, "poll", late)
        with pytest.raises(KernelDied) as death:
            await kernel.execute("import os; os._exit(23)")
    assert (death.value.incident.exit_code, next(looks) > 5) == (23, True)


def test_stderr_is_bounded(capfd):
    capture = Capture("stderr")
    for _ in range(20):
        capture.writer.write(b"x" * 2**20)
        capture.pump()
    capture.writer.write(b"the end")
    whole, recent = capture.read()
    assert (whole[-8:], len(whole), recent == whole) == (b"xthe end", 2**17, True)
    assert os.fstat(capture.writer.fileno()).st_size <= 2**20 + 7
    capture.close()
    assert "bytes of a kernel's stderr were skipped" in capfd.readouterr().err


def test_unreadable_proc_gives_no_counts_and_does_not_raise(monkeypatch):
    monkeypatch.setattr(probe, "read_text", lambda path: "")
    reader = probe.Probe(processes.Family(psutil.Process(), ("", "")), None)
    reading = reader.read(probe.Survey())
    assert (reading.limit, reader.new_oom_kills(reading.machine)) == (None, (None, None))
