"""A variable comes back equal, or is named as lost."""

import os
import subprocess
import sys
import sysconfig

import pytest
from methods import both_methods, only_fork
from scenes import IPYKERNEL, check, kill_and_recover, lost, saved, survive

from tests.support.server import add_kernelspec


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A Python that has our libraries, but not this package."""
    if sys.platform != "linux":
        pytest.skip("needs symbolic links and /proc")
    root = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    (site,) = root.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    for name in os.listdir(ours):
        if "kernel_recovery" not in name and not name.endswith(".pth"):
            (site / name).symlink_to(os.path.join(ours, name))
    return str(root / "bin" / "python")


@both_methods
def test_identity_functions_and_classes(client):
    variables = survive(
        client,
        """import dataclasses, enum, functools, os.path as osp, xml.dom.minidom
a = [1]; b = a; d = {"k": a, "own": [2]}; part = d["own"]; loop = []; loop.append(loop)
x = 1; f = lambda: x; text = "a b" * 3; same = text
@dataclasses.dataclass
class Point: x: int; y: list
class Colour(enum.Enum): RED = 1
class Child(Point):
    def total(self): return super().__repr__() + str(x)
p, c, kid = Point(1, a), Colour.RED, Child(2, [])
def counter():
    n = 0
    def up():
        nonlocal n; n += 1
    return up, lambda: n
up, read = counter(); up()
@functools.lru_cache(7)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
gone = 1""",
        "del gone",
    )
    assert (variables["as_of"], variables["lost"]) == (2, [])
    answer = client.run("x = 2; up()")
    assert "variables are back as of cell [2]" in answer.stream("stderr")
    assert answer.replies[0]["execution_count"] == 3
    check(
        client,
        'a is b is d["k"] is p.y and part is d["own"] and loop[0] is loop and text is same',
        "f() == 2 and read() == 2 and fib(30) == 832040 and fib.cache_info().maxsize == 7",
        "isinstance(p, Point) and p == Point(1, [1]) and c is Colour.RED",
        "isinstance(kid, Point) and kid.total().endswith('2') and dataclasses.asdict(p)",
        "'gone' not in dir() and osp.join and xml.dom.minidom.parse",
        "'nonlocal n' in __import__('inspect').getsource(counter) and In[3] == 'x = 2; up()'",
    )


@both_methods
def test_libraries_in_an_environment_without_this_package(server, folder, bare_python):
    add_kernelspec(server.home, "bare-env", [bare_python, *IPYKERNEL[1:]])
    client = server.api.start_kernel("bare-env", f"{folder.name}/a.ipynb").connect()
    make = """
arr = np.zeros(10**7); v = arr[::2]; grid = np.asfortranarray(np.arange(12.).reshape(3, 4)); row = grid[1]
frozen = np.arange(999); frozen.flags.writeable = False
dates = np.arange("2020", "2030", dtype="M8[D]"); things = np.array([{}, None]); rec = np.zeros(3, "i4,f8")
df = pd.DataFrame({"n": range(10**5), "s": "text", "t": pd.Timestamp(0, tz="UTC"), "c": pd.Categorical(["a"] * 10**5)})
lazy = df.copy(deep=False); wrapped = pd.Series(arr[:9], copy=False)
pdf = pl.DataFrame({"n": range(10**5)}).sort("n", descending=True); table = pa.table({"n": np.arange(10**5)})
model = RandomForestClassifier(3, random_state=0).fit(grid, [0, 1, 1]); fig = Figure(); ax = fig.subplots(); ax.plot([1, 2])
"""
    imports = """import importlib.util, numpy as np, pandas as pd, polars as pl, pyarrow as pa
