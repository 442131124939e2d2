"""The ledger's bounds and aliases. Its promises are tested under the real supervisor."""

import json
from collections.abc import Sized

from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.aliases import disguise, reveal
from jupyter_kernel_recovery.core.ledger import Ledger, Request
from jupyter_kernel_recovery.core.message import Message


def request(name, msg_type, stop_on_error, msg_id=None):
    """Its `client` is the name by which the test knows it."""
    content = {"code": "x", "stop_on_error": stop_on_error}
    frames = ({"msg_id": msg_id or name, "msg_type": msg_type, "session": "s"}, {}, {}, content)
    return Request(Message("shell", [json.dumps(frame).encode() for frame in frames]), name)


def test_ledger_keeps_only_the_latest_ids_of_finished_cells():
    def held():
        return sum(len(part) for part in vars(ledger).values() if isinstance(part, Sized))

    ledger = Ledger()
    for number in range(12_000):
        ledger.put(request(str(number), "execute_request", True))
        (sent,) = ledger.release(one_at_a_time=False)
        ledger.saw_start(sent)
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


def test_cell_that_waits_is_not_taken_for_the_sent_one_with_its_id():
    ledger = Ledger()
    header = b'{"msg_id": "same", "msg_type": "execute_request"}'
    sent, waiting = (Request(Message("shell", [header, *[b"{}"] * 3]), "c") for _ in range(2))
    for request in (sent, waiting):
        ledger.put(request)
    ledger.release(one_at_a_time=True)
    assert ledger.sent_cell("same") is sent
    ledger.saw_reply(sent)
    assert ledger.sent_cell("same") is None


def test_cell_that_has_started_is_current_before_older_ones_that_have_not():
    ledger = Ledger()
    for name in "abc":
        ledger.put(request(name, "execute_request", True))
    first, _, last = ledger.release(one_at_a_time=False)
    assert ledger.current_cell is first
    ledger.saw_start(last)
    assert ledger.current_cell is last
    ledger.settle(None, "abort", only_sent=False)
    ledger.put(later := request("d", "execute_request", True))
    ledger.release(one_at_a_time=False)
    assert ledger.current_cell is later


def test_cells_that_are_held_back_count_as_a_queue():
    ledger = Ledger()
    for name in "ab":
        ledger.put(request(name, "execute_request", True))
    (first,) = ledger.release(one_at_a_time=True)
    assert ledger.last_queued == "b"
    ledger.saw_reply(first)
    assert ledger.last_queued is None
