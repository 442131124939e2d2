"""The memory guard, in real cgroups. A false alarm is worse than a missed one."""

import signal
import sys

import pytest
from scenes import (
    FOREVER,
    GROW,
    IPYKERNEL,
    SLOW,
    add_language,
    alive,
    grow_past,
    native,
    saved,
    writer_of,
)

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support.client import eventually
from tests.support.faults import entering, memory_cgroup
from tests.support.server import add_kernelspec

MiB = 2**20
LIMIT = 600 * MiB
HOG = """void f() { for (;;) { memset(malloc(1 << 21), 1, 1 << 21); usleep(10000); } }"""


@pytest.fixture
def limited(stack, serve):
    """Starts kernels that share one limit."""
    cgroup = stack.enter_context(memory_cgroup(LIMIT))

    def start(server=None, path=None, **settings):
        server = server or serve(settings=settings)
        add_kernelspec(server.home, "limited", [*entering(cgroup), *IPYKERNEL])
        return server.api.start_kernel("limited", path).connect()

    return start


def fill_to(share):
    """Code that sets `room` to what would take the cgroup to this share of its limit."""
    return f"""import time
def held():
    path = [l for l in open("/proc/self/cgroup") if "memory" in l or l.startswith("0::")][0].strip().split(":")[2]
    for base, key in (("/sys/fs/cgroup/memory", "total_rss"), ("/sys/fs/cgroup", "anon")):
        try: return int(dict(map(str.split, open(base + path + "/memory.stat")))[key])
        except OSError: pass
room = int({share} * {LIMIT}) - held()
"""


def test_growing_cell_is_stopped_and_the_kernel_keeps_its_variables(limited):
    client = limited()
    kernel, pid = client.kernel, client.kernel.health()["pid"]
    client.run("mine = 7; big = []")
    stopped = client.run(GROW)
    error = stopped.error
    assert "Memory is running low" in stopped.stream("stderr")
    assert error.startswith("MemoryError: This cell was stopped")
    assert ("of 600 MiB" in error, "`big` (" in error) == (True, True)
    memory = kernel.until(lambda h: h["memory"]["largest"])["memory"]
    assert (memory["limit_bytes"], memory["limit_source"], memory["largest"][0]["name"]) == (
        LIMIT,
        "cgroup",
        "big",
    )

    assert client.run("time.sleep(0.3); mine").text == "7"
    answer = client.run("del big")
    assert (answer.status, answer.stream("stderr")) == ("ok", "")
    assert kernel.until(lambda h: h["memory"]["level"] == "ok")["pid"] == pid
    assert "kernel_recovery_cells_stopped_total 1.0" in kernel.api.text("GET", "metrics")


def test_what_the_stopped_cells_frames_held_is_freed(limited):
    client = limited()
    code = "import time\ndef work():\n    big = []\n    while True: big.append(b'x' * 2**22); time.sleep(0.01)\nwork()"
    assert client.run(code).error.startswith("MemoryError")
    client.kernel.until(lambda h: h["memory"]["used_bytes"] < LIMIT / 3)


def test_cell_that_waits_on_workers_is_stopped_even_if_a_signal_misses(serve):
    code = """import multiprocessing, signal, time
def grow(_):
    big = []
    while True: big.append(b"x" * 2**22); time.sleep(0.02)
guard = signal.signal(signal.SIGRTMIN + 9, lambda number, _: signal.signal(number, guard))
with multiprocessing.get_context("fork").Pool(2) as pool: pool.map(grow, range(2))"""
    client = serve(settings={"memory_limit": "400M"}).api.start_kernel().connect()
    assert client.run(code).error.startswith("MemoryError: This cell was stopped")


@pytest.mark.parametrize(("killer", "ceiling"), [("the system", None), ("memory guard", "300M")])
def test_native_code_that_grows_on_is_killed_and_restored(limited, tmp_path, killer, ceiling):
    client = limited(**{"memory_limit": ceiling} if ceiling else {})
    saved(client, "mine = 7")
    assert f"{killer} killed it" in client.run(native(tmp_path, HOG)).error
    incident = client.kernel.incident()
    assert (incident["cause"], incident["certainty"]) == ("out_of_memory", "confirmed")
    assert client.run("mine").text == "7"


