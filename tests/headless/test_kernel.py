"""RecoveringKernel and BlockingRecoveringKernel, on real kernels."""

import _thread
import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from importlib.metadata import EntryPoint
from pathlib import Path

import psutil
import pytest
from jupyter_client.provisioning import KernelProvisionerFactory
from jupyter_client.restarter import KernelRestarter
from scenes import DEADLOCK, FOREVER, IPYKERNEL, ON_WINDOWS, SIGKILL, add_language, alive, grow_past

from jupyter_kernel_recovery import (
    BlockingRecoveringKernel,
    CellNotRun,
    CellTimeout,
    KernelBusy,
    KernelDied,
    RecoveringKernel,
)
from tests.support.server import add_kernelspec
from tests.support.timeouts import QUICK_PARTIALS, shorten

DIE = "import os; os._exit(23)"
COUNT = "open('ran', 'a').write('x')"


@pytest.fixture(autouse=True)
def _no_faults(home, caplog):
    yield
    assert "failed while" not in "".join(
        r.getMessage() for r in caplog.get_records("call") if "on_incident" not in r.getMessage()
    )


async def begun(kernel, code, **options):
    started = asyncio.Event()
    cell = f"print(flush=True, end='.')\n{code}"
    task = asyncio.create_task(kernel.execute(cell, on_output=lambda _: started.set(), **options))
    await started.wait()
    return task


async def saved_if_inline(kernel):
    """Only a fork has a cell's state by the time of its reply, whatever that costs."""
    if sys.platform != "linux":
        await kernel.save()


async def test_result_is_typed_streamed_and_bounded():
    async with RecoveringKernel(max_output=2000) as kernel:
        seen = []
        code = "import sys; print('out'); print('err', file=sys.stderr); display({'text/html': '<b>'}, raw=True); 6 * 7"
        result = await kernel.execute(code, on_output=seen.append)
        assert (result.text, result.stdout, result.stderr, result.error) == (
            "42",
            "out\n",
            "err\n",
            None,
        )
        assert result.outputs[0].content["data"] == {"text/html": "<b>"}
        assert [output.kind for output in seen] == [
            "stream",
            "stream",
            "display_data",
            "execute_result",
        ]
        assert (await kernel.execute("1 / 0")).error.ename == "ZeroDivisionError"

        result = await kernel.execute("print('a' + 'x' * 10**6 + 'z')")
        assert (result.truncated, result.stdout[0], result.stdout[-2]) == (True, "a", "z")
        assert ("was cut" in result.stdout, len(result.stdout) < 2100) == (True, True)


async def test_death_raises_and_the_next_call_works_with_one_notice():
    incidents = []
    async with RecoveringKernel(on_incident=incidents.append) as kernel:
        await kernel.execute("import time; time.sleep(1); x = 41")
        pid = kernel.pid
        with pytest.raises(KernelDied) as death:
            await kernel.execute(
                "import os; print('so far', flush=True); time.sleep(0.2); os.write(2, b'last words'); os._exit(23)"
            )
        assert (death.value.incident.exit_code, death.value.result.stdout) == (23, "so far\n")
        assert all(part in str(death.value) for part in ("cause: quit", f"pid {pid}", "last words"))
        assert str(pickle.loads(pickle.dumps(death.value))) == str(death.value)
        result = await kernel.execute("x + 1")
        assert (result.text, result.stderr) == ("42", "")
        assert result.notice.startswith("The kernel was restarted after")
        assert (await kernel.execute("1")).notice is None
        await kernel.restart()
        assert (await kernel.execute("'x' in dir()")).text == "False"
    assert [incident.pid for incident in incidents] == [pid]


async def test_death_while_idle_costs_no_call_even_if_on_incident_throws():
    async with RecoveringKernel(on_incident=lambda _: 1 / 0) as kernel:
        for _ in range(3):
            os.kill(kernel.pid, SIGKILL)
            result = await kernel.execute("1 + 1")
            assert (result.text, "killed" in result.notice) == ("2", True)


async def test_timeout_and_cancellation_interrupt_and_are_no_death():
    async with RecoveringKernel() as kernel:
        pid = kernel.pid
        with pytest.raises(CellTimeout) as timeout:
            await kernel.execute(FOREVER, timeout=0.5)
        assert timeout.value.result.error.ename == "KeyboardInterrupt"

        running = await begun(kernel, FOREVER)
        with pytest.raises(CellTimeout, match="was not run"):
            await kernel.execute(COUNT, timeout=0.1)
        waiting = await asyncio.wait([asyncio.create_task(kernel.execute(COUNT))], timeout=0.1)
        for task in (*waiting[1], running):
            task.cancel()
        assert ((await kernel.execute("1")).text, kernel.pid, Path("ran").exists()) == (
            "1",
            pid,
            False,
        )


