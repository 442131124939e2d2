"""Generated notebooks die and lose things, and the default plan is run in a real IPython shell."""

import copy
import pickle
import types

import pytest
from hypothesis import example, given, note, settings
from hypothesis import strategies as st
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jupyter_kernel_recovery.agents.python.inkernel.namespace import Namespace
from jupyter_kernel_recovery.agents.python.inkernel.replay import Replays
from jupyter_kernel_recovery.core.cell_states import CellStates
from jupyter_kernel_recovery.core.health import Outstanding
from jupyter_kernel_recovery.core.incident import Lost, Variables
from jupyter_kernel_recovery.core.plan.account import Fate, Outcome, Run, Unfinished
from jupyter_kernel_recovery.core.plan.make import make_plan
from jupyter_kernel_recovery.core.plan.rows import PageCell, RowKind
from jupyter_kernel_recovery.core.runs import Recall
from jupyter_kernel_recovery.core.wire import to_json

START = ["a = [1]; n = 1", "b = [2]; h = Handle(0)", "m = 2; g = Handle(1); d = {}"]
DEFINITIONS = "def bump(x):\n    x.append(n)\ndef total():\n    return sum(a) + m"
#: L stands for a list, N for a number, H for a handle and K for a digit.
STATEMENTS = (
    "L = [K, N]",
    "L = list(L)",
    "L = [x + N for x in L]",
    "L.append(N)",
    "L += [K]",
    "L[0] = N",
    "L.extend(H.read())",
    "N = K",
    "N += K",
    "N = sum(L) % 97",
    "N = len(H.read())",
    "n, m = m, n",
    "d['K'] = N",
    "d.update(size=len(L))",
    "H = Handle(N)",
    "H = Handle(len(L))",
    "H.add(N)",
    "H.items = list(L)",
    "for i in range(2):\n    L.append(i + N)",
    "if N % 2:\n    N = K",
    "bump(L)",
    "N = total() % 97",
    "print(L, N)",
    "__import__('io').StringIO().write('K')",
)
CHOICES = {"L": "ab", "N": "nm", "H": "hg", "K": "3579"}


class Handle:
    def __init__(self, first):
        self.items = [first]

    def add(self, item):
        self.items.append(item)

    def read(self):
        return list(self.items)

    def __eq__(self, other):
        return self.items == other.items

    def __repr__(self):
        return f"Handle{self.items}"


@st.composite
def statements(draw):
    form = draw(st.sampled_from(STATEMENTS)).replace("Handle", "@")
    filled = (draw(st.sampled_from(CHOICES[c])) if c in CHOICES else c for c in form)
    return "".join(filled).replace("@", "Handle")


notebooks = st.lists(st.lists(statements(), min_size=1, max_size=3).map("\n".join), max_size=8)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    config = Config({"HistoryManager": {"enabled": False}})
    folder, module = str(tmp_path_factory.mktemp("ipython")), types.ModuleType("notebook")
    return InteractiveShell(config=config, ipython_dir=folder, user_module=module)


class Session:
    """Stands for the supervisor and the agent, around the real record, plan and shield."""

    def __init__(self, shell, cells):
        self.shell, self.states, self.count = shell, CellStates(), 0
        self.page = [PageCell(f"c{index}", code) for index, code in enumerate(cells)]
        self.snapshots = {}
        self.begin({})

    def begin(self, values):
        self.shell.user_ns_hidden["Handle"] = self.shell.user_ns["Handle"] = Handle
        self.namespace = Namespace(self.shell)
        for name in self.namespace.variables():
            del self.shell.user_ns[name]
        self.shell.user_ns.update(values)
        self.replays = Replays(self.namespace)

    @property
    def values(self):
        return {k: v for k, v in self.namespace.variables().items() if not callable(v)}

    def run(self, cell, replay=None):
        self.count += 1
        undo = self.replays.begin({"kernel_recovery": to_json(replay)}, is_silent=False)
        self.shell.run_cell(cell.code).raise_error()
        if undo:
            undo()
        run = Run(f"run{self.count}", self.count, cell.id, cell.code, Outcome.OK)
        self.states.finished(run, replay)
        self.snapshots[self.count] = copy.deepcopy(self.namespace.variables())

    def die(self, unfinished, as_of, lose):
        fates = [Fate.BYSTANDER, *[Fate.NOT_RUN] * len(unfinished)]
        cut = [Unfinished(f"sent-{c.id}", c.id, c.code, None, f) for c, f in zip(unfinished, fates)]  # noqa: B905
        self.states.died([(cell, None) for cell in cut], by_quitting=False)
        self.states.begin_generation()
        saved = self.snapshots.get(as_of, {})
        back = {name: value for name, value in saved.items() if name not in lose}
        self.begin(copy.deepcopy(back))
        lost = tuple(Lost(name, "a test") for name in saved.keys() - back.keys())
        fixed = tuple(name for name, value in back.items() if isinstance(value, int))
        variables = Variables(as_of or None, tuple(back), lost)
        self.states.restored(variables, Recall(fixed=fixed), automatic=True)
        self.states.opened()

    def carry_on(self, most=None):
        restored = self.states.account.restored
        for row in make_plan(self.states.account, self.page).rows[:most]:
            note(row)
            assert row.ticked
            restored = restored.difference(row.changes)
            before = {k: (v, pickle.dumps(v)) for k, v in self.values.items() if k in restored}
            self.run(PageCell(row.cell_id, row.code), row.replay)
            after = {k: (self.values[k], pickle.dumps(self.values[k])) for k in before}
            assert all(after[k][0] is value for k, (value, _) in before.items())
            assert after == before
            assert not (row.kind is RowKind.REMAKE and row.changes), "a remake needs no such excuse"


def clean_run(shell, cells):
    session = Session(shell, cells)
    for cell in session.page:
        session.run(cell)
    return session.values


@settings(max_examples=150)
@given(
    notebooks,
    st.integers(0, 8),
    st.integers(0, 12),
    st.sets(st.sampled_from([*"abdnmhg", "bump", "total"])),
    st.integers(0, 4),
)
@example(["h.add(n)\na.append(n)", "a.append(5)", "n = len(h.read())"], 2, 0, {"h"}, 0)
def test_default_plan_ends_as_a_clean_run_does(shell, cells, finished, unsaved, lose, first_go):
    cells = [*START, DEFINITIONS, *cells]
    expected, session = clean_run(shell, cells), Session(shell, cells)
    finished = min(finished + len(START) + 1, len(cells))
    for cell in session.page[:finished]:
        session.run(cell)
    session.die(session.page[finished:], max(0, finished - unsaved), lose)
    session.carry_on(most=first_go)
    session.carry_on()
    assert session.values == expected
    assert session.states.outstanding == Outstanding()


@given(notebooks, st.sets(st.sampled_from("abdnmhg")), st.integers(0, 6), st.integers(0, 3))
def test_so_does_one_that_a_second_death_cuts_short(shell, cells, lose, first_go, unsaved):
    cells = [*START, DEFINITIONS, *cells]
    expected, session = clean_run(shell, cells), Session(shell, cells)
    for cell in session.page[:-1]:
        session.run(cell)
    session.die(session.page[-1:], as_of := max(1, session.count - unsaved), lose)
    before = session.count
    session.carry_on(most=first_go)
    session.die([], session.count if session.count > before else as_of, lose)
    session.carry_on()
    assert session.values == expected