from sklearn.ensemble import RandomForestClassifier
from matplotlib.figure import Figure
assert not importlib.util.find_spec("jupyter_kernel_recovery")"""
    variables = survive(client, imports + make, "arr[5] = 1; guess = model.predict(grid)")
    assert (variables["lost"], variables["copies"]) == ([], ["wrapped"])
    assert variables["changed"] == []
    assert not [m for m in client.messages if m["msg_type"] == "stream"], "a snapshot printed"
    check(
        client,
        "arr[5] == 1 and arr.sum() == 1 and arr.flags.owndata and v.base is arr",
        "v[1] = 7; row[0] = -1\nassert arr[2] == 7 and grid[1, 0] == -1 and grid.flags.f_contiguous; row[0] = 4",
        "not frozen.flags.writeable and frozen.sum() == 498501 and str(dates[-1]) == '2029-12-31'",
        "things[0] == {} and rec.dtype.names == ('f0', 'f1')",
        "df.equals(lazy) and df.n.sum() == pdf['n'].sum() == table['n'].to_numpy().sum() == 4999950000",
        "lazy.loc[0, 'n'] = -1\nassert df.n[0] == (0 if pd.__version__ >= '3' else -1)",
        "str(df.c.dtype) == 'category'",
        "(model.predict(grid) == guess).all() and ax.figure is fig and len(fig.axes[0].lines) == 1",
        "'kernel-recovery/' not in open('/proc/self/maps').read()",
    )


@both_methods
def test_cpu_tensors_keep_their_values_and_shared_storage(client):
    pytest.importorskip("torch")
    code = "import torch; t = torch.arange(10**6).to(torch.bfloat16); half = t[::2]; net = torch.nn.Linear(3, 2)"
    assert (
        survive(client, code + "; w = net.weight.detach().clone(); net(w).sum().backward()")["lost"]
        == []
    )
    check(
        client,
        "half[1] = -5\nassert t[2] == -5 and t[3] == 3",
        "net.weight.equal(w) and net.weight.requires_grad and net.bias.grad.sum() == 4",
    )


@both_methods
def test_jax_neither_prints_nor_hangs_the_snapshot(client):
    pytest.importorskip("jax")
    code = """import jax, jax.numpy as jnp
double = jax.jit(lambda v: v * 2); key = jax.random.key(0); noise = jax.random.normal(key, 9)
a = double(jnp.arange(10**6)); jax.block_until_ready((key, noise, a));"""
    assert survive(client, code)["lost"] == []
    assert not [m for m in client.messages if m["msg_type"] == "stream"], "a snapshot printed"
    check(client, "double(a)[3] == 12 and (jax.random.normal(key, 9) == noise).all()")


@both_methods
def test_folder_path_environment_and_random_state(client, folder):
    (folder / "lib").mkdir()
    (folder / "lib" / "mine.py").write_text("class Thing: pass")
    code = """import os, random, sys, numpy as np
sys.path.insert(0, os.path.abspath("lib")); import mine; thing = mine.Thing()
os.chdir("lib"); os.environ["ADDED"] = "yes"; del os.environ["JPY_SESSION_NAME"]
random.seed(1); np.random.seed(2); random.random(); np.random.rand()"""
    assert survive(client, code)["lost"] == []
    check(
        client,
        "os.getcwd().endswith('lib') and isinstance(thing, mine.Thing)",
        "os.environ['ADDED'] == 'yes' and 'JPY_SESSION_NAME' not in os.environ",
        "r = random.Random(1); r.random()\nassert random.random() == r.random()",
        "np.random.rand() == np.random.RandomState(2).rand(2)[1]",
    )


@both_methods
def test_what_cannot_come_back_is_named_and_no_file_changes(client, folder):
    saved(client, "n = 5; out = open('log.txt', 'w'); out.write('kept'); out.flush()", "opener")
    variables = survive(
        client,
        """import mmap, multiprocessing, socket, threading, numpy
with open("a.csv", "w") as f: f.write("x")
gen = (i for i in [1]); lock = threading.Lock(); sock = socket.socket()
thread = threading.Thread(); shared = mmap.mmap(-1, 9); pipe = multiprocessing.Pipe()
mapped = numpy.memmap("m", mode="w+", shape=9)
fine = [1]; holder = {"fine": fine, "lock": lock}; later = [fine]
password = "hunter2"; __no_snapshot__ = ["password"]""",
    )
    assert lost(variables) == {
        "out": "an open file",
        "gen": "a generator",
        "lock": "a lock",
        "sock": "a socket",
        "thread": "a thread",
        "shared": "a memory mapping",
        "mapped": "a memory-mapped array",
        "password": "listed in __no_snapshot__",
    }
    assert {change["name"] for change in variables["changed"]} == {"pipe"}
    assert variables["lost"][0] == {
        "name": "out",
        "reason": "an open file",
        "cell": 1,
        "cell_id": "opener",
    }
    check(client, "n == 5 and later[0] is fine is holder['fine'] and 'out' not in dir()")
    assert ((folder / "log.txt").read_text(), (folder / "a.csv").read_text()) == ("kept", "x")


@only_fork
def test_reduce_that_raises_hangs_or_exits_costs_only_its_variable(client):
    code = """import os, time
class Bad:
    def __init__(self, act): self.act = act
    def __reduce__(self): print("noise"); self.act()
