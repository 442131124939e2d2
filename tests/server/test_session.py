"""What cells change outside their variables comes back, or is named."""

import base64
import os
import re
import select
import socket
import textwrap

import pytest

from tests.scenes import check, goes_on_alike, kill_and_recover, saved, survive, warnings_in

LIBRARY = """
import ctypes
__version__ = "1.0"
LEVEL = 1
_options = {"mode": "plain"}
_plugins, _hooks, _count, _client = {}, [], 0, None
table = {"a": 1}
class Settings:
    debug = False
settings = Settings()
class Plugin:
    def __init_subclass__(cls): _plugins[cls.name] = cls
class Client:
    def __reduce__(self): return Client, ()
def configure(**options): _options.update(options)
def on_event(function): _hooks.append(function); return function
def next_id():
    global _count
    _count += 1
    return _count
def login():
    global _client
    _client = Client()
def set_native(seed): ctypes.CDLL(None).srand(seed)
"""
FEATS = """
import threading
SCALE, CACHE, model, lock = 1, {}, None, threading.Lock()
class Config:
    made = 0
    def __init__(self): Config.made += 1; self.rate = 1
config = Config()
def scaled(n, cache=CACHE): return cache.setdefault(n, n * SCALE)
def load():
    global model
    model = {"weights": [1]}
    return model
def counting(function):
    def wrapper(): CACHE["calls"] = CACHE.get("calls", 0) + 1; return function()
    return wrapper
"""


@pytest.fixture
def installed(folder):
    """A cell that makes `lib` importable, as a package that is installed."""
    (folder / "site-packages").mkdir()
    (folder / "site-packages/lib.py").write_text(LIBRARY)
    return "import sys; sys.path.append('site-packages'); sys.dont_write_bytecode = True"


def lost_settings(variables):
    return {
        entry["name"]: (entry["reason"], entry["cell"]) for entry in variables["settings"]["lost"]
    }


def test_changes_to_libraries_that_no_file_knows_come_back(client, installed):
    cells = [
        installed,
        "import lib, math, json, copyreg, fractions, builtins, pandas as pd, functools, mimetypes",
        "pd.DataFrame.twice = lambda self: self * 2; math.answer = 42; del math.tau",
        "for kind in (fractions.Fraction,): setattr(kind, 'half', property(lambda self: self / 2))",
        "lib.configure(mode='fancy'); lib.settings.debug = True; first = lib.next_id()",
        "for module in [lib]: module.LEVEL = 5",
        "from lib import table\ntable['b'] = 2",
        "class Mine(lib.Plugin): name = 'mine'\n@lib.on_event\ndef hook(): return 1",
        "@pd.api.extensions.register_series_accessor('mine')\nclass Accessor:\n    def __init__(self, s): self.n = len(s)",
        "def patch():\n    import string\n    string.digits = '01'\npatch(); builtins.everywhere = 1",
        "copyreg.pickle(Mine, lambda m: (int, ()))",
    ]
    probes = [
        "pd.DataFrame({'a': [1]}).twice().a[0], math.answer, hasattr(math, 'tau')",
        "fractions.Fraction(1).half, everywhere, __import__('string').digits",
        "lib._options, lib.settings.debug, lib.next_id(), lib.LEVEL, table, table is lib.table",
        "lib._plugins == {'mine': Mine}, lib._hooks == [hook], pd.Series([1, 2]).mine.n",
        "__import__('copy').copy(Mine())",
    ]
    variables = goes_on_alike(client, cells, probes)
    assert warnings_in(variables) == set()
    assert "pandas.DataFrame.twice" in variables["settings"]["restored"]
    saved(client, "1")
    assert warnings_in(kill_and_recover(client.kernel)["variables"]) == set()
    check(client, "math.answer == 42 and lib._hooks == [hook] and lib.next_id() == 3")


def test_what_is_not_safe_to_put_back_is_named_with_its_cell(client, kernel, installed):
    cells = [
        installed,
        "import lib, math",
        "lib.set_native(3)",
        "lib.login()",
        "math.rows = (n for n in [1])",
    ]
    for cell in cells:
        health = saved(client, cell)
    foreseen = {entry["name"] for entry in health["snapshot"]["unprotected_settings"]}
    lost = lost_settings(kill_and_recover(kernel)["variables"])
    assert {name: cell for name, (_, cell) in lost.items()} == {
        "lib.set_native()": 3,
        "lib._client": 4,
        "math.rows": 5,
    }
    assert foreseen == {"lib.set_native()", "math.rows"}
    notice = client.run("assert lib._client is None").stream("stderr")
    assert "`math.rows` (a generator; from cell [5])" in notice


