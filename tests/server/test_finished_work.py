"""After a death, the state is that of the last finished cell."""

import importlib.util
import os
import signal

import pytest
from methods import both_methods, only_fork
from scenes import SLOW, check, kill_and_recover, lost, saved, writer_of

from jupyter_kernel_recovery.core import explain

CRASH = "import ctypes; ctypes.string_at(0)"
FRAME = "import numpy as np, pandas as pd, threading, time\ndf = pd.DataFrame({'a': range(1000), 'b': 'x'})"


@pytest.mark.parametrize(("cells", "pause"), [(25, 0), (8, 0.2)])
@both_methods
def test_every_cell_of_a_run_all_is_back_after_the_last_crashes(client, cells, pause):
    for n in range(cells):
        client.submit(f"import time; time.sleep({pause}); v{n} = [{n}]")
    client.run(CRASH)
    variables = client.kernel.incident()["variables"]
    assert (variables["as_of"], variables["later_cells"]) == (cells, [])
    check(client, f"all(globals()[f'v{{n}}'] == [n] for n in range({cells}))")


@only_fork
def test_cell_is_safe_once_it_has_its_reply_and_the_dying_cell_changes_nothing(client):
    client.run("data = [0]")
    for n in range(1, 4):
        client.run(f"data.append({n})")
        kill_and_recover(client.kernel)
    client.run(f"data.clear(); {CRASH}")
    client.kernel.incident(4)
    check(client, "data == [0, 1, 2, 3]")


@only_fork
def test_first_cell_is_safe_though_the_folder_is_slow_to_prepare(serve):
    config = """import asyncio
from jupyter_kernel_recovery.store.catalog import Catalog
async def slowly(*arguments, prepare=Catalog.prepare, sleep=asyncio.sleep):
    await sleep(0.4)
    return await prepare(*arguments)
Catalog.prepare = slowly"""
    client = serve(config=config).api.start_kernel().connect()
    for n in (1, 2):
        client.run(f"x = {n}")
        assert kill_and_recover(client.kernel)["variables"]["as_of"] == n


@only_fork
def test_last_cell_is_back_though_an_earlier_snapshot_was_still_being_written(client, folder):
    (folder / "wait").touch()
    client.run(SLOW)
    writer_of(client.kernel)
    client.run("del slow; x = 1")
    client.run("x = 2")
    assert kill_and_recover(client.kernel)["variables"]["as_of"] == 3
    check(client, "x == 2")


@only_fork
def test_cell_that_waits_for_a_writer_is_told_and_an_interrupt_gives_up(client, folder):
    (folder / "wait").touch()
    client.run(f"{SLOW}\nx = 1")
    client.run(CRASH)
    cell = client.submit("x")
    client.wait(cell, lambda answer: explain.CELL_WAITS in answer.stream("stderr"))
    client.send("interrupt_request", {}, "control")
    assert client.wait(cell).status == "aborted"
    told = client.run("y = 2").stream("stderr")
    assert (explain.WAIT_SKIPPED in told, explain.CELL_WAITS in told) == (True, False)
    (folder / "wait").unlink()
    client.kernel.until(lambda health: health["offer"])
    client.kernel.restore()
    check(client, "(x, y) == (1, 2)")


@only_fork
def test_snapshot_whose_writer_was_killed_is_taken_again_unasked(client, folder):
    (folder / "wait").touch()
    client.run(SLOW)
    os.killpg(writer_of(client.kernel).pid, signal.SIGKILL)
    client.kernel.until(lambda health: "was killed" in (health["snapshot_detail"] or ""))
    (folder / "wait").unlink()
    client.kernel.until(lambda health: health["snapshot"], snapshot_detail=None)


@pytest.mark.parametrize(
    "work", ["sum(range(1000))", "np.ones((300, 300)) @ np.ones((300, 300))", "pd.Series(range(99)).sum()"]
)  # fmt: skip
def test_busy_thread_costs_no_variable(client, work):
    client.run(f"{FRAME}\ndef spin():\n    while True: {work}")
    saved(client, "threading.Thread(target=spin, daemon=True).start()")
    variables = kill_and_recover(client.kernel)["variables"]
    assert (variables["as_of"], lost(variables), variables["changed"]) == (2, {}, [])
    check(client, "df.a.sum() == 499500")


@only_fork
def test_variable_that_a_thread_was_changing_is_named(client):
    client.run(f"""{FRAME}
by_name, by_argument, count = [], [], 0
def work(log):
    global count
    while True: by_name.append(1); log.append(1); count += 1; time.sleep(0.001)
threading.Thread(target=work, args=[by_argument], daemon=True).start()""")
    incident = kill_and_recover(client.kernel)
    changed = {entry["name"] for entry in incident["variables"]["changed"]}
    assert changed == {"by_name", "by_argument", "count"}
    assert "another thread was using it" in incident["notice"]


DATA = "import numpy as np\nX = np.random.default_rng(0).random((500, 5)); y = X.sum(1)\n"
MODELS = {
    "lightgbm": "model = lightgbm.LGBMRegressor(n_estimators=9, n_jobs=2, verbose=-1).fit(X, y)\npredict = lambda: model.predict(X)",
    "xgboost": "model = xgboost.XGBRegressor(n_estimators=9, n_jobs=2).fit(X, y)\npredict = lambda: model.predict(X)",
    "torch": "torch.set_num_threads(2); model = torch.nn.Linear(5, 2000).double()\npredict = lambda: model(torch.from_numpy(X)).detach().numpy()",
}


@pytest.mark.parametrize("library", MODELS)
@both_methods
def test_model_that_was_trained_on_openmp_threads_predicts_the_same(client, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    saved(client, f"import {library}\n{DATA}{MODELS[library]}\nbefore = predict()")
    assert lost(kill_and_recover(client.kernel)["variables"]) == {}
    check(client, "np.allclose(predict(), before, rtol=1e-12)")


def test_idle_dask_client_costs_only_itself(client):
    saved(
        client,
        f"""{FRAME}
from distributed import Client
dask = Client(processes=False, protocol="tcp", n_workers=1, host="127.0.0.1", dashboard_address=None)
total = dask.submit(sum, [1, 2]).result()""",
    )
    variables = kill_and_recover(client.kernel)["variables"]
    assert (list(lost(variables)), variables["changed"]) == (["dask"], [])
    check(client, "(df.a.sum(), total) == (499500, 3)")


def test_grpc_server_and_channel_cost_only_themselves(client):
    saved(
        client,
        f"""{FRAME}
import grpc, concurrent.futures
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
channel = grpc.insecure_channel(f"127.0.0.1:{{server.add_insecure_port('127.0.0.1:0')}}", [("grpc.enable_http_proxy", 0)])
server.start(); grpc.channel_ready_future(channel).result()""",
    )
    check(client, "grpc.channel_ready_future(channel).result(9) is None")
    assert set(lost(kill_and_recover(client.kernel)["variables"])) == {"server", "channel"}
    check(client, "df.a.sum() == 499500")
