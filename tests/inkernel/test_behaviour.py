"""Generated classes and functions behave after a round trip as the originals go on to."""

import inspect
import linecache
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

PRELUDE = """import abc, collections, dataclasses, enum, functools, typing
log = []
def noted(name):
    log.append(name)
"""
#: For each base: the arguments that make one, and what reads it.
BASES = {
    "object": ("", "None"),
    "dict": ("{'a': 1}", "list(dict.items(x))"),
    "collections.OrderedDict": ("[('b', 1), ('a', 2)]", "list(x.keys())"),
    "collections.defaultdict": ("list, {'a': [1]}", "(x.default_factory, list(dict.items(x)))"),
    "collections.Counter": ("'aab'", "list(dict.items(x))"),
    "collections.deque": ("[1, 2], 5", "(x.maxlen, len(x), x[0])"),
    "list": ("[1, 2]", "list.copy(x)"),
    "set": ("[8, 0, 16]", "list(set.__iter__(x))"),
    "frozenset": ("[1, 2]", "len(x)"),
    "tuple": ("[1, 2]", "x[:]"),
    "int": ("7", "x + 0"),
    "str": ("'text'", "x[:]"),
    "float": ("1.5", "x + 0"),
    "ValueError": ("'bad', 2", "x.args"),
    "OSError": ("2, 'gone', 'file'", "(x.errno, x.filename)"),
    "abc.ABC": ("", "None"),
    "typing.Generic[typing.TypeVar('T')]": ("", "C.__parameters__[0].__name__"),
}
#: For each feature: what it adds to the class's body, and what shows it.
FEATURES = {
    "setitem": ("def __setitem__(self, k, v): noted('set'); super().__setitem__(k, v * 2)", "0"),
    "append": ("def append(self, v): noted('append'); super().append(v * 2)", "0"),
    "extend": ("def extend(self, v): noted('extend')", "0"),
    "iter": ("def __iter__(self): return iter(['other'])", "0"),
    "getattr": ("def __getattr__(self, n): return getattr(self.inner, n)", "x.real"),
    "setattr": (
        "def __setattr__(self, n, v): noted(n); super().__setattr__(n, v)",
        "setattr(x, 'inner', 4)",
    ),
    "hash": ("def __hash__(self): return hash(self.name)", "x in x.peers"),
    "subclass": (
        "def __init_subclass__(cls): noted(cls.__name__)",
        "type('New', (C,), {}).__name__",
    ),
    "cached": (
        "@functools.cached_property\n    def costly(self): noted('costly'); return 5",
        "x.costly",
    ),
    "property": ("@property\n    def twice(self): return self.inner * 2", "x.twice"),
    "super": ("def kind(self): return __class__", "x.kind() is C"),
    "classmethod": ("@classmethod\n    def named(cls): return cls.__qualname__", "x.named()"),
    "nested": ("class Inner:\n        size = 3", "(x.Inner.size, x.Inner.__qualname__)"),
    "dispatch": (
        "@functools.singledispatchmethod\n    def of(self, v): return 'any'\n"
        "    @of.register(int)\n    def _(self, v): return 'int'",
        "(x.of(1), x.of(''))",
    ),
}
META = """class Meta(type(abc.ABC)):
    def __new__(meta, name, bases, body):
        noted('meta ' + name)
        return super().__new__(meta, name, bases, {**body, 'number': len(log)})
    def __setattr__(cls, name, value):
        noted('class ' + name)
        super().__setattr__(name, value)
"""


@st.composite
def classes(draw):
    base = draw(st.sampled_from(list(BASES)))
    chosen = draw(st.lists(st.sampled_from(list(FEATURES)), unique=True, max_size=4))
    has_meta, has_new = draw(st.booleans()), draw(st.booleans())
    may_slot = base in ("object", "list", "dict") and "cached" not in chosen
    has_slots = may_slot and draw(st.booleans())
    arguments, read = BASES[base]
    is_immutable = base in ("frozenset", "tuple", "int", "str", "float", "OSError")
    body = [FEATURES[name][0] for name in chosen]
    body += ["__slots__ = ('name', 'inner', 'peers')"] * has_slots
    body += [
        f"def __new__(cls, name): noted('new'); return super().__new__(cls, {arguments * is_immutable})"
    ] * (has_new or is_immutable)
    body.append(
        "def __init__(self, name):\n        self.inner = 3; self.name = name; noted('init')\n"
        f"        super().__init__({arguments * (not is_immutable or base == 'OSError')})"
    )
    code = f"{META * has_meta}class C({base}{', metaclass=Meta' * has_meta}):\n    "
    code += "\n    ".join(body) + "\n"
    code += f"class D(C): {'__slots__ = ()' if has_slots else 'pass'}\nx, y = D('x'), C('y')\n"
    peers = "{x: 1, y: 2}" if "hash" in chosen else "[x, y]"
    code += f"x.peers = y.peers = {peers}\nC.default = y\n"
    probes = [
        read,
        "(x.name, x.inner)",
        "C.default is y",
        "x.peers is y.peers",
        "[n for n in vars(C) if n != '__slotnames__']",
    ]
    probes += [
        "hasattr(x, '__dict__')",
        "getattr(D, 'number', 0)",
        "[k.__name__ for k in D.__mro__]",
    ]
    return code, probes + [FEATURES[name][1] for name in chosen]


