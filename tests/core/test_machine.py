"""The lifecycle and the ledger together, through any order of events."""

import json
from collections import Counter
from collections.abc import Sized

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from jupyter_kernel_recovery.core.aliases import disguise, reveal
from jupyter_kernel_recovery.core.ledger import Ledger, Mark, Request
from jupyter_kernel_recovery.core.lifecycle import Action, Event, Policy, Stage, State, step
from jupyter_kernel_recovery.core.message import Message

FINDINGS = [Event.DIED, Event.FAILED_TO_START, Event.PORT_TAKEN, Event.EXCUSED]
NEWS = [Event.READY, Event.READY_TO_RESTORE, Event.RESTORED, Event.EXITED, Event.GONE, *FINDINGS]


def request(name, msg_type, stop_on_error, msg_id=None):
    """Its `client` is the name by which the test knows it."""
    content = {"code": "x", "stop_on_error": stop_on_error}
    frames = ({"msg_id": msg_id or name, "msg_type": msg_type, "session": "s"}, {}, {}, content)
    return Request(Message("shell", [json.dumps(frame).encode() for frame in frames]), name)


class Supervised(RuleBasedStateMachine):
    """Plays the supervisor around the pure core, and a kernel whose messages may be lost."""

    @initialize(
        policy=st.builds(Policy, st.booleans(), st.integers(0, 2)),
        queued_cells=st.sampled_from(["auto", "run", "abort"]),
        marks=st.booleans(),
    )
    def start(self, policy, queued_cells, marks):
        self.policy, self.queued_cells, self.has_marks = policy, queued_cells, marks
        self.state, self.ledger = State(), Ledger()
        self.interpreters, self.unasked_restarts = set(), 0
        self.asked, self.runs, self.replies, self.called_not_run = [], [], Counter(), set()
        self.inbox, self.running, self.marks, self.finished = [], None, {}, set()
        self.dispatch(Event.START)

    def dispatch(self, event, generation=None):
        self.state, action = step(self.state, event, self.policy, generation)
        if action is Action.LAUNCH:
            self.interpreters.add(self.state.generation)
            self.inbox, self.running, self.marks = [], None, {}
        elif action in (Action.STOP, Action.CLOSE):
            self.answer(self.ledger.withdraw(lambda _: True), not_run=True)
        self.release()

    def release(self):
        if self.state.stage is Stage.RUNNING:
            self.inbox += self.ledger.release(one_at_a_time=not self.has_marks)

    def answer(self, requests, not_run=False):
        for answered in requests:
            self.replies[answered.client] += 1
            if not_run:
                self.called_not_run.add(answered.client)

    def settle(self, policy, only_sent):
        proof = (
            (lambda i: (self.marks.get(i, Mark.NEVER_STARTED), None)) if self.has_marks else None
        )
        result = self.ledger.settle(proof, policy, only_sent=only_sent)
        self.answer([*result.running, *result.may_have_run, *result.others])
        assert {finished for finished, _ in result.finished} <= self.finished, "a false ok"
        self.answer([finished for finished, _ in result.finished])
        self.answer(result.not_run, not_run=True)

    @rule(
        kind=st.sampled_from(["execute_request", "complete_request"]),
        stop=st.booleans(),
        msg_id=st.sampled_from([None, "reused"]),
    )
    def submit(self, kind, stop, msg_id):
        new = request(str(len(self.asked)), kind, stop, msg_id)
        self.asked.append(new.client)
        if new.is_cell:
            self.unasked_restarts = 0
            self.dispatch(Event.USER_CELL)
        if self.state.stage in (Stage.STOPPED, Stage.CLOSED):
            self.answer([new], not_run=True)
        else:
            self.ledger.waiting.append(new)
            self.release()

    @precondition(lambda self: self.state.alive and self.inbox and not self.running)
    @rule(busy_arrives=st.booleans())
    def kernel_begins(self, busy_arrives):
        self.running = self.inbox.pop(0)
        self.running.started = busy_arrives
        if self.running.is_cell:
            self.runs.append(self.running.client)
            self.marks[self.running.sent.msg_id] = Mark.STARTED

    @precondition(lambda self: self.state.alive and self.running)
    @rule(reply_arrives=st.booleans())
    def kernel_finishes(self, reply_arrives):
        finished, self.running = self.running, None
        assert self.ledger.find(finished.sent.header) is finished
        if finished.is_cell:
            self.marks[finished.sent.msg_id] = Mark.SUCCEEDED
            self.finished.add(finished)
        if reply_arrives:
            self.ledger.saw_reply(finished)
            self.ledger.saw_idle(finished)
            self.answer([finished])
            self.release()
        else:
            self.dispatch(Event.EXITED, self.state.generation)

    @rule(event=st.sampled_from([Event.READY, Event.READY, Event.READY_TO_RESTORE, Event.RESTORED]))
    def progress(self, event):
        self.dispatch(event, self.state.generation)

    @precondition(lambda self: self.state.alive)
    @rule()
    def dies(self):
        self.dispatch(Event.EXITED, self.state.generation)

    @precondition(lambda self: self.state.stage is Stage.EXAMINING)
    @rule(finding=st.sampled_from([Event.DIED, *FINDINGS]))
    def examined(self, finding):
        decided = self.state.then
        self.dispatch(finding, self.state.generation)
        goes_on = self.state.then is Action.LAUNCH
        self.unasked_restarts += goes_on and finding is Event.DIED and not decided
        self.settle(self.queued_cells if goes_on else "abort", only_sent=False)

    @precondition(lambda self: self.state.stage is Stage.ENDING)
    @rule()
    def gone(self):
        self.interpreters.discard(self.state.generation)
        self.settle("abort", only_sent=True)
        self.dispatch(Event.GONE, self.state.generation)

    @precondition(lambda self: len(self.asked) > 2)
    @rule(event=st.sampled_from([Event.RESTART] * 5 + [Event.RESTORE, Event.SHUTDOWN]))
    def user_asks(self, event):
        closing = self.state.then is Action.CLOSE or self.state.stage is Stage.CLOSED
        self.dispatch(event)
        assert not closing or self.state.then is Action.CLOSE or self.state.stage is Stage.CLOSED

    @rule(event=st.sampled_from(NEWS), age=st.integers(1, 3))
    def old_news_changes_nothing(self, event, age):
        assert step(self.state, event, self.policy, self.state.generation - age) == (
            self.state,
            None,
        )

    @invariant()
    def never_two_interpreters(self):
        assert len(self.interpreters) == (self.state.stage not in (Stage.STOPPED, Stage.CLOSED))

    @invariant()
    def each_request_is_owed_or_answered_exactly_once(self):
        owed = Counter(open_request.client for open_request in self.ledger)
        assert owed + self.replies == Counter(self.asked)
        assert not owed or self.state.stage not in (Stage.STOPPED, Stage.CLOSED)

    @invariant()
    def cells_run_once_in_order_and_are_never_denied(self):
        assert self.runs == sorted(set(self.runs), key=int)
        assert not self.called_not_run & set(self.runs)

    @invariant()
    def the_budget_holds(self):
        assert self.unasked_restarts <= self.policy.restart_limit * self.policy.auto_restart