def test_state_of_the_users_own_module_comes_back_in_place(client, folder):
    (folder / "feats.py").write_text(FEATS)
    cells = [
        "import feats\nfrom feats import CACHE, config as settings",
        "feats.SCALE = 3; feats.scaled(2); settings.rate = 0.5; other = feats.Config()",
        "model = feats.load(); weights = model['weights']\n@feats.counting\ndef f(): pass\nf()",
    ]
    probes = [
        "f(), feats.scaled(4), CACHE, CACHE is feats.CACHE, feats.Config.made",
        "settings is feats.config, feats.config.rate, model is feats.model, weights is model['weights']",
    ]
    assert warnings_in(goes_on_alike(client, cells, probes)) == set()


def test_module_that_was_edited_or_upgraded_since_is_named(client, folder, installed):
    for name in ("feats", "reloaded", "touched"):
        (folder / f"{name}.py").write_text(FEATS)
    saved(client, f"{installed}\nimport importlib, feats, lib, reloaded, touched")
    (folder / "reloaded.py").write_text(FEATS + "more = 1")
    saved(client, "importlib.reload(reloaded); from feats import scaled, CACHE; scaled(1)")
    (folder / "feats.py").write_text(FEATS.replace("= 1, {}", "= 2, {}"))
    (folder / "site-packages/lib.py").write_text(LIBRARY.replace("1.0", "2.0"))
    os.utime(folder / "touched.py", (1, 1))
    variables = kill_and_recover(client.kernel)["variables"]
    assert lost_settings(variables) == {
        "feats": ("feats.py has changed since you imported it", 1),
        "lib": ("lib was version 1.0 when you imported it, and is now 2.0", 1),
    }
    assert {entry["name"] for entry in variables["changed"]} >= {"feats", "scaled", "lib"}
    check(client, "CACHE == {1: 1} and scaled(1) == 2")


def test_name_that_two_packages_compete_for_is_no_upgrade(client, folder, installed):
    for name in ("first", "second"):
        source = f"import sys; sys.modules.setdefault('_shared', sys.modules['{name}'])"
        (folder / f"site-packages/{name}.py").write_text(source)
    saved(client, f"{installed}; second = None; __import__('first')")
    assert warnings_in(survive(client, "import second")) == set()


def test_history_results_and_sources_come_back(client):
    cells = [
        "import inspect, numpy as np",
        "def a(): return 1",
        "def b():\n    return 1 / 0",
        "kept = [1]; kept",
        "np.arange(3)",
        "6 * 7",
    ]
    probes = [
        "print(_, __, ___ is kept, _5, Out[4] is kept, list(Out), In[2], _i, _i4)",
        "print(inspect.getsource(b))",
        "%history -n 1-3",
    ]
    assert warnings_in(goes_on_alike(client, cells, probes)) == set()
    assert "In[3]" in "".join(client.run("b()").of("error")[0]["traceback"]).replace("\x1b[32m", "")


def test_large_result_is_named_unless_a_variable_holds_it(client):
    variables = survive(client, "import numpy as np", "np.ones(2**22)", "big = np.ones(2**22); big")
    assert lost_settings(variables) == {"Out[2]": ("it is large, and no variable held it", 2)}
    check(client, "Out[3] is big")
    assert "did not come back" in client.run("Out[2].sum()").error


def test_strings_hash_as_before_until_a_clean_restart(client, kernel):
    words = "words = set('the quick brown fox jumps over a lazy dog'.split())"
    survive(client, f"import os; bucket = hash('user'); {words}; order = list(words)")
    check(
        client,
        "bucket == hash('user') and order == list(words)",
        "'PYTHONHASHSEED' not in os.environ",
    )
    first, before = client.run("bucket").text, kernel.save()["id"]
    kernel.route("POST", "restart", {"restore": None})
    assert client.run("hash('user')").text != first
    kernel.route("POST", "restart", {"restore": before})
    assert client.run("hash('user')").text == first


SLOW_FIRST_READING = """
import time
from jupyter_kernel_recovery.store.snapshots import SnapshotStore as Store
def slowly(store, lines=Store.lines):
    Store.lines = lines
    time.sleep(0.7)
    return lines(store)
Store.lines = slowly
"""