def test_only_the_greedy_kernel_is_stopped(limited, serve):
    server = serve()
    idle, busy, greedy = (limited(server) for _ in range(3))
    idle.run("held = b'x' * 200 * 2**20")
    working = busy.begin(
        "import os, time\nwhile not os.path.exists('done'): junk = [0] * 1000; time.sleep(0.001)"
    )
    greedy.run("big = []")
    assert greedy.run(GROW).error.startswith("MemoryError")
    (server.home / "done").touch()
    assert (busy.wait(working).status, idle.run("len(held) >> 20").text) == ("ok", "200")


def test_jobs_that_fit_are_never_touched(limited, tmp_path):
    client = limited()
    big = str(tmp_path / "big")
    jobs = [
        fill_to(0.975) + "a = b'x' * room; time.sleep(0.5); del a",
        fill_to(0.975) + "a = [(b'x' * (room // 50), time.sleep(0.02)) for _ in range(50)]; del a",
        fill_to(0.975)
        + "a = []\nfor _ in range(7): a.append(b'x' * (room // 7)); time.sleep(0.05)\ndel a",
        f"with open({big!r}, 'wb') as f:\n    for _ in range(900): f.write(b'x' * 2**20)",
        f"with open({big!r}, 'rb') as f:\n    while f.read(2**20): pass",
        f"import numpy; assert numpy.memmap({big!r}, mode='r').min() == 120; __import__('os').remove({big!r})",
        "sparse = numpy.zeros(2**29); sparse[::2**24] = 1; sparse.sum(); del sparse",
    ]
    assert [client.run(job).error for job in jobs] == [""] * len(jobs)
    assert client.kernel.incidents() == []


@pytest.mark.parametrize("steps", [1, 60])
def test_deleted_variable_that_a_writer_still_holds_makes_room(limited, tmp_path, steps):
    client, wait = limited(), tmp_path / "wait"
    wait.touch()
    client.run(f"big = b'x' * {LIMIT // 2}\n{SLOW.replace('wait', str(wait))}")
    writer_of(client.kernel)
    piece = f"b'y' * {LIMIT * 2 // 3 // steps}"
    again = f"del big, slow; new = [({piece}, time.sleep(0.005)) for _ in range({steps})]"
    assert (client.run(again).error, client.kernel.incidents()) == ("", [])


def test_step_that_would_not_fit_is_refused_and_leaves_nothing_behind(limited):
    client = limited()
    code = "import numpy, time; big = []\nwhile True: big.append(numpy.ones(50 * 2**17)); time.sleep(0.1)"
    assert client.run(code).error.startswith("MemoryError: This cell was stopped")
    after = (
        "del big; import resource, sys; resource.getrlimit(resource.RLIMIT_DATA)[0], sys.gettrace()"
    )
    assert (client.run(after).text, client.kernel.incidents()) == ("(-1, None)", [])


@pytest.mark.parametrize("ceiling", [None, "500M"], ids=["cgroup", "memory_limit"])
def test_pages_that_were_given_back_count_as_free(limited, ceiling):
    client = limited(**{"memory_limit": ceiling} if ceiling else {})
    client.run("""import mmap, time
freed = mmap.mmap(-1, 300 * 2**20, mmap.MAP_PRIVATE)
for _ in range(300): freed.write(b"x" * 2**20)
freed.madvise(mmap.MADV_FREE); big = []""")
    assert client.run("for _ in range(90): big.append(b'x' * 2**22); time.sleep(0.005)").error == ""
    assert client.run(GROW).error.startswith("MemoryError")


def test_only_what_the_stopped_cell_started_is_signalled(serve):
    client = serve(settings={"memory_limit": "200M"}).api.start_kernel().connect()
    start = "subprocess.Popen(['sleep', '600'])"
    client.run(f"""import concurrent.futures, subprocess, sys, threading
go, old = threading.Event(), {start}
queued = concurrent.futures.ThreadPoolExecutor(1).submit(lambda: go.wait() and {start})""")
    hog = "big = []\n" + grow_past(200)
    stopped = client.run(f"""go.set(); queued.result()
new = subprocess.Popen([sys.executable, '-c', {hog!r}], stderr=subprocess.PIPE, text=True)
new.wait()""")
    assert stopped.error.startswith("MemoryError")
    # Not its exit status, which Popen loses if the error is raised just as waitpid returns.
    after = "new.stderr.read().split()[-1], old.poll(), queued.result().poll()"
    assert client.run(after).text == "('KeyboardInterrupt', None, None)"