TestSupervised = Supervised.TestCase
TestSupervised.settings = settings(max_examples=250, stateful_step_count=60)


def test_ledger_keeps_only_the_latest_ids_of_finished_cells():
    def held():
        return sum(len(part) for part in vars(ledger).values() if isinstance(part, Sized))

    ledger = Ledger()
    for number in range(12_000):
        ledger.waiting.append(request(str(number), "execute_request", True))
        (sent,) = ledger.release(one_at_a_time=False)
        ledger.saw_reply(sent)
        if number < 1000:
            ledger.saw_idle(sent)
            assert held() == number + 1
    assert held() <= 8192 + 1024, "even if the kernel never says idle"


@given(st.none() | st.integers() | st.text(), st.text())
def test_alias_gives_back_the_id_as_it_was_sent(msg_id, any_text):
    asked = Message("shell", [json.dumps({"msg_id": msg_id}).encode(), b"{}", b"{}", b"{}"])
    alias = disguise(asked, 1).header
    answer = Message.make("shell", "execute_reply", {}, session="k", parent=alias)
    assert (alias != asked.header, reveal(answer).parent) == (True, asked.header)
    odd = {"msg_id": alias["msg_id"].partition(":")[0] + ":" + any_text}
    assert reveal(Message.make("shell", "x", {}, session="k", parent=odd)).msg_type == "x"
