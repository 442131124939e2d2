"""Kernels on an older and a newer Python than the server's, with ipykernel 6 and 7."""

import pytest
from scenes import DEADLOCK, IPYKERNEL, check, kill_and_recover, partial_snapshot, saved, trouble

from tests.support.client import eventually
from tests.support.pythons import environment_with
from tests.support.server import add_kernelspec
from tests.support.timeouts import QUICK_PARTIALS

pytestmark = pytest.mark.whole_kernels

STATE = """import dataclasses, enum, threading, warnings
warnings.simplefilter("always")
@dataclasses.dataclass
class Point: x: int
class Colour(enum.Enum): RED = 1
a = [Point(1), Colour.RED]; b = a; n = 1; f = lambda: n; lock = threading.Lock()
import decimal, functools, math, sqlite3
decimal.getcontext().prec = 50; math.mine = f; words = set("a set that keeps its order".split()); order = list(words)
square = functools.lru_cache(2)(lambda v: v * v); square(2); square(v=3)
db = sqlite3.connect(":memory:"); db.execute("create table t as select 1")
[42]"""
SESSION = """assert decimal.getcontext().prec == 50 and math.mine is f and list(words) == order and Out[1] == [42]
assert square.cache_info().currsize == 2 and db.execute("select * from t").fetchall() == [(1,)]"""
LOOP = """import time
begun, done = [], []
def train():
    for step in range(10**9):
        begun.append(step)
        for _ in range(3): time.sleep(0.01)
        done.append(step)
train()"""


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("version", "ipykernel"), [("3.8", "ipykernel<7"), ("3.13", "ipykernel>=7")]
)
def test_crash_is_explained_and_variables_come_back(server, tmp_path, version, ipykernel):
    python = environment_with(version, tmp_path / "env", ipykernel)
    add_kernelspec(server.home, "another", [python, *IPYKERNEL[1:]])
    client = server.api.start_kernel("another").connect()
    saved(client, STATE)
    assert not [message for message in client.messages if message["msg_type"] == "stream"]
    crash, queued = client.submit("import ctypes\nctypes.string_at(0)"), client.submit("1")
    assert "line 2 of a cell" in client.wait(crash).error
    assert client.wait(queued).status == "aborted"
    answer = client.run("n = 2; a is b, a == [Point(1), Colour.RED], f()")
    assert (answer.text, "Lost: `lock` (a lock; from cell [1])." in answer.stream("stderr")) == (
        "(True, True, 2)",
        True,
    )
    assert "Not as before" not in answer.stream("stderr")
    check(client, SESSION)

    # Each version has its own bytecode for a loop, and its own way to stop in one.
    client.run(QUICK_PARTIALS)
    client.submit(LOOP)
    partial_snapshot(client.kernel)
    offer = kill_and_recover(client.kernel)["partial"]
    client.kernel.restore()
    check(client, f"begun == done and {offer['progress']!r} == f'step = {{done[-1]}}'")
    check(client, "train_step == done[-1]")

    client.submit("import multiprocessing, os\nmultiprocessing.Pool(1).map(os._exit, [3])")
    assert "exit code 3" in trouble(client.kernel, "worker_died")["summary"]
    client.kernel.route("POST", "restart", {"restore": "latest"})
    client.submit(DEADLOCK)
    eventually(lambda: [f["line"] for f in client.kernel.stack()["frames"]] == [4], "the deadlock")
    kill_and_recover(client.kernel)