@st.composite
def enums(draw):
    kind, values = draw(
        st.sampled_from(
            [
                ("enum.Enum", "(1, 2.5), (3, 4.5)"),
                ("enum.IntEnum", "1, 2"),
                ("str, enum.Enum", "'a', 'b'"),
                ("float, enum.Enum", "0.5, 1.5"),
                ("enum.Flag", "enum.auto(), enum.auto()"),
                ("enum.IntFlag", "1, 4"),
            ]
        )
    )
    first, second = eval(f"[{values}]", {"enum": type("E", (), {"auto": lambda: "auto"})})
    spelt = ["enum.auto()" if value == "auto" else repr(value) for value in (first, second)]
    body = [f"A = {spelt[0]}", f"B = {spelt[1]}"]
    probes = [
        "list(C)",
        "dict(C.__members__)",
        "C(x.value) is x is C['B']",
        "x == C.B",
        "{x: 1}[C.B]",
    ]
    probes += ["(str(x), format(x), x.name)", "table[C.A]", "C.__members__['A'] is C.A"]
    if draw(st.booleans()):
        body.append("ALIAS = A")
    if draw(st.booleans()):
        body.append("def __init__(self, *parts): noted('init'); self.parts = parts")
        probes.append("(x.parts, C.A.parts)")
    if kind == "enum.Enum" and draw(st.booleans()):
        body.append(
            "def __new__(cls, n, weight):\n        made = object.__new__(cls); noted('new')\n"
            "        made._value_, made.weight = n, weight\n        return made"
        )
        probes.append("(x.weight, C(1).weight)")
    code = f"class C({kind}):\n    " + "\n    ".join(body) + "\nx, table = C.B, {C.A: 1}\n"
    if "Flag" in kind:
        code += "both = C.A | C.B\n"
        probes += ["both is C.A | C.B", "(~C.A, x in both)"]
    return code + "del C\n" * draw(st.booleans()), ["(C := type(x)).__name__", *probes]


@st.composite
def functions(draw):
    wrappers = [
        "functools.lru_cache(maxsize=None)",
        "functools.lru_cache(maxsize=2)",
        "functools.singledispatch",
        "counted",
    ]
    chosen = draw(st.lists(st.sampled_from(wrappers), max_size=2))
    calls = st.lists(
        st.sampled_from(["f(1)", "f(2)", "f(3, by=2)", "f('a')", "f((1,))"]), max_size=6
    )
    code = """def counted(function):
    calls = 0
    @functools.wraps(function)
    def wrapper(*a, **k):
        nonlocal calls
        calls += 1
        return calls, function(*a, **k)
    return wrapper
"""
    code += "".join(f"@{wrapper}\n" for wrapper in chosen)
    code += "def f(v: int, seen=[], *, by=1):\n    'Doc.'\n    seen.append(v); noted(v)\n    return v * by * scale, len(seen)\nscale = 2\n"
    if chosen[:1] == ["functools.singledispatch"]:
        code += "f.register(str, lambda v: v.upper())\n"
    info = ["f.cache_info()"] * any("lru" in wrapper for wrapper in chosen[:1])
    code += "\n".join(["f(1)", *draw(calls)])
    return code, [*info, "(scale := 3)", *draw(calls), *info, "(f.__name__, f.__doc__)"]


def outcomes(namespace, probes):
    return [repr(eval(probe, namespace)) for probe in ("log", *probes, "log")]


@settings(max_examples=300)
@given(classes() | enums() | functions())
def test_definitions_behave_alike(round_trip_into, program):
    code, probes = program
    original = {"__name__": "__main__"}
    exec(PRELUDE + code, original)
    restored, result = round_trip_into(original)
    assert (result["lost"], result["changed"], result["copies"]) == ([], [], [])
    assert outcomes(restored, probes) == outcomes(original, probes)


items = st.integers(-40, 400) | st.text("ab", max_size=4) | st.tuples(st.integers(0, 9))


@settings(max_examples=300)
@given(
    st.lists(items, max_size=90), st.lists(items, max_size=9), st.sampled_from([list, set, dict])
)
def test_sets_keep_their_order(round_trip, added, removed, source):
    made = set(dict.fromkeys(added) if source is dict else source(added))
    made.difference_update(removed + added[:2])
    sets = {"made": made, "grown": set(added), "frozen": [frozenset(added), frozenset(made)]}
    restored, _ = round_trip(sets)
    for each in (sets, restored):
        each["made"].update(range(5))
    assert repr(restored) == repr(sets)


