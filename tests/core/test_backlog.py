"""Output that waits for a client is bounded, and what matters is never dropped."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.backlog import Backlog, Bound, Entry
from jupyter_kernel_recovery.core.message import Message

BOUND = 64 * 1024


def output(text, essential=False):
    content = {"name": "stdout", "text": text}
    kind = "error" if essential else "stream"
    return Entry(
        Message.make("iopub", kind, content, session="k", parent={"msg_id": "a"}), essential, True
    )


def passed_through(entries, is_connected=False):
    backlog = Backlog()
    for entry in entries:
        backlog.append(entry, Bound(BOUND, is_connected))
    return [backlog.pop() for _ in iter(lambda: bool(backlog), False)]


@given(st.lists(st.tuples(st.integers(0, 9000), st.booleans()), max_size=60))
def test_order_and_essentials_are_kept_within_the_bound(sizes):
    entries = [output("x" * size, essential) for size, essential in sizes]
    out = passed_through(entries)
    kept = [entry for entry in out if entry in entries]
    assert kept == [entry for entry in entries if entry in kept]
    assert all(entry in kept for entry in entries if entry.essential)
    assert sum(entry.cost for entry in kept) <= BOUND
    assert len(out) - len(kept) == (kept != entries), "one note, and only if something is missing"
    assert out[:1] + out[-1:] == entries[:1] + entries[-1:]


@given(st.text(min_size=1, max_size=4))
def test_one_huge_message_keeps_its_start_and_end(unit):
    first, gap, last = (
        e.message.content for e in passed_through([output(f"start{unit * BOUND}end")])
    )
    assert (first["text"][:5], last["text"][-3:], last["name"]) == ("start", "end", "stdout")
    assert "of output is missing" in gap["text"]


@pytest.mark.parametrize("is_connected", [True, False])
def test_words_for_a_gap_are_true_and_a_connected_client_keeps_its_comms(is_connected):
    comm = Entry(Message.make("iopub", "comm_msg", {"data": "x" * BOUND}, session="k"), False)
    others = [Entry(output("x" * BOUND).message, False), comm, output("the end")]
    out = passed_through(others, is_connected)
    (words,) = (e.message.content["text"] for e in out if e.message.content.get("name") == "stderr")
    assert (comm in out, "had stopped reading" in words) == (is_connected, is_connected)
    for away in ("was disconnected", "Widgets may be out of date", "in other cells"):
        assert (away in words) != is_connected