async def test_cell_that_ignores_the_interrupt_raises_kernel_busy(monkeypatch):
    shorten(monkeypatch, "interrupt that is ignored")
    async with RecoveringKernel() as kernel:
        await kernel.execute("import signal")
        with pytest.raises(KernelBusy):
            await kernel.execute("signal.signal(2, signal.SIG_IGN)\n" + FOREVER, timeout=0.5)
        await kernel.restart()
        assert (await kernel.execute("1")).text == "1"


def test_kernel_busy_says_where_it_is_stuck_and_its_way_out_keeps_variables(linux):
    with BlockingRecoveringKernel() as kernel:
        kernel.execute("x = 1")
        with pytest.raises(KernelBusy, match=r'line 4 of the cell.*restart\("latest"\)') as busy:
            kernel.execute(DEADLOCK, timeout=2)
        assert busy.value.trouble.kind == "ignores_interrupt"
        assert [frame.line for frame in kernel.stack().frames] == [4]
        assert kernel.restart("latest").restored == ("x",)


async def test_timeout_says_that_a_worker_died_and_only_then(linux):
    async with RecoveringKernel() as kernel:
        await kernel.execute("import multiprocessing, os, time; pool = multiprocessing.Pool(1)")
        with pytest.raises(CellTimeout, match="exit code 7") as timeout:
            await kernel.execute("pool.map(os._exit, [7])", timeout=2)
        assert timeout.value.trouble.kind == "worker_died"
        with pytest.raises(CellTimeout) as timeout:
            await kernel.execute("pool.map(time.sleep, [99])", timeout=1)
        assert timeout.value.trouble is None


async def test_bootstrap_runs_at_every_start_after_the_restore():
    async with RecoveringKernel(bootstrap=f"{COUNT}; saw = globals().get('x')") as kernel:
        assert (
            await kernel.execute("import time; time.sleep(1); x = 5; saw is None")
        ).text == "True"
        await saved_if_inline(kernel)
        with pytest.raises(KernelDied):
            await kernel.execute(DIE)
        assert (await kernel.execute("saw")).text == "5"
        await kernel.restart()
        assert Path("ran").read_text() == "xxx"
    with pytest.raises(RuntimeError, match=r"(?s)bootstrap code failed.*ZeroDivisionError"):
        await RecoveringKernel(bootstrap="1 / 0").start()


async def test_twenty_calls_share_one_recovery_and_keep_their_order():
    incidents = []
    async with RecoveringKernel(on_incident=incidents.append) as kernel:
        cells = [DIE, *(f"open('ran', 'a').write('{n} ')" for n in range(19))]
        outcomes = await asyncio.gather(*map(kernel.execute, cells), return_exceptions=True)
    assert isinstance(outcomes[0], KernelDied)
    assert [bool(result.notice) for result in outcomes[1:]] == [True] + [False] * 18
    assert (Path("ran").read_text().split(), len(incidents)) == ([str(n) for n in range(19)], 1)


async def test_aborted_cell_raises_cell_not_run():
    async with RecoveringKernel(queued_cells="abort") as kernel:
        outcomes = await asyncio.gather(*map(kernel.execute, [DIE, COUNT]), return_exceptions=True)
    assert ([type(o) for o in outcomes], Path("ran").exists()) == ([KernelDied, CellNotRun], False)


async def test_replay_runs_a_failed_cell_once_more_and_never_after_a_cancellation():
    async with RecoveringKernel() as kernel:
        with pytest.raises(KernelDied):
            await kernel.execute(f"{COUNT}; {DIE}", replay=True)
        assert Path("ran").read_text() == "xx"
        second_time_lucky = f"import os; {COUNT}; len(open('ran').read()) == 3 and os._exit(1)"
        assert (await kernel.execute(second_time_lucky, replay=True)).text == "False"
        doomed = await begun(kernel, f"try: {FOREVER}\nfinally: {COUNT}; {DIE}", replay=True)
        doomed.cancel()
        assert (await kernel.execute("open('ran').read()")).text == "'xxxxx'"


async def test_failed_start_raises_the_real_error_and_a_later_call_tries_again(home):
    launcher = """import os, runpy, sys
os.path.exists("fixed") or (print("no licence", file=sys.stderr), sys.exit(4))
runpy.run_module("ipykernel_launcher", run_name="__main__")"""
    add_kernelspec(home, "flaky", [sys.executable, "-c", launcher, *IPYKERNEL[3:]])
    kernel = RecoveringKernel("flaky")
    with pytest.raises(KernelDied, match="failed to start: no licence"):
        await kernel.execute("1")
    Path("fixed").touch()
    assert (await kernel.execute("1")).text == "1"
    await kernel.shutdown()


async def test_other_language(home):
    async with RecoveringKernel(add_language(home, "R")) as kernel:
        with pytest.raises(KernelDied):
            await kernel.execute("tools::pskill(Sys.getpid(), 9)")
        assert (await kernel.execute("cat(1 + 1)")).stdout == "2"


