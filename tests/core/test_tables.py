"""The three state machines, through any events, legal or not."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core import gate, lifecycle, restore_plan
from jupyter_kernel_recovery.core.gate import Gate, GateEvent
from jupyter_kernel_recovery.core.lifecycle import Finding, Stage
from jupyter_kernel_recovery.core.restore_plan import Debt
from jupyter_kernel_recovery.core.tables import IllegalEvent
from tools import diagrams

ENDS = (Stage.EXAMINING, Stage.ENDING, Stage.STUCK)
REQUESTS = (lifecycle.Restart, lifecycle.Shutdown, lifecycle.UserCell)


def any_event_of(kinds, data):
    return data.draw(st.builds(data.draw(st.sampled_from(list(kinds)))))


@given(st.builds(lifecycle.Policy, st.booleans(), st.integers(0, 2)), st.data())
def test_lifecycle_keeps_its_promises(policy, data):
    state, unasked = lifecycle.State(), 0
    for _ in range(40):
        rare = () if data.draw(st.integers(0, 9)) == 0 else (lifecycle.Shutdown,)
        event = any_event_of((k for k in lifecycle.TABLE[state.stage] if k not in rare), data)
        if isinstance(event, lifecycle.Exited):
            assert lifecycle.step(state, lifecycle.Exited(state.generation - 1), policy) is state
            event = lifecycle.Exited(state.generation)
        if event == lifecycle.Gone(proven=False) and state.needs_proof:
            with pytest.raises(IllegalEvent):
                lifecycle.step(state, event, policy)
            continue
        before, state = state, lifecycle.step(state, event, policy)
        if state.generation > before.generation:
            assert isinstance(event, lifecycle.Gone) or before.stage in (Stage.NEW, Stage.STOPPED)
        if before.stage in ENDS and isinstance(event, REQUESTS):
            assert state.stage is before.stage
        assert state.closing or not before.closing
        is_automatic = before.then is None and state.then is Stage.STARTING
        unasked += event == lifecycle.Examined(Finding.DIED) and is_automatic
        unasked *= not isinstance(event, lifecycle.UserCell)
        assert unasked <= policy.restart_limit * policy.auto_restart


@given(st.data())
def test_variables_stay_owed_until_they_are_back_or_given_up_and_restores_end(data):
    plan, ruined = restore_plan.Plan(), 0
    for _ in range(40):
        event = any_event_of(restore_plan.TABLE[plan.debt], data)
        before, plan = plan, restore_plan.step(plan, event)
        if before.debt in (Debt.OWED, Debt.DEFERRED, Debt.RESTORING) and plan.debt is Debt.NONE:
            assert isinstance(event, restore_plan.Finished | restore_plan.StartClean)
        ruined += isinstance(event, restore_plan.Ruined) and before.debt is Debt.RESTORING
        ruined *= plan.debt is not Debt.NONE and not isinstance(event, restore_plan.CarryOver)
        assert plan.ruined >= ruined


@given(st.lists(st.sampled_from(GateEvent)))
def test_gate_opens_only_when_told_and_never_after_it_has_closed(events):
    state = Gate.WAITING
    for event in events:
        with contextlib.suppress(IllegalEvent):
            before, state = state, gate.step(state, event)
            assert before.is_open or not state.is_open or event.name.startswith("OPEN")
            assert not (before.refuses and state.is_open)
            assert before is not Gate.CLOSED or state is Gate.CLOSED


def test_illegal_event_raises_and_names_itself():
    with pytest.raises(IllegalEvent, match=r"Gone cannot happen in Stage\.NEW"):
        lifecycle.step(lifecycle.State(), lifecycle.Gone(proven=True), lifecycle.Policy())
    with pytest.raises(IllegalEvent, match="Finished"):
        restore_plan.step(restore_plan.Plan(), restore_plan.Finished(None))
    with pytest.raises(IllegalEvent, match="OPEN"):
        gate.step(Gate.REFUSING, GateEvent.OPEN)


def test_diagrams_in_the_docs_are_those_of_the_tables():
    page = diagrams.PAGE.read_text(encoding="utf-8")
    assert diagrams.redrawn(page) == page, "run python -m tools.diagrams"