def test_loop_that_skips_errors_is_stopped_all_the_same(serve):
    client = serve(settings={"memory_limit": "200M"}).api.start_kernel().connect()
    code = """import time; big = []
while True:
    try: [(big.append(b'x' * 2**20), time.sleep(0.01)) for _ in range(999)]
    except Exception: continue"""
    assert (client.run(code).error[:12], client.kernel.incidents()) == ("MemoryError:", [])


@pytest.mark.parametrize("last", ["threads", "sparse", "child"])
def test_last_step_of_a_loop_may_do_something_else(limited, last):
    code = """import concurrent.futures, numpy, subprocess
def load(): return numpy.ones(room // 9 // 8)
def threads(): return list(concurrent.futures.ThreadPoolExecutor(32).map(time.sleep, [0.1] * 32))
def sparse(): return numpy.zeros(2**28)
def child(): assert subprocess.check_output("ulimit -d", shell=True) == b"unlimited\\n"
done = []
"""
    loop = f"for task in [load] * 9 + [{last}]:\n    done.append(task())\n    time.sleep(0.1)"
    assert limited().run(code + fill_to(0.92) + loop).error == ""


def test_small_kernel_is_told_which_notebook_holds_the_memory(limited, serve):
    server = serve()
    large, small = limited(server, "large.ipynb"), limited(server, "small.ipynb")
    small.run("big = []")
    large.run(fill_to(0.89) + "held = b'x' * room")
    small.kernel.until(lambda h: "large.ipynb" in (h["memory"]["holder"] or ""))
    error = small.run(GROW + "; time.sleep(0.1)").error
    assert ("held by the notebook large.ipynb" in error, "Delete what" in error) == (True, False)
    assert large.kernel.health()["memory"]["holder"] is None


def test_guard_owns_up_when_its_interrupt_ends_a_kernel(serve):
    server = serve(settings={"memory_limit": "200M"})
    add_kernelspec(server.home, "touchy", [sys.executable, *IPYKERNEL[1:]], language="other")
    client = server.api.start_kernel("touchy").connect()
    leaves = "import os, signal; signal.signal(signal.SIGINT, lambda *_: os._exit(0)); big = []\n"
    answer = client.run(leaves + grow_past(200))
    assert ("memory guard" in answer.error, "still here" in answer.stream("stderr")) == (
        True,
        False,
    )
    assert client.kernel.incident()["cause"] == "out_of_memory"


def test_workers_are_counted_with_shared_pages_once(kernel, client):
    code = """import multiprocessing
shared = b"x" * 300 * 2**20
def own(n): global mine; mine = b"y" * 100 * 2**20; barrier.wait()
context = multiprocessing.get_context("fork"); barrier = context.Barrier(3); pool = context.Pool(3); pool.map(own, range(3), 1);"""
    client.run(code)
    kernel.until(lambda h: 600 * MiB < h["memory"]["used_bytes"] < 800 * MiB)


def test_memory_limit_stops_a_cell_with_no_cgroup(serve):
    client = serve(settings={"memory_limit": "300 MiB"}).api.start_kernel().connect()
    client.run("big = []")
    assert "of 300 MiB" in client.run(grow_past(300)).error
    assert client.kernel.incidents() == []


def test_other_languages_get_an_interrupt_and_the_same_words(serve):
    server = serve(settings={"memory_limit": "400M"})
    client = server.api.start_kernel(add_language(server.home, "R")).connect()
    job = int(
        client.run(
            "cat(system('env --default-signal sleep 600 > /dev/null & echo $!', intern = TRUE))"
        ).stream()
    )
    answer = client.run(
        "big <- list(); repeat { big[[length(big) + 1]] <- runif(2^19); Sys.sleep(0.02) }"
    )
    assert "stopped because memory was about to run out" in answer.stream("stderr")
    assert (client.run("cat(length(big) > 9)").stream(), client.kernel.incidents()) == ("TRUE", [])
    assert alive(job)