async def test_memory_guard():
    async with RecoveringKernel(memory_limit="200M") as kernel:
        result = await kernel.execute("big = []\n" + grow_past(200))
        assert result.error.ename == "MemoryError"


@pytest.fixture
def forked(home, monkeypatch):
    """Makes kernels that another process forks, in a session that they share with this one."""
    if ON_WINDOWS:
        pytest.skip("needs a fork")
    entry = EntryPoint("template", "provisioners:Template", "")
    monkeypatch.setitem(KernelProvisionerFactory.provisioners, "template", entry)
    add_kernelspec(
        home, "forked", IPYKERNEL, metadata={"kernel_provisioner": {"provisioner_name": "template"}}
    )
    return lambda: RecoveringKernel("forked", env={"JPY_PARENT_PID": "1"})


async def test_kernel_that_is_not_our_child_is_watched(forked):
    async with forked() as kernel:
        pid = kernel.pid
        assert psutil.Process(pid).ppid() != os.getpid()
        with pytest.raises(KernelDied) as death:
            await kernel.execute(DIE)
        assert (death.value.incident.pid, death.value.incident.exit_code in (23, None)) == (
            pid,
            True,
        )
        assert (await kernel.execute("1")).text == "1"


async def test_others_in_a_forked_kernels_session_are_not_its_orphans(forked):
    async with forked() as first, forked() as sibling:
        pid = sibling.pid
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
            with pytest.raises(KernelDied):
                await first.execute(DIE)
            await first.shutdown()
            assert (stranger.poll(), alive(pid)) == (None, True)


async def test_missing_private_name_is_named(home, monkeypatch):
    monkeypatch.delattr(KernelRestarter, "_fire_callbacks")
    with pytest.raises(RuntimeError, match=r"has no KernelRestarter\._fire_callbacks"):
        await RecoveringKernel().start()


def test_bad_settings_are_named():
    with pytest.raises(TypeError, match="memory_limt is not a setting"):
        RecoveringKernel(memory_limt="1G")
    with pytest.raises(Exception, match=r"KernelRecovery.memory_limit"):
        RecoveringKernel(memory_limit="lots")


async def test_blocking_class_works_inside_a_running_loop():
    with BlockingRecoveringKernel() as kernel:
        with pytest.raises(KernelDied):
            kernel.execute(DIE)
        assert kernel.execute("1 + 1").text == "2"


def test_leaving_by_ctrl_c_leaves_nothing_behind(home, stack):
    # A job that a shell starts in the background inherits an ignored SIGINT.
    stack.callback(
        signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
    )

    def held():
        gc.collect()
        me = psutil.Process()
        if ON_WINDOWS:
            # The system has handles and threads of its own there.
            return [t for t in threading.enumerate() if "exit" not in t.name], me.children()
        return me.num_fds(), me.num_threads(), me.children()

    def ctrl_c(_):
        if ON_WINDOWS:
            _thread.interrupt_main()
        else:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def use():
        with pytest.raises(KeyboardInterrupt), BlockingRecoveringKernel() as kernel:
            code = f"import subprocess, sys, time; time.sleep(1); subprocess.Popen([sys.executable, '-c', {FOREVER!r}]).pid"
            pids = [kernel.pid, int(kernel.execute(code).text)]
            kernel.execute("print(flush=True)\n" + FOREVER, on_output=ctrl_c)
        return pids

    use()
    before = held()
    assert not any(map(alive, use()))
    assert (held(), list(home.glob("cache/*/*"))) == (before, [])


def test_importing_does_not_import_jupyter_server():
    code = "from jupyter_kernel_recovery import *; from jupyter_kernel_recovery import BlockingRecoveringKernel\n"
    subprocess.run(
        [sys.executable, "-c", code + "import sys; assert 'jupyter_server' not in sys.modules"],
        check=True,
    )


async def test_progress_of_a_long_loop_is_on_the_incident():
    async with RecoveringKernel() as kernel:
        await kernel.execute(f"{QUICK_PARTIALS}\nimport time; done = []")
        await saved_if_inline(kernel)
        cell = await begun(
            kernel, "for epoch in range(10**9): done.append(epoch); time.sleep(0.01)"
        )
        while not any(snapshot.partial for snapshot in await kernel.snapshots()):
            await asyncio.sleep(0.02)
        os.kill(kernel.pid, SIGKILL)
        with pytest.raises(KernelDied) as death:
            await cell
        offer = death.value.incident.partial
        assert (offer.cell, (await kernel.execute("done")).text) == (2, "[]")
        assert (await kernel.restart(restore=offer.id)).partial.progress == offer.progress
        assert f"epoch = {(await kernel.execute('done[-1]')).text}" == offer.progress
