"""Reading cells for what they do to modules, and telling values apart by their fingerprints."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel.session.fingerprints import fingerprint
from jupyter_kernel_recovery.agents.python.inkernel.session.transcript import Transcript

#: Each way to import `lib.part`, and the name that it then has.
IMPORTS = {
    "import lib.part": "lib.part",
    "import lib.part as p": "p",
    "from lib import part": "part",
    "from lib import part as other": "other",
    "import lib\nalias = lib.part": "alias",
}
#: Each statement, and the fact that it gives.
STATEMENTS = {
    "{}.level = 1": ("assigned", "lib.part.level"),
    "{}.level += 1": ("assigned", "lib.part.level"),
    "a, {}.level = 1, 2": ("assigned", "lib.part.level"),
    "del {}.level": ("assigned", "lib.part.level"),
    "setattr({}, 'level', 1)": ("assigned", "lib.part.level"),
    "{}.table['a'].size = 1": ("filled", "lib.part.table"),
    "{}.table['a'].append(1)": ("filled", "lib.part.table"),
    "{}.set_level(1)": ("setters", "lib.part.set_level"),
    "@{}.register('a')\ndef f(): pass": ("setters", "lib.part.register"),
}
PLACES = ["{}", "if x:\n{}", "def g(n):\n{}", "class K:\n{}", "with x:\n{}"]


def facts_of(*cells, **variables):
    transcript = Transcript(variables)
    for count, cell in enumerate(cells, 1):
        transcript.note(cell, count)
    return transcript.facts()


@given(
    *map(st.sampled_from, (list(IMPORTS), list(STATEMENTS), PLACES)),
    st.booleans(),
    st.sampled_from([0, 400]),
)
def test_change_is_found_however_it_is_spelt(imported, statement, place, is_timed, later):
    code = statement.format(IMPORTS[imported])
    code = code if place == "{}" else place.format(" " + code.replace("\n", "\n "))
    code = f"get_ipython().run_cell_magic('time', '', {code!r})" if is_timed else code
    kind, dotted = STATEMENTS[statement]
    assert getattr(facts_of(imported, code, *["f()"] * later), kind) == {dotted: 2}


@pytest.mark.parametrize(
    "cell",
    [
        "lib = make(); lib.level = 1",
        "def f(lib): lib.level = 1",
        "lib.add(a, b)",
        "lib.set_attributes(graph, 1)",
        "old = lib.get_config()",
        "lib.setdiff1d([1], [2])",
    ],
)
def test_what_changes_no_module_is_passed_over(cell):
    facts = facts_of("import lib", cell, graph=object())
    assert (facts.assigned, facts.setters) == ({}, {})


@given(st.text() | st.text("ab.()[]=\n :@,'\\0"))
def test_any_text_is_read_without_a_fault_and_none_of_its_strings_is_kept(text):
    facts = facts_of("import lib", text, f"lib.table[{text + 'secret'!r}] = 1")
    assert facts.filled["lib.table"] == 3 and "secret" not in repr(facts)


class Holder:
    def __init__(self, part):
        self.part = part


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab1") | st.binary(max_size=2),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(values, values)
def test_fingerprints_are_equal_exactly_if_the_values_are(one, other):
    assert fingerprint(Holder(one)) == fingerprint(Holder(copy.deepcopy(one)))
    assert (fingerprint(Holder(one)) == fingerprint(Holder(other))) == (repr(one) == repr(other))


@pytest.mark.parametrize(
    "cell", ["hash(s)", "h = hash", "df.a.apply(hash)", "sorted(s, key=hash)", "s.__hash__()"]
)
def test_use_of_hash_is_found_however_it_is_spelt(cell):
    assert facts_of("hashes = rehash(s)", cell, "hashed = s.hashable").called["hash"] == 2