before = 1; raises = Bad(lambda: 1 / 0); hangs = Bad(lambda: time.sleep(999)); exits = Bad(lambda: os._exit(0)); after = 2"""
    assert saved(client, code)["generation"] == 1
    reasons = lost(kill_and_recover(client.kernel)["variables"])
    assert list(reasons) == ["raises", "hangs", "exits"]
    assert ("ZeroDivisionError" in reasons["raises"], "hangs" in reasons["hangs"]) == (True, True)
    assert not [m for m in client.messages if m["msg_type"] == "stream"]
    check(client, "(before, after) == (1, 2) and Bad")


@both_methods
def test_names_that_belong_to_a_module_follow_it_or_are_called_copies(client, folder):
    (folder / "config.py").write_text("settings = {}")
    code = """import random, numpy
from random import randint
from numpy.random import rand
from sys import path
from config import settings
inside = {"whole": numpy.zeros(4)}; inside["view"] = inside["whole"][:2]
backwards = [(hidden := numpy.zeros(4))[:2], hidden]; del hidden
get_ipython().push({"as_pylab_does": 1}, interactive=False)"""
    assert survive(client, code)["copies"] == ["backwards"]
    check(
        client,
        "random.seed(0); numpy.random.seed(0); drawn = randint(0, 10**9), rand()\n"
        "assert drawn == (random.Random(0).randint(0, 10**9), numpy.random.RandomState(0).rand())",
        "inside['whole'][0] = 1\nassert inside['view'][0] == as_pylab_does",
        "path is __import__('sys').path",
    )


@both_methods
def test_long_cell_is_saved_though_the_next_kills_at_once(client):
    cells = [
        client.submit(code) for code in ("import os, time; time.sleep(1); y = 3", "os._exit(1)")
    ]
    assert [client.wait(cell).status for cell in cells] == ["ok", "error"]
    assert client.run("y").text == "3"


@both_methods
def test_snapshot_is_never_the_middle_of_a_cell(client):
    saved(client, "n = 1")
    client.run("n = 2\nimport asyncio, os; await asyncio.sleep(1.5); os._exit(1)")
    answer = client.run("n")
    assert (answer.text, "as of cell [1]" in answer.stream("stderr")) == ("1", True)


@only_fork
def test_at_fork_handlers_are_run_for_the_users_forks_only(client):
    saved(
        client,
        "import os, warnings; calls = []; warnings.simplefilter('error')\nos.register_at_fork(before=lambda: (calls.append(1), print('hook')))",
    )
    assert client.run("calls").text == "[]"
    # Since 3.12, Python warns of a fork in a process that has threads.
    fork = """with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    pid = os.fork()
if not pid: os._exit(0)
os.waitpid(pid, 0)[1], calls"""
    assert client.run(fork).text == "(0, [1])"


@both_methods
def test_descriptor_never_comes_to_mean_another_file(client, folder):
    made = "import os, tempfile; fd, path = tempfile.mkstemp(dir='.'); n = os.open('a', os.O_CREAT)"
    variables = survive(client, made)
    assert "descriptor" in lost(variables)["fd"]
    if "n" not in lost(variables):
        assert client.run(
            "files = [open('b', 'w') for _ in range(50)]; os.write(n, b'x')"
        ).error.startswith("OSError")


@only_fork
def test_what_other_threads_keep_is_not_finalized_by_a_snapshot(client, folder):
    saved(
        client,
        """import threading, time
class Farewell:
    def __del__(self): open("said", "w").close()
def hold(): mine.file = open("kept", "w"); mine.file.write("unflushed"); mine.last = Farewell(); held.set(); time.sleep(600)
mine, held = threading.local(), threading.Event()
threading.Thread(target=hold, daemon=True).start(); held.wait()""",
    )
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"kept": ""}


@both_methods
def test_everything_is_saved_while_a_thread_is_in_blas(client):
    code = """import numpy as np, threading, argparse
m = np.ones((600, 600)); custom = argparse.Namespace(a=1)
def spin():
    while True: m @ m
threading.Thread(target=spin, daemon=True).start()"""
    assert lost(survive(client, code)) == {}
    check(client, "custom.a == 1")


@both_methods
def test_figure_whose_handlers_do_not_come_back_is_named(client):
    variables = survive(
        client,
        """from matplotlib.figure import Figure
from matplotlib.widgets import Slider
plain, clicked, slid = Figure(), Figure(), Figure()
plain.colorbar(plain.subplots().imshow([[1]]))
clicked.canvas.mpl_connect("button_press_event", lambda event: None)
slider = Slider(slid.subplots(), "n", 0, 1)""",
    )
    named = {each["name"] for each in variables["changed"] if "handlers" in each["reason"]}
    assert (named, lost(variables)) == ({"clicked", "slid", "slider"}, {})