def test_each_function_keeps_its_own_source_and_traceback(round_trip_into):
    original = {"__name__": "__main__"}
    for name in "ab":
        source = f"\ndef {name}():\n    raise KeyError('{name}')\n"
        linecache.cache[f"<{name}>"] = (1, None, source.splitlines(True), f"<{name}>")
        exec(compile(source, f"<{name}>", "exec"), original)
    restored, _ = round_trip_into(original, meanwhile=linecache.clearcache)
    assert inspect.getsource(restored["b"]) == "def b():\n    raise KeyError('b')\n"
    with pytest.raises(KeyError) as raised:
        restored["b"]()
    assert traceback.extract_tb(raised.tb)[-1].line == "raise KeyError('b')"


@pytest.mark.parametrize(
    ("code", "claim"),
    [
        ("class A(dict):\n def __init__(s): s.__dict__ = s\nx = A(); x.a = 1", "vars(x) is x and x['a']"),
        ("class A:\n all = {}\n def __init__(s): s.__dict__ = s.all\nx, y = A(), A()", "vars(x) is vars(y) is A.all"),
        ("class P(typing.NamedTuple):\n a: int = 1\nx = P()", "x == P(1) and x._asdict() == {'a': 1}"),
        ("class T(typing.TypedDict):\n a: int", "T(a=1) == {'a': 1} and T.__required_keys__ == {'a'}"),
        ("@typing.runtime_checkable\nclass P(typing.Protocol):\n def upper(s): ...", "isinstance('', P) and not isinstance(1, P)"),
        ("class A(abc.ABC):\n @abc.abstractmethod\n def f(s): ...\nA.register(int)", "isinstance(1, A) and A.__abstractmethods__ == {'f'}"),
        ("@dataclasses.dataclass(frozen=True, slots=True)\nclass A:\n a: list = dataclasses.field(default_factory=list)\nx = A([1])", "dataclasses.asdict(dataclasses.replace(x)) == {'a': [1]} and A().a == []"),
        ("class B:\n def __init_subclass__(c, key): log.append(key)\nclass A(B, key=1): pass", "log == [1]"),
        ("import ctypes\nclass S(ctypes.Structure): _fields_ = [('a', ctypes.c_int)]\nx = S(3)", "x.a == S(3).a"),
        ("d = {1: 2}; keys = d.keys(); import types; proxy = types.MappingProxyType(d)", "d.update({3: 4}) or list(keys) == list(proxy) == [1, 3]"),
        ("class A: pass\nseen = vars(A)", "setattr(A, 'a', 1) or seen['a']"),
        ("data = bytearray(2); view = memoryview(data)", "view.obj is data"),
        ("import weakref\nclass A: pass\ntable = weakref.WeakKeyDictionary(); a = A(); table[a] = 1; ref = weakref.ref(a); dead = weakref.ref(A())", "table[ref()] == 1 and ref() is a and dead() is None"),
        ("import re; x = list(re.finditer('(a)|b', 'aab'))", "[m.span(1) for m in x] == [(0, 1), (1, 2), (-1, -1)]"),
        ("Id = typing.NewType('Id', int); P = typing.ParamSpec('P')", "Id(1) == 1 and P.__name__ == 'P'"),
        ("import configparser; x = [dataclasses.KW_ONLY, configparser._UNSET]", "x == [dataclasses.KW_ONLY, configparser._UNSET]"),
        ("import queue\nx = queue.Queue(); x.put(1)", "x.get() == 1"),
        ("x = (n for n in [1]); list(x)", "list(x) == []"),
        ("import os\nwith open(os.__file__) as x: pass", "x.closed and x.name == os.__file__"),
        ("x = OSError(2, 'm', 'f'); x.pos = 1; x.__cause__ = KeyError(2)", "x.pos == 1 and x.__cause__.args == (2,)"),
        ("import subprocess\nx = subprocess.CalledProcessError(returncode=2, cmd='c')", "x.returncode == 2"),
    ],
)  # fmt: skip
def test_idioms_hold(round_trip_into, code, claim):
    original = {"__name__": "__main__"}
    exec(PRELUDE + code, original)
    restored, result = round_trip_into(original)
    assert (result["lost"], result["changed"]) == ([], [])
    assert eval(claim, restored)


def test_what_getstate_leaves_out_is_named(round_trip_into):
    original = {"__name__": "__main__"}
    exec("class A:\n def __getstate__(s): return {'a': 1}\nx = A(); x.a = x.b = 1", original)
    changed = round_trip_into(original)[1]["changed"]
    assert changed == [{"name": "x", "reason": "A.__getstate__ leaves out `b`"}]
