"""The user's own modules are imported again without harm, and get their state back."""

from tests.scenes import check, goes_on_alike, kill_and_recover, saved, survive, warnings_in

STATEFUL = """
import contextvars, functools, threading
local, drawn = threading.local(), []
@functools.lru_cache(maxsize=8)
def draw(n, *, by=1):
    drawn.append(n)
    return len(drawn)
MISSING, level = object(), contextvars.ContextVar("level", default=0)
def get(value=MISSING): return value is MISSING
def make():
    count = 0
    def counter():
        nonlocal count
        count += 1
        return count
    return counter
counter = make()
def counted():
    counted.calls = getattr(counted, "calls", 0) + 1
    return counted.calls
def remember(value, seen=[]):
    seen.append(value)
    return seen
@functools.singledispatch
def kind(value): return "any"
def set_up():
    import mpmath
    mpmath.mp.dps = 40
"""
LAZY = """
import concurrent.futures, threading
_ready, _pool, _started, threads, calls = False, None, False, [], 0
def run(value):
    global _ready, _pool
    if not _ready: _pool, _ready = make(), True
    return _pool.submit(abs, value).result()
def make(): return concurrent.futures.ThreadPoolExecutor(1)
def start():
    global _started
    if _started: return "running"
    _started = True; threading.Thread().start()
    return "started"
def count():
    global calls
    calls += 1
"""


def test_what_a_modules_functions_hold_comes_back(client, folder):
    (folder / "conf.py").write_text(STATEFUL)
    (folder / "script.py").write_text(
        "G = 5\ndef bump():\n    global G; G += 1\ndef read(): return G"
    )
    cells = [
        "import conf; from conf import MISSING; conf.set_up(); conf.level.set(9); conf.local.x = 4; conf.draw(1); conf.draw(2, by=3)",
        "conf.counter(); conf.counted(); conf.remember(1); conf.kind.register(int, lambda v: 'int');",
        "%run script.py\nbump()",
    ]
    probes = [
        "conf.get(), conf.get(MISSING), conf.counter(), conf.counted(), conf.remember(2), conf.kind(1)",
        "conf.local.x, conf.draw(1), conf.draw(2, by=3), conf.draw(3), conf.level.get(), __import__('mpmath').mp.dps, bump(), read()",
    ]
    assert warnings_in(goes_on_alike(client, cells, probes)) == set()


def test_flag_does_not_come_back_without_what_it_stands_for(client, folder):
    (folder / "lazy.py").write_text(LAZY)
    variables = survive(client, "import lazy; lazy.run(-1); lazy.start(); lazy.count()")
    assert warnings_in(variables) == {"lazy._pool", "lazy._ready", "lazy._started"}
    check(client, "(lazy.run(-2), lazy.start(), lazy.calls) == (2, 'started', 1)")


def test_second_import_destroys_nothing_and_finds_the_same_file(client, folder):
    modules = {
        "logs": "out = open('results', 'w'); print('head', file=out, flush=True); open('ran', 'a').write('x')",
        "unneeded": "import os; os.system('echo ran >> unneeded.txt'); N = 3",
        "clears": "import os, shutil; shutil.rmtree('made', ignore_errors=True); os.mkdir('made')",
        "elsewhere/logs": "raise SystemExit",
    }
    (folder / "elsewhere").mkdir()
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(
            source.replace("('results'", f"('{folder}/results'")
            .replace("('made'", f"('{folder}/made'")
            .replace("('ran'", f"('{folder}/ran'")
        )
    saved(client, "import os, logs, clears; from unneeded import N")
    saved(
        client,
        "print(1, file=logs.out, flush=True); open('made/work', 'w').close(); os.chdir('elsewhere')",
    )
    (entry,) = kill_and_recover(client.kernel)["variables"]["lost"]
    assert (entry["name"], "would delete" in entry["reason"]) == ("clears", True)
    check(
        client,
        "print(2, file=logs.out, flush=True) or N == 3 and __builtins__.open is __import__('_io').open",
    )
    assert [(folder / name).read_text() for name in ("results", "ran", "made/work")] == [
        "head\n1\n2\n",
        "x",
        "",
    ]
    assert len(list(folder.rglob("unneeded.txt"))) == 1


def test_module_may_clear_its_own_temp_files_at_the_second_import(client, folder):
    source = "import os, shutil, tempfile\nshutil.rmtree(tempfile.mkdtemp()); os.remove(tempfile.mkstemp()[1])\ndef f(): return 1"
    (folder / "tidy.py").write_text(source)
    assert warnings_in(survive(client, "import tidy")) == set()
    check(client, "tidy.f() == 1")


def test_large_data_that_a_module_only_reads_is_not_saved(client, folder):
    source = "WORDS = {n: n for n in range(10**5)}; SEEN = list(range(10**5))\ndef look(n): return WORDS[n]\ndef see(n): SEEN.append(n)"
    (folder / "big.py").write_text(source)
    variables = survive(client, "import big; big.see(big.look(1))")
    assert variables["settings"] == {"restored": ["big.SEEN"], "lost": []}
    variables = survive(client, "vars(big)['WORDS'][-1] = 1")
    assert warnings_in(variables) == {"big.WORDS"}
