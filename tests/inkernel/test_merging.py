"""A snapshot that joins a kernel's own work never mixes old and new in silence."""

import cloudpickle
import pytest

IMPORTS = "import enum, functools, pathlib, numpy as np, pandas as pd\n"
ENUM = "class C(enum.Enum): RED = 1\n"
CLASS = "class P:\n    seen = []\n    def m(self): pass\n"
FRAME = """df = pd.DataFrame({'n': [1, 5, 3], 's': list('abc'), 'c': pd.Categorical(list('aab')),
    't': pd.to_datetime(['2020', '2021', '2023'], utc=True), 'i': pd.array([1, None, 2])})
"""


def run(code):
    variables = {"__name__": "__main__"}
    exec(IMPORTS + code, variables)
    return variables


@pytest.fixture
def save_elsewhere(save):
    """As another process would: cloudpickle must not know the classes when they are loaded."""

    def save_elsewhere(code):
        save(run(code))
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()

    return save_elsewhere


@pytest.mark.parametrize(
    ("old", "new", "tied"),
    [
        (ENUM + "colour = C.RED; again = colour; inside = [C.RED]", ENUM, "colour again inside"),
        ("cfg = {}; alias = cfg; outer = [alias]; far = [outer]", "cfg = {}", "alias outer far"),
        ("alias = {}; cfg = alias; outer = [alias]", "cfg = {}", "alias outer"),
        ("cfg = {'a': []}; part = cfg['a']", "cfg = {}", "part"),
        ("part = []; middle = [part]; cfg = [middle]", "cfg = []", "part middle"),
        ("cfg = []; big = []; both = [cfg, big]", "cfg = []", "both"),
        (CLASS + "class Q(P): pass\nq = Q(); m = q.m; seen = P.seen", CLASS, "Q q m seen"),
        ("A = 0\n" + CLASS + "A = P; p = P()", CLASS, "A p"),
        ("def f(): pass\ng = functools.partial(f); d = {1: f}", "def f(): pass", "g d"),
        ("a = np.arange(9); v = a[2:]; own = a + 1", "a = np.arange(9)", "v"),
        ("v = 0; a = np.arange(9); v = a[2:]", "a = np.arange(9)", "a v"),
        ("a = np.arange(9); v = a[2:]", "v = 1", "a"),
        ("cfg = []; pair = (cfg, 1); outer = [pair]", "cfg = []", "pair outer"),
        (CLASS + "p = P(); q = P()", "p = 1", ""),
        (ENUM + "colour = C.RED; other = C.RED", "colour = 1", ""),
        ("x = 1\ndef f(): return x", "x = 2", ""),
        ("s = 'text'; t = (s, 1); p = pathlib.Path(s); d = [s, t, p]", "s = t = p = 0", ""),
        ("best = np.float64(1); scores = [best]", "best = 0", ""),
        (FRAME + "a = df.copy(); b = df[df.n > 0]; c = df.assign(m=1); d = df['n']", "df = 0", ""),
        (FRAME + "a = {1: df.head(1)}; same = df; both = [df, a]", "df = 0", "same both"),
        (FRAME + "a = df.set_index(['n', 's']); b = a.copy(); c = a['c']", "a = 0", ""),
        (FRAME + "a = df.set_index('t'); b = a.copy(); c = a['c']", "a = 0", ""),
        (FRAME + "a = [df.set_index('n')]; b = a[0].copy()", "a = 0", ""),
        (ENUM + "df = pd.DataFrame({'c': [C.RED]}); copy = df.copy()", ENUM, "df copy"),
    ],
)
def test_what_is_tied_to_a_kept_name_is_named(save_elsewhere, restore, old, new, tied):
    save_elsewhere(old)
    kernel = run(new)
    own = dict(kernel)
    result = restore(kernel, automatic=False)
    assert set(result["unloaded"]) == set(tied.split()) - own.keys()
    assert {entry["name"] for entry in result["lost"]} == {*result["unloaded"], *result["kept"]}
    assert kernel.keys() == {*own, *result["restored"]}
    assert all(kernel[name] is value for name, value in own.items())


def test_name_with_the_very_same_value_is_restored(save_elsewhere, restore):
    code = "from os.path import join\nn = 10**6\n"
    save_elsewhere(code + "tools = [np, join]; other = 1")
    result = restore(run(code + "other = True"), automatic=False)
    assert {"np", "pd", "join", "n", "tools"} <= set(result["restored"])
    assert (result["kept"], result["unloaded"]) == (["other"], [])


def test_second_try_uses_the_class_of_the_first_and_leaves_it_as_it_is(save_elsewhere, restore):
    save_elsewhere(CLASS + "p = P(); seen = P.seen")
    kernel = run("")
    restore(kernel, skip={"p": "later", "seen": "later"})
    kernel["P"].seen.append("new work")
    result = restore(kernel, automatic=False)
    assert (type(kernel["p"]), kernel["P"].seen) == (kernel["P"], ["new work"])
    assert (result["kept"], result["unloaded"]) == ([], ["seen"])
