"""`choose` and `retain`, on any timeline."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.health import Partial, SnapshotInfo
from jupyter_kernel_recovery.core.notebook import Notebook, has_same_cells, is_same
from jupyter_kernel_recovery.core.timeline import (
    DAY,
    HOUR,
    Latest,
    Limits,
    Offer,
    Resume,
    Snapshot,
    Standing,
    adding_nothing_to,
    choose,
    retain,
    with_spares,
)

NOW, DAYS = 100 * DAY, 7
AMPLE = Limits(NOW, DAYS)
NAMES = st.frozensets(st.sampled_from("abcd"))
OFFERED = (Standing.EARLIER, Standing.INTERRUPTED)


@st.composite
def timelines(draw):
    snapshots = []
    for line in "pqrs"[: draw(st.integers(0, 4))]:
        standing = draw(st.sampled_from(Standing))
        since = NOW - draw(st.sampled_from([0, HOUR - 1, HOUR + 1, DAYS * DAY - 1, DAYS * DAY + 1]))
        for number in range(1, draw(st.integers(1, 5)) + 1):
            names, time = draw(NAMES), f"{len(snapshots):03}"
            partial = draw(st.sampled_from([None] * 5 + [Partial(7, 3, "")]))
            info = SnapshotInfo(f"{line}{number}", number, time, 10, len(names), partial=partial)
            runtime = draw(st.sampled_from(["3.12"] * 5 + ["3.13", None]))
            refusal, missing = draw(st.sampled_from([None] * 5 + ["unsafe"])), draw(NAMES) - names
            size, heard = draw(st.integers(1, 9)), draw(st.sampled_from([None, NOW, NOW - DAY]))
            snapshots.append(Snapshot(info, line, number, standing, since, runtime, refusal, names, missing, size, heard))  # fmt: skip
    return draw(st.permutations(snapshots))


def is_current(snapshot):
    keep_for = {Standing.LIVING: NOW, Standing.EARLIER: DAYS * DAY, Standing.DISCARDED: -1}
    if snapshot.info.partial and snapshot.standing is not Standing.LIVING:
        if NOW - (snapshot.acknowledged or NOW) > HOUR:
            return False
        keep_for[Standing.INTERRUPTED] = DAYS * DAY
    return NOW - snapshot.since <= keep_for.get(snapshot.standing, HOUR)


def whole(timeline, line):
    found = (s for s in timeline if s.line == line and s.runtime and not s.info.partial)
    return sorted(found, key=lambda s: -s.number)


def kept(timeline, limits=AMPLE):
    ids = retain(timeline, limits)
    return [snapshot for snapshot in timeline if snapshot.id in ids]


@given(timelines())
def test_with_room_nothing_goes_but_by_word_or_age_or_for_two_newer(timeline):
    left = kept(timeline)
    assert all(map(is_current, left))
    for gone in (s for s in timeline if is_current(s) and s not in left):
        newer = [s for s in timeline if s.line == gone.line and s.number > gone.number]
        if gone.info.partial:
            assert gone.runtime is None or any(s.runtime for s in newer)
        else:
            assert len(set(whole(left, gone.line)) & set(newer)) >= 2


@given(timelines())
def test_poorer_snapshot_never_displaces_a_better_one(timeline):
    left = kept(timeline)
    for line in {s.line for s in timeline if is_current(s)}:
        before, after = whole(timeline, line), whole(left, line)
        for name in before[0].missing if before else ():
            last_holder = next((s for s in before if name in s.names), None)
            assert last_holder is None or last_holder in after
        assert [s for s in before if not s.refusal][:2] == [s for s in after if not s.refusal][:2]


@given(timelines())
def test_retaining_twice_changes_nothing_and_no_choice(timeline):
    left, current = kept(timeline), list(filter(is_current, timeline))
    assert kept(left) == left
    for purpose in (Resume("p"), Offer("3.12"), Latest(None)):
        assert choose(left, purpose) == choose(current, purpose)


@given(timelines(), st.integers(-20, 20), st.lists(st.integers(1, 40), max_size=3), st.data())
def test_quota_takes_only_what_helps_and_never_what_a_kernel_stands_on(
    timeline, room, wanted, data
):
    in_use = frozenset(s.id for s in timeline if data.draw(st.integers(0, 5)) == 0)
    ample = replace(AMPLE, in_use=in_use)
    could, left = kept(timeline, ample), kept(timeline, replace(ample, room=room, wanted=wanted))
    assert set(left) <= set(could)
    assert {s.id for s in could} & in_use <= {s.id for s in left}
    for line in {s.line for s in timeline if s.standing is Standing.LIVING}:
        assert choose(left, Resume(line)) == choose(timeline, Resume(line))
    evicted = [s for s in could if s not in left]
    room += sum(s.own_bytes for s in timeline if s not in could)
    freed = sum(s.own_bytes for s in evicted)
    if evicted and room >= 0:
        assert any(size <= room + freed for size in wanted), "it went for nothing"
    if evicted:
        assert room + freed - max(s.own_bytes for s in evicted) < sum(wanted), "too much went"


def test_quota_takes_spares_then_what_is_replaced_then_undo_then_the_oldest_offer():
    def one(line, number, standing, since=NOW, **more):
        info = SnapshotInfo(f"{line}{number}", number, "", 0, 0)
        return Snapshot(info, line, number, standing, since, "3.12", own_bytes=1, **more)

    timeline = [
        one("new", 1, Standing.EARLIER),
        one("old", 1, Standing.EARLIER, NOW - DAY),
        one("undo", 2, Standing.RESTARTED),
        one("undo", 1, Standing.RESTARTED),
        one("mine", 1, Standing.LIVING, names=frozenset("x")),
        one("mine", 2, Standing.LIVING, missing=frozenset("x")),
    ]
    order = ["undo1", "mine1", "undo2", "old1", "new1"]
    for size in range(7):
        limits = replace(AMPLE, room=0, wanted=(size,), replaced=frozenset(["mine1"]))
        gone = {s.id for s in timeline} - retain(timeline, limits)
        assert gone == set(order[:size] if size <= len(order) else ())


@given(timelines())
def test_nothing_is_restored_unasked_but_the_newest_whole_one_of_its_own_line(timeline):
    own = [s for s in whole(timeline, "p") if s.standing is not Standing.DISCARDED]
    assert choose(timeline, Resume("p")) == next(iter(own), None)
    if latest := choose(timeline, Latest("3.12")):
        assert (latest.info.partial, latest.runtime) == (None, "3.12")


@given(timelines(), st.frozensets(st.sampled_from("pq")))
def test_every_variable_that_an_ended_line_should_have_is_offered_in_the_end(timeline, own):
    answered, reached = frozenset(), set()
    while offered := choose(timeline, Offer("3.12", own, answered)):
        assert (offered.standing in OFFERED, offered.runtime) == (True, "3.12")
        answered |= adding_nothing_to(offered, timeline)
        reached |= offered.names
    for line in {s.line for s in timeline if s.standing in OFFERED}:
        snapshots = whole(timeline, line)
        if snapshots and all(s.runtime == "3.12" for s in snapshots):
            held = set().union(*(s.names for s in snapshots))
            assert snapshots[0].names | (snapshots[0].missing & held) <= reached


@given(timelines(), st.data())
def test_declining_one_takes_no_other_line_and_no_variable_that_it_lacks(timeline, data):
    if offered := choose(timeline, Offer("3.12")):
        left = [s for s in timeline if s.id not in with_spares(offered, timeline)]
        assert {s for s in timeline if s.line != offered.line} <= set(left)
        line = whole(timeline, offered.line)
        for name in line[0].missing - offered.names if line else ():
            assert any(name in s.names for s in line) == any(name in s.names for s in whole(left, offered.line))  # fmt: skip


@given(timelines(), st.frozensets(st.sampled_from("pq")))
def test_partial_one_is_offered_in_the_end_and_first_only_where_it_goes_on(timeline, sources):
    answered, offers = frozenset(), []
    while offered := choose(timeline, Offer("3.12", answered=answered, sources=sources)):
        answered |= adding_nothing_to(offered, timeline)
        offers.append(offered)
    for line in {s.line for s in timeline if s.standing in OFFERED}:
        readable = sorted((s for s in timeline if s.line == line and s.runtime), key=lambda s: -s.number)  # fmt: skip
        own = [s for s in offers if s.line == line]
        partials = [s for s in readable[:1] if s.info.partial and s.runtime == "3.12"]
        assert [s for s in own if s.info.partial] == partials
        assert not partials or partials[0] is own[0 if line in sources else -1]


IDS = st.lists(st.uuids().map(str), min_size=1, max_size=9, unique=True).map(tuple)


@given(IDS, IDS)
def test_notebook_is_known_by_its_cells_and_its_path(ids, others):
    others = tuple(f"other-{cell_id}" for cell_id in others)
    saved = Notebook(("/a",), ids)
    assert is_same(saved, Notebook(("/a",), ids[:1] + others))
    assert is_same(saved, Notebook(("/a",))), "a console, or a format with no ids"
    assert not is_same(saved, Notebook(("/b",), ids)) and has_same_cells(
        saved, Notebook(("/b",), ids)
    )
    for stranger in (Notebook(("/a",), others), Notebook(("/a",), is_blank=True)):
        assert not (is_same(saved, stranger) or has_same_cells(saved, stranger))
    if min(len(ids), len(others)) > 2:
        assert not has_same_cells(saved, Notebook(("/b",), ids[:1] + others)), "one pasted cell"


def test_cells_that_are_merely_numbered_do_not_identify_a_moved_notebook():
    assert not has_same_cells(Notebook(("/a",), ("0", "1")), Notebook(("/b",), ("0", "1")))