@pytest.mark.parametrize(
    ("settings", "env", "level"),
    [
        ({"memory_limit": "200M", "memory_guard": "warn"}, {}, "critical"),
        ({"memory_limit": "200M", "memory_guard": "off"}, {}, "ok"),
        ({}, {"MEM_LIMIT": str(200 * MiB)}, "warning"),
    ],
)
def test_limits_that_only_warn(serve, settings, env, level):
    client = serve(settings=settings, env=env).api.start_kernel().connect()
    filling = client.run("import time; big = [(b'x' * 2**22, time.sleep(0.01)) for _ in range(70)]")
    memory = client.kernel.until(lambda h: h["memory"]["used_bytes"] > 280 * MiB)["memory"]
    assert (filling.status, memory["level"], memory["limit_bytes"]) == ("ok", level, 200 * MiB)
    told = "".join(
        answer.stream("stderr") for answer in (filling, client.run("1"), client.run("1"))
    )
    assert told.count("Memory is running low") == (level != "ok")


def test_kernels_are_the_oom_killers_choice_before_the_server(server, kernel, linux):
    def score(pid):
        with open(f"/proc/{pid}/oom_score_adj") as file:
            return int(file.read())

    assert score(kernel.until(phase="running")["pid"]) > score(server.process.pid)


def test_recycling_waits_for_idleness_and_does_not_restore_what_it_shed(serve):
    kernel = serve(settings={"recycle_above": "250M"}).api.start_kernel()
    client = kernel.connect()
    busy = client.begin(
        "import numpy; mine = 7; big = numpy.ones(2**25); print('held', flush=True)\n" + FOREVER
    )
    client.wait(busy, lambda answer: "held" in answer.stream())
    snapshots = iter(range(150))
    eventually(
        lambda: kernel.health()["generation"] == 1 and next(snapshots) == 149, "some readings"
    )
    kernel.action("interrupt")
    assert "recycle_above" in kernel.until(generation=2, phase="running")["notice"]
    answer = client.run("mine, 'big' in dir()")
    assert (answer.text, "`big` (it would not fit" in answer.stream("stderr")) == (
        "(7, False)",
        True,
    )
    assert (kernel.health()["notice"], kernel.incidents()) == (None, [])


@pytest.fixture
def pod(stack):
    """A prefix for a server in a cgroup that, as on Kubernetes, an OOM kill takes whole."""
    cgroup = stack.enter_context(memory_cgroup(LIMIT))
    if not (cgroup / "memory.oom.group").exists():
        pytest.skip("needs cgroup v2, which .ci/cgroup-v2 provides")
    (cgroup / "memory.oom.group").write_text("1")
    return entering(cgroup)


def test_server_outlives_greedy_cells_under_a_group_kill(pod, serve, tmp_path):
    client = serve(prefix=pod).api.start_kernel().connect()
    saved(client, "mine = 7; big = []")
    assert client.run(GROW).error.startswith("MemoryError")
    client.kernel.until(lambda h: "not enough free memory" in (h["snapshot_detail"] or ""))
    saved(client, "del big")
    assert "memory guard killed it" in client.run(native(tmp_path, HOG)).error
    assert client.run("mine").text == "7"


def test_group_kill_is_explained_by_the_next_server_and_its_snapshot_offered(pod, serve):
    first = serve(prefix=pod, settings={"memory_guard": "off"})
    client = first.api.start_kernel(path="a.ipynb").connect()
    saved(client, "mine = 7; big = []")
    client.submit(GROW + "; time.sleep(0.03)")
    assert first.process.wait() == -signal.SIGKILL
    kernel = serve().api.start_kernel(path="a.ipynb")
    (incident,) = kernel.api.call("GET", f"{RECOVERY}/incidents")["incidents"]
    assert "probably out of memory" in incident["summary"]
    kernel.until(lambda health: health["offer"], phase="running")
    assert kernel.restore()["restored"] == ["mine", "big"]
