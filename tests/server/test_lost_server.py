"""The whole server dies, stops or culls, and the next one knows what to say and to offer."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import nbformat
from scenes import FOREVER, IPYKERNEL, SLOW, add_language, alive, saved

from jupyter_kernel_recovery.cli.client import RECOVERY
from tests.support.client import eventually
from tests.support.faults import entering, memory_cgroup, stopped
from tests.support.server import add_kernelspec


def write_notebook(server, path, cell_id):
    cell = nbformat.v4.new_code_cell("x = 1", id=cell_id)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), server.root / path)


def at_work(server, path="a.ipynb"):
    write_notebook(server, path, "first")
    client = server.api.start_kernel(path=path).connect()
    saved(client, "x = 1", "first")
    return client


def records(server):
    return list((server.home / "data" / "kernel-recovery" / "servers").glob("*/kernel-*.json"))


def recorded(server, condition):
    eventually(
        lambda: any(condition(json.loads(p.read_text())) for p in records(server)), "the record"
    )


def lose(server):
    server.process.kill()
    server.process.wait()


def incidents(server, query=""):
    return server.api.call("GET", f"{RECOVERY}/incidents?{query}")["incidents"]


def offer_for(server, path, name="python3"):
    kernel = server.api.start_kernel(name, path)
    kernel.until(phase="running")
    return kernel.health()["offer"]


def test_lost_server_is_explained_and_its_snapshot_offered(serve):
    first = serve()
    client = at_work(first)
    client.begin(FOREVER, "slow")
    recorded(first, lambda record: record["running"])
    lose(first)

    second = serve()
    (incident,) = incidents(second, "path=a.ipynb")
    assert (incident["cause"], incident["cells"]["running"]["cell_id"]) == ("server_lost", "slow")
    assert "memory" not in incident["summary"]
    kernel = second.api.start_kernel(path="a.ipynb")
    assert kernel.until(lambda h: h["offer"])["incident_id"] == incident["id"]
    assert kernel.restore()["restored"] == ["x"]
    answer = kernel.connect().run("x")
    assert (answer.text, "1 variable is back" in answer.stream("stderr")) == ("1", True)
    second.stop()
    assert [i["id"] for i in incidents(serve())] == [incident["id"]]


def test_server_lost_near_its_limit_was_probably_out_of_memory(serve, stack):
    cgroup = stack.enter_context(memory_cgroup(700 * 2**20))
    first = serve(prefix=entering(cgroup), settings={"memory_guard": "off"})
    client = first.api.start_kernel().connect()
    client.submit(
        "import time; a = []\nwhile 1: a.append(b'x' * 2**22); time.sleep(0.01 * (1 + (len(a) > 100) * 9))"
    )
    recorded(first, lambda record: record["near_limit"])
    lose(first)
    (incident,) = incidents(serve())
    assert (incident["certainty"], "probably out of memory" in incident["summary"]) == (
        "likely",
        True,
    )


def test_clean_stop_is_no_incident_even_if_sigkill_follows(serve):
    first = serve()
    client = at_work(first)
    client.begin("import signal; signal.signal(2, signal.SIG_IGN)\n" + FOREVER)
    first.process.terminate()
    eventually(lambda: (records(first)[0].parent / "stopping").exists(), "the mark")
    lose(first)
    second = serve()
    assert (incidents(second), offer_for(second, "a.ipynb")["as_of"]) == ([], 1)


def test_kernel_that_was_being_shut_down_is_not_lost_with_its_server(serve):
    first = serve("--KernelManager.shutdown_wait_time=60")
    client = at_work(first)
    client.begin("import signal; signal.signal(2, signal.SIG_IGN)\n" + FOREVER)
    with ThreadPoolExecutor() as pool:
        pool.submit(client.kernel.shutdown)
        recorded(first, lambda record: record["stopping"])
        lose(first)
    assert incidents(serve()) == []


def test_sigint_with_no_terminal_is_a_clean_stop(serve):
    # Python drops a KeyboardInterrupt that lands in a finalizer, so the loop raises this one.
    raising = "asyncio.get_running_loop().call_soon_threadsafe(signal.default_int_handler, *a)"
    first = serve(config=f"import asyncio, signal; signal.signal(2, lambda *a: {raising})")
    at_work(first)
    first.process.send_signal(signal.SIGINT)
    first.process.wait()
    second = serve()
    assert (incidents(second), offer_for(second, "a.ipynb")["as_of"]) == ([], 1)


def test_kernels_that_a_dead_server_left_are_retired(serve):
    first = serve()
    kernel = first.api.start_kernel(add_language(first.home, "R"))
    pid = kernel.until(phase="running")["pid"]
    recorded(first, lambda record: record["processes"])
    lose(first)
    try:
        assert alive(pid)
        assert pid in [orphan["pid"] for orphan in incidents(serve())[0]["orphans"]["retired"]]
        eventually(lambda: not alive(pid), "the kernel to go")
    finally:
        if alive(pid):
            os.kill(pid, signal.SIGKILL)


def test_live_server_keeps_its_kernels_and_snapshots_even_while_frozen(serve):
    first = serve()
    client = at_work(first)
    for lock in (first.home / "data").glob("kernel-recovery/servers/*/lock"):
        with stopped(first.process.pid):
            os.utime(lock, (0, 0))
            second = serve()
            assert (incidents(second), offer_for(second, "a.ipynb")) == ([], None)
    second.stop()
    client.run("import os; os._exit(1)")
    assert client.run("x").text == "1"


def test_another_hosts_server_is_lost_only_when_its_heartbeat_is_stale(serve):
    """With no lock to go by, as on a mount whose locks stay on each host. Its pid is in use here."""
    first = serve()
    at_work(first)
    (record,) = records(first)
    lose(first)
    server_record = record.parent / "server.json"
    server_record.write_text(
        json.dumps({**json.loads(server_record.read_text()), "boot": "b", "pid_space": "p"})
    )
    with serve() as second:
        assert incidents(second) == []
    os.utime(record.parent / "lock", (0, 0))
    (incident,) = incidents(serve())
    assert (incident["cause"], incident["orphans"]["retired"]) == ("server_lost", [])


def test_bad_record_is_skipped_with_one_warning_and_left(serve):
    damages = (
        b'{"version": 1, "kernel_i',
        b'{"version": 2}',
        b'{"version": 1, "root": 5}',
        b"\xff\0",
    )
    first = serve()
    first.api.start_kernel()
    recorded(first, bool)
    lose(first)
    journal = first.home / "data" / "kernel-recovery" / "incidents"
    journal.mkdir()
    bad = {
        folder / f"kernel-bad-{number}.json": damage
        for folder in (journal, records(first)[0].parent)
        for number, damage in enumerate(damages)
    }
    for path, damage in bad.items():
        path.write_bytes(damage)
    second = serve()
    assert len(incidents(second)) == len(incidents(second)) == 1
    assert {path: path.read_bytes() for path in bad} == bad
    assert [second.log.count(str(path)) for path in bad] == [1] * len(bad)


def test_offer_after_a_stop_follows_a_rename_and_goes_to_no_other_notebook(serve):
    first = serve()
    for path in ("a.ipynb", "b.ipynb", "c.ipynb", "d.ipynb"):
        at_work(first, path)
    first.api.call("PATCH", "api/contents/d.ipynb", {"path": "e.ipynb"})
    session = next(s for s in first.api.call("GET", "api/sessions") if s["path"] == "d.ipynb")
    first.api.call("PATCH", f"api/sessions/{session['id']}", {"path": "e.ipynb"})
    first.stop()
    second = serve()
    second.api.call("PATCH", "api/contents/a.ipynb", {"path": "renamed.ipynb"})
    write_notebook(second, "a.ipynb", "first")
    write_notebook(second, "b.ipynb", "replaced-outside-jupyter")
    second.api.call("DELETE", "api/contents/c.ipynb")
    write_notebook(second, "c.ipynb", "first")
    offers = {
        path: bool(offer_for(second, f"{path}.ipynb")) for path in ("a", "b", "c", "e", "renamed")
    }
    assert offers == {"a": False, "b": False, "c": False, "e": True, "renamed": True}
    assert incidents(second) == []


def test_offer_is_not_made_to_another_python_or_after_snapshot_days(serve):
    with serve() as first:
        at_work(first)
    with serve() as second:
        pretend = "import sys; sys.implementation.name = 'other'; from ipykernel import kernelapp; kernelapp.main()"
        add_kernelspec(second.home, "other", [IPYKERNEL[0], "-c", pretend, *IPYKERNEL[3:]])
        assert offer_for(second, "a.ipynb", "other") is None
    (retired,) = (first.home / "cache").glob("*/*/retired")
    week_ago = retired.stat().st_mtime - 7.1 * 86400
    os.utime(retired, (week_ago, week_ago))
    assert offer_for(serve(), "a.ipynb") is None
    eventually(lambda: not retired.parent.exists(), "its removal")


def test_cull_keeps_the_snapshot_and_start_clean_discards_it(serve):
    server = serve(
        "--MappingKernelManager.cull_idle_timeout=3", "--MappingKernelManager.cull_interval=1"
    )
    (first := at_work(server)).close()
    eventually(lambda: not server.api.call("GET", "api/sessions"), "the cull")
    (culled,) = server.api.call("GET", f"{RECOVERY}/culled")["culled"]
    assert culled["kernel_id"] == first.kernel.id
    eventually(
        lambda: list((server.home / "cache").glob("*/*/retired")), "the snapshot's retirement"
    )
    kernel = server.api.start_kernel(path="a.ipynb")
    client = kernel.connect()
    assert kernel.health()["offer"]["as_of"] == 1
    server.api.call("DELETE", f"{RECOVERY}/kernels/{kernel.id}/restore")
    assert (kernel.health()["offer"], client.run("'x' in dir()").text) == (None, "False")


def test_next_server_knows_which_cells_are_left_to_run(serve):
    first = serve()
    client = at_work(first)
    saved(client, f"{SLOW}\ng = (c for c in 'ab')", "second")
    (first.root / "wait").touch()
    client.run("x += 1", "unsaved")
    client.begin(FOREVER, "slow")
    client.submit("x += 10", "queued")
    recorded(first, lambda record: record["queued"])
    lose(first)

    kernel = serve().api.start_kernel(path="a.ipynb")
    kernel.until(lambda health: health["offer"])
    assert kernel.restore()["as_of"] == 2
    rows = kernel.route("GET", "plan")["rows"]
    assert [(row["cell_id"], row["kind"], row["code"] is None) for row in rows] == [
        ("second", "remake", False),
        ("unsaved", "rolled_back", True),
        ("slow", "died", True),
        ("queued", "not_run", True),
    ]
