"""Whatever cells hold and whatever happens to them, there is a plan, and marks agree with it."""

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from jupyter_kernel_recovery.core.cell_states import CellStates
from jupyter_kernel_recovery.core.incident import Lost, Variables
from jupyter_kernel_recovery.core.plan.account import Account, Fate, Outcome, Run, Unfinished
from jupyter_kernel_recovery.core.plan.make import make_plan
from jupyter_kernel_recovery.core.plan.rows import RowKind
from jupyter_kernel_recovery.core.runs import Recall

PIECES = (  # noqa: SIM905
    "a b g f(a) = += ( ) [ ] , : . * \n \n\t 1 'x' ''' \\ \0 # % %% %%time\n %time ! ? del def class "
    "for in if else lambda import from as with global return yield await @ := append next self"
).split(" ")
WHOLE = (
    "a = [b]", "del a", "a, (b, *g) = g", "g = (x for x in a)", "a.append(g)", "b = next(g)",
    "def f(x, *y):\n    global a\n    a = x.append(f(b))", "f(a)", "class a(b):\n    def f(s): g.f()",
    "b = a()", "b.f()", "from os import *", "if a: del b\nelse: g = b", "!touch {a}", "%run a.py",
    "with a as b, g: a[b].g += 1", "try: g = f(g)\nexcept a as b: pass", "exec(a)", "[a := b]",
)  # fmt: skip
codes = st.one_of(
    st.lists(st.sampled_from(WHOLE), min_size=1, max_size=3).map("\n".join),
    st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join),
    st.sampled_from(["(" * 5000, "a" + ".b" * 5000, "g = " + "a + " * 3000 + "a"]),
    st.text(max_size=20),
)
cell_ids, names = st.sampled_from(["c0", "c1", "c2", "c3", None]), st.sets(st.sampled_from("abgf"))


@given(st.lists(st.tuples(codes, st.sampled_from(Outcome)), max_size=6), names, st.integers(0, 6))
@settings(max_examples=300)
def test_any_text_gives_a_plan_in_the_order_that_it_ran(cells, lost, saved):
    runs = tuple(Run(str(n), n, f"c{n}", *cell, order=n) for n, cell in enumerate(cells))
    account = Account(runs[:saved], runs[saved:], missing=dict.fromkeys(lost))
    counts = [row.cell for row in make_plan(account).rows]
    assert counts == sorted(set(counts))
    assert set(counts) >= set(range(saved, len(runs)))


def test_rows_of_a_long_chain_name_only_their_nearest_needs():
    codes = ["t = [0]", *["t.append(len(t))"] * 300, "g = (x for x in t); t = None"]
    runs = tuple(Run(str(n), n, None, code) for n, code in enumerate(codes))
    rows = make_plan(Account(runs, missing={"g": "301"})).rows
    assert (len(rows), max(len(row.needs) for row in rows)) == (302, 4)


class Keeper(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.states, self.count, self.waiting = CellStates(), 0, set()

    def finish(self, cell_id, code, outcome, replay=None):
        self.count += 1
        self.states.finished(Run(f"r{self.count}", self.count, cell_id, code, outcome), replay)

    @rule(cell_id=cell_ids, code=codes, outcome=st.sampled_from(Outcome))
    def run(self, cell_id, code, outcome):
        self.finish(cell_id, code, outcome)
        if outcome is Outcome.OK:
            self.waiting.discard(cell_id)
            marks = self.states.marks
            assert cell_id not in (*marks.died, *marks.not_run)

    @rule(outcome=st.sampled_from(Outcome), data=st.data())
    def run_a_row(self, outcome, data):
        if rows := make_plan(self.states.account).rows:
            row = data.draw(st.sampled_from(rows))
            self.finish(row.cell_id, row.code, outcome, row.replay)
            if outcome is Outcome.OK:
                assert row.id not in [each.id for each in make_plan(self.states.account).rows]
                if row.kind in (RowKind.DIED, RowKind.NOT_RUN):
                    self.waiting.discard(row.cell_id)

    @rule(
        cut=st.lists(st.tuples(cell_ids, codes, st.sampled_from(Fate)), max_size=3),
        unsaved=st.none() | st.integers(0, 3),
        lost=names,
    )
    def die(self, cut, unsaved, lost):
        cells = [
            Unfinished(f"u{self.count}-{n}", c, code, None, f) for n, (c, code, f) in enumerate(cut)
        ]
        self.count += 1
        self.waiting |= {cell.cell_id for cell in cells} - {None}
        self.states.died([(cell, None) for cell in cells], by_quitting=False)
        self.states.begin_generation()
        as_of = None if unsaved is None else self.count - unsaved
        losses = tuple(Lost(name, "a test") for name in sorted(lost))
        self.states.restored(Variables(as_of, lost=losses), Recall(), automatic=True)
        self.states.opened()

    @rule()
    def restart_clean(self):
        self.states.clear()
        self.states.begin_generation()
        self.states.opened()
        self.waiting = set()
        assert make_plan(self.states.account).rows == ()

    @invariant()
    def marks_stay_until_their_cells_succeed_and_each_has_a_row(self):
        outstanding, rows = self.states.outstanding, make_plan(self.states.account).rows
        died, not_run, stale = map(set, vars(outstanding.marks).values())
        assert (died | not_run, died & not_run, stale & self.waiting) == (
            self.waiting,
            set(),
            set(),
        )
        assert died | not_run | stale <= {row.cell_id for row in rows}
        assert bool(outstanding.rows) == bool(rows)


TestKeeper = Keeper.TestCase
TestKeeper.settings = settings(max_examples=60, stateful_step_count=20)