@pytest.mark.parametrize("case", ["slow folder", "lost server", "linked root, no name"])
def test_next_kernel_of_a_notebook_hashes_as_its_offer_did(serve, tmp_path, case):
    if is_odd := case == "linked root, no name":
        if os.name == "nt":
            pytest.skip("a link needs a privilege on Windows")
        (tmp_path / "elsewhere").mkdir()
        (tmp_path / "work").symlink_to(tmp_path / "elsewhere")
    server = serve()
    (server.root / "a.ipynb").write_text("{}")
    saved(server.api.start_kernel(path="a.ipynb").connect(), "bucket = hash('user')")
    if case == "lost server":
        server.process.kill()
        server.process.wait()
    else:
        server.stop()
    api = serve(config="" if is_odd else SLOW_FIRST_READING).api
    kernel = api.start_kernel(path="a.ipynb", title=None if is_odd else "a.ipynb")
    kernel.until(lambda health: health["offer"] and health["phase"] == "running")
    assert warnings_in(kernel.restore()) == set()
    check(kernel.connect(), "bucket == hash('user')")


def test_other_hashes_are_named_for_variables_that_once_joined_a_kernels_own(serve):
    server = serve()
    (server.root / "a.ipynb").write_text("{}")
    saved(server.api.start_kernel(path="a.ipynb").connect(), "buckets = list(map(hash, 'ab'))")
    server.stop()
    kernel = (server := serve()).api.start_kernel(path="a.ipynb")
    kernel.until(lambda health: health["offer"])
    saved(kernel.connect(), "own = 1")
    assert "string hashes" not in warnings_in(kernel.restore())
    kernel.save()
    server.stop()
    kernel = serve().api.start_kernel(path="a.ipynb", title="a title")
    kernel.until(lambda health: health["offer"] and health["phase"] == "running")
    assert warnings_in(kernel.restore()) == {"string hashes"}
    check(kernel.connect(), "own == 1 and buckets != list(map(hash, 'ab'))")


HUNG_FOLDER = """
import os, time
from jupyter_kernel_recovery.server import notebooks
from jupyter_kernel_recovery.store.snapshots import SnapshotStore as Store
def hang(store, lines=Store.lines):
    while not os.path.exists("answers"): time.sleep(0.01)
    return lines(store)
Store.lines, notebooks._FIRST_READING = hang, 0.1
"""


def test_kernel_starts_though_the_snapshot_folder_hangs(serve):
    server = serve(config=HUNG_FOLDER)
    client = server.api.start_kernel(path="a.ipynb").connect()
    assert client.run("x = 6 * 7; x").text == "42"
    (server.home / "answers").touch()
    client.kernel.until(lambda health: health["snapshot"] and health["snapshot"]["as_of"] == 1)


def test_one_bad_part_costs_only_that_part(client):
    cell = """
        import socket, os, csv, http.client
        with open(os.devnull) as f: scores = {n: n / 2 for n in range(100_000)}; scores['log'] = f
        class Job:
            def __init__(self): self.rows, self.conn = [1, 2], socket.socket()
        class Posting:
            def __getstate__(self): open('posted', 'w')
        job = Job(); alias = job; rows = job.rows; conn = job.conn
        mixed = [1, Posting(), csv.reader([]), map(str, (n for n in [1]))]
    """
    variables = survive(client, textwrap.dedent(cell))
    assert {entry["name"] for entry in variables["changed"]} == {"scores", "job", "alias", "mixed"}
    assert [(e["name"], e["reason"]) for e in variables["lost"]] == [("conn", "a socket")]
    check(
        client, "scores[99_999] == 49_999.5 and alias is job and rows is job.rows and mixed[0] == 1"
    )
    check(client, "not os.path.exists('posted') and 'stand-in' in repr(job.conn)")
    for use in ("job.conn.send(b'')", "scores['log'].read()", "next(mixed[2])", "list(mixed[3])"):
        assert "did not come back when the kernel was restarted" in client.run(use).error


