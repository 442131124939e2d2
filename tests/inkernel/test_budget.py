"""The budget, for any run of cells, pauses and forks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel.budget import (
    ALLOWANCE,
    LEAST,
    ROUTINE,
    SHARE,
    Budget,
    shape_of,
)

SECONDS = st.floats(0, 3) | st.floats(0, 0.01)
#: Its length and shape, the price of a fork after it, and whether that is written.
CELLS = st.lists(st.tuples(SECONDS, st.integers(0, 2), SECONDS, st.booleans(), st.booleans()))


@given(CELLS)
def test_forks_cost_at_most_a_tenth_of_the_work_and_the_allowance(cells):
    budget, paid = Budget(), 0
    for seconds, shape, price, in_a_queue, is_written in cells:
        budget.work(seconds, shape)
        if budget.allows(price, shape, in_a_queue=in_a_queue):
            budget.pay(price)
            paid += price
            assert LEAST <= budget.copy_limit <= max(LEAST, budget.credit)
            alone, followed = (budget.inline_limit(is_followed=each) for each in (False, True))
            assert alone <= followed <= max(LEAST, budget.credit)
            assert alone <= LEAST + SHARE * budget.unsaved
            if is_written:
                budget.saved(budget.worked)
        assert paid <= SHARE * budget.worked + ALLOWANCE + 1e-9
        assert budget.credit <= SHARE * budget.unsaved + ALLOWANCE + 1e-9


@given(CELLS, SECONDS)
def test_no_debt_or_bad_luck_stops_saving_for_long(cells, cost):
    budget = Budget()
    for seconds, shape, price, *_ in cells:
        budget.work(seconds, shape)
        budget.pay(price)
    budget.gave_up(cost, 0)
    assert budget.quiet(0) <= 5
    budget.work((2 * cost + 2 * ALLOWANCE + 1) / SHARE, 0)
    assert budget.allows(0.1, 0, in_a_queue=True)


def test_fork_that_was_too_dear_is_held_against_like_cells_only():
    budget, update = Budget(), shape_of("a *= 1.0001")
    budget.work(0.1, update)
    budget.gave_up(0.3, update)
    allowed = [budget.allows(0.001, shape_of(code), in_a_queue=False) for code in ("a *= 2.5", "b = 1")]  # fmt: skip
    assert allowed == [False, True]


def test_queue_of_like_cells_leaves_enough_for_the_last():
    budget = Budget()
    while budget.allows(0.002, 0, in_a_queue=True):
        budget.pay(0.002)
    assert budget.allows(0.1, 0, in_a_queue=False)


def test_routine_copying_is_paid_from_the_allowance_once_its_own_is_spent():
    budget = Budget()
    for _ in range(int(ROUTINE * 32)):
        budget.pay_routine(1 / 32, in_a_queue=False)
    assert budget.credit == ALLOWANCE
    budget.pay_routine(1 / 32, in_a_queue=False)
    assert budget.credit == ALLOWANCE - 1 / 32


def test_dear_fork_is_not_routine():
    budget = Budget()
    budget.pay_routine(LEAST + 0.25, in_a_queue=False)
    assert budget.credit == pytest.approx(ALLOWANCE - 0.25)
