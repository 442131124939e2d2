"""The guard's ladder, on readings."""

from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.pressure import Ladder, Measure, Usage, is_starved, level_of
from jupyter_kernel_recovery.core.words import Level

MiB, LIMIT = 2**20, 1000 * 2**20


def judge(readings, other=0, enforced=True):
    """Each reading maps kernels to (MiB, cell). Returns the measures taken."""
    ladder, taken = Ladder(enforced), []
    for now, reading in enumerate(readings):
        kernels = {name: Usage(used * MiB, cell) for name, (used, cell) in reading.items()}
        total = sum(usage.used for usage in kernels.values()) + other * now * MiB
        taken += filter(None, [ladder.judge(total, LIMIT, kernels, now)])
    return taken


@given(st.lists(st.tuples(st.integers(0, 920), st.sampled_from(["a", "b", None]))))
def test_what_stays_under_the_line_is_never_touched(readings):
    assert judge([{"k": reading} for reading in readings]) == []


def test_growth_is_stopped_then_killed():
    measures = [
        measure for _, measure in judge([{"k": (used, "a")} for used in (800, 940, 960, 990)])
    ]
    assert measures == [Measure.STOP_CELL, Measure.STOP_AGAIN, Measure.KILL]


def test_the_cell_after_a_stop_is_spared_unless_it_grows():
    readings = [(800, "a"), (940, "a"), (945, None), (945, "del"), (946, "del"), (946, "next")]
    assert judge([{"k": reading} for reading in readings]) == [("k", Measure.STOP_CELL)]


def test_large_neighbour_that_has_stopped_growing_is_spared():
    readings = [
        {"large": (min(600, 100 * n), "a"), "greedy": (max(0, 50 * (n - 5)), "b")}
        for n in range(13)
    ]
    assert judge(readings) == [("greedy", Measure.STOP_CELL)]


def test_small_growth_beside_a_foreign_hog_is_spared():
    assert judge([{"k": (100 + 5 * n, "a")} for n in range(21)], other=40) == []


def test_small_kernel_may_still_import_beside_one_that_was_stopped():
    assert judge([{"full": (890, None), "small": (used, "a")} for used in (50, 62)]) == []


def test_a_level_does_not_flap():
    levels = [Level.OK]
    for share in (0.79, 0.81, 0.79, 0.81, 0.95, 0.74):
        levels.append(level_of(int(share * LIMIT), LIMIT, levels[-1]))
    assert levels[1:] == ["ok", "warning", "warning", "warning", "critical", "ok"]


def test_large_kernel_last_seen_just_above_earlyooms_line_was_starved():
    assert is_starved(105 * MiB, LIMIT, used=800 * MiB)
    assert not is_starved(105 * MiB, LIMIT, used=50 * MiB)
    assert not is_starved(200 * MiB, LIMIT, used=700 * MiB)