def test_notice_puts_the_users_data_first_and_leaves_out_what_nobody_would_miss(client, kernel):
    cells = [
        "from __future__ import annotations\nfrom math import *\nimport os, socket\nfrom json import dumps",
        "def f(): pass\nn = 1\nsmall, large = list(range(10**3)), list(range(10**5))\nwith open(os.devnull) as file: pass",
        "sock = socket.socket()",
        "class Big(list):\n    def __getstate__(self): open('posted', 'w')\nbig = Big(range(10**4))",
    ]
    for cell in cells:
        saved(client, cell)
    unprotected = kernel.route("GET", "snapshots")["snapshots"][0]["unprotected"]
    variables = kill_and_recover(kernel)["variables"]
    assert variables["own"] == ["large", "small", "n", "f", "Big"]
    assert {*variables["restored"]} - {*variables["own"]} == {"os", "socket", "dumps"}
    assert unprotected == [{k: e[k] for k in ("name", "reason", "cell")} for e in variables["lost"]]
    assert [(entry["name"], entry["cell"]) for entry in unprotected] == [("big", 4), ("sock", 3)]
    notice = client.run("assert sqrt(4) == 2 and file.closed").stream("stderr")
    assert "5 variables are back as of cell [4] (`large`, `small`, `n`, `f` and `Big`)." in notice
    assert f"{len(variables['imports'])} imports were" in notice and "sqrt" in variables["imports"]
    assert "annotations" not in notice and "`sock` (a socket; from cell [3])" in notice


def test_secret_stays_off_the_disk_wherever_a_cell_put_it(serve):
    server = serve()
    client = server.api.start_kernel().connect()
    cells = [
        "__no_snapshot__ = ['key']; key = 'hunter' + '2'; import math",
        "math.token = key",
        "def url(): return 'k=' + globals()['k' + 'ey']",
        "url()",
        "math.address = url()",
        "key",
        "key = 'hunter2'[:] and key",
    ]
    variables = survive(client, *cells)
    assert list(lost_settings(variables)) == ["math.token", "math.address"]
    for file in server.home.rglob("*.snapshot"):
        assert b"hunter2" not in stored_bytes(file)


def stored_bytes(file):
    inline = re.findall(rb'"inline":"([^"]*)"', file.read_bytes())
    chunks = (chunk.read_bytes() for chunk in (file.parent / "chunks").iterdir())
    return b"".join([file.read_bytes(), *map(base64.b64decode, inline), *chunks])


def test_kernel_with_work_of_its_own_keeps_its_settings_and_is_told(client, kernel):
    saved(client, "import math; math.answer = 42")
    client.run("exit()")
    kernel.until(lambda health: health["offer"] and health["phase"] == "running")
    client.run("x = 1")
    assert list(lost_settings(kernel.restore())) == ["math.answer"]
    check(client, "not hasattr(math, 'answer')")


def test_nothing_connects_as_it_is_restored(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cell = f"""import socket
class Feed:
    def __getstate__(self): return 1
    def __setstate__(self, _): self.conn = socket.create_connection({listener.getsockname()})
feed = Feed()"""
        (entry,) = survive(client, cell)["lost"]
        assert entry["reason"] == "an object that would connect as it is loaded (Feed)"
        assert select.select([listener], [], [], 0)[0] == []


def test_patch_comes_back_with_its_original_and_never_without_what_it_needs(client):
    cell = """import builtins, functools, json, math, os, shutil, string, sys, types, urllib.request
from unittest import mock
from os.path import *
_print = print; builtins.print = lambda *a, **k: _print('>', *a, **k)
math.gamma = functools.wraps(math.gamma)(lambda v: 7)
log = open('log', 'a'); real = string.capwords; string.capwords = lambda s: log.write(s) and real(s)
for name in 'ab': setattr(math, name, 4)
sys.modules['older'] = math; sys.modules['made'] = types.ModuleType('made'); sys.modules['made'].n = 1
mock.patch('shutil.which', return_value='m').start();"""
    variables = survive(client, cell)
    lost = lost_settings(variables)
    check(client, f"{'shutil.which' in lost} or shutil.which('a') == 'm'")
    assert lost["string.capwords"][0] == "it needs `log`, which was lost"
    check(
        client,
        "import older, made\nassert (older.gamma(1), math.b, made.n, string.capwords('a')) == (7, 4, 1, 'A')",
    )
    assert client.run("print(1)").stream() == "> 1\n"
    again = survive(client, "json.dumps = functools.partial(json.dumps, indent=2)")
    assert again["own"] == variables["own"]


def test_cell_that_spelt_a_secret_stays_off_the_disk_when_the_list_is_gone(serve, tmp_path):
    root = tmp_path / "snapshots"
    client = serve(settings={"snapshot_dir": root}).api.start_kernel().connect()
    client.run("__no_snapshot__ = ['key']; key = 'hunter2'")
    saved(client, "del key, __no_snapshot__; kept = 'plain words'")
    stored = b"".join(stored_bytes(file) for file in root.rglob("*.snapshot"))
    assert (b"plain words" in stored, b"hunter2" in stored) == (True, False)
