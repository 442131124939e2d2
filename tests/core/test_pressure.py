"""The guard's ladder, on readings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.enums import Level
from jupyter_kernel_recovery.core.pressure import (
    Enforcer,
    Ladder,
    Measure,
    Pace,
    Usage,
    is_starved,
    level_of,
    writers_must_go,
)

MiB, LIMIT = 2**20, 1000 * 2**20


def judge(readings, other=0, enforcer=Enforcer.SYSTEM, every=0.01):
    """Each reading maps kernels to (MiB, cell). Returns the measures taken."""
    ladder, taken = Ladder(enforcer), []
    for now, reading in enumerate(readings):
        kernels = {name: Usage(used * MiB, *rest) for name, (used, *rest) in reading.items()}
        total = sum(usage.used for usage in kernels.values()) + other * now * MiB
        taken += filter(None, [ladder.judge(total, LIMIT, kernels, now * every)])
    return taken


def measures(sizes, **options):
    return [measure for _, measure in judge([{"k": (used, "a")} for used in sizes], **options)]


@given(
    st.lists(st.tuples(st.integers(0, 980), st.sampled_from(["a", "b", None]))),
    st.sampled_from(Enforcer),
    st.floats(0, 10),
)
def test_what_peaks_at_98_percent_is_never_touched(readings, enforcer, every):
    assert judge([{"k": reading} for reading in readings], enforcer=enforcer, every=every) == []


@given(st.lists(st.tuples(st.integers(900, 1100), st.sampled_from(["a", "b", None]))))
def test_guard_never_kills_where_the_system_would_kill_only_the_kernel(readings):
    assert Measure.KILL not in [measure for _, measure in judge([{"k": r} for r in readings])]


def test_slow_growth_is_given_more_room_than_fast():
    sizes = range(800, 989)
    assert (measures(sizes, every=1), measures(sizes, every=0.001)[0]) == ([], Measure.STOP_CELL)
    assert measures(range(800, 992), every=1) == [Measure.STOP_CELL]


@pytest.mark.parametrize(
    ("enforcer", "sizes", "every", "taken"),
    [
        (Enforcer.GUARD, (800, 990, 1001, 1012), 0.6, ["STOP_CELL", "STOP_AGAIN", "KILL"]),
        (
            Enforcer.SYSTEM_WITH_SERVER,
            (800, 984, 988, 993),
            0.2,
            ["STOP_CELL", "STOP_AGAIN", "KILL"],
        ),
        (Enforcer.SYSTEM_WITH_SERVER, (800, 960, 985), 0.01, ["KILL"]),
    ],
)
def test_growth_is_stopped_if_there_is_time_and_then_killed(enforcer, sizes, every, taken):
    assert [measure.name for measure in measures(sizes, enforcer=enforcer, every=every)] == taken


def test_an_interrupt_is_not_repeated_though_the_cell_grows_on_until_it_is_killed():
    readings = [{"k": (used, "a", False)} for used in (800, 990, 1001, 1012)]
    taken = judge(readings, enforcer=Enforcer.GUARD, every=0.6)
    assert taken == [("k", Measure.STOP_CELL), ("k", Measure.KILL)]


def test_the_cell_after_a_stop_is_spared_unless_it_grows():
    readings = [(800, "a"), (990, "a"), (992, None), (992, "del"), (993, "del"), (993, "next")]
    assert judge([{"k": reading} for reading in readings]) == [("k", Measure.STOP_CELL)]


def test_large_neighbour_that_has_stopped_growing_is_spared():
    readings = [
        {"large": (min(600, 100 * n), "a"), "greedy": (max(0, 55 * (n - 5)), "b")}
        for n in range(13)
    ]
    assert judge(readings) == [("greedy", Measure.STOP_CELL)]


def test_small_growth_beside_a_foreign_hog_is_spared():
    assert judge([{"k": (100 + 5 * n, "a")} for n in range(21)], other=40) == []


def test_small_kernel_may_still_work_beside_one_that_was_stopped():
    assert judge([{"full": (940, None), "small": (used, "a")} for used in (50, 55)]) == []


def test_a_level_does_not_flap():
    levels = [Level.OK]
    for share in (0.79, 0.81, 0.79, 0.81, 0.95, 0.74):
        levels.append(level_of(int(share * LIMIT), LIMIT, levels[-1]))
    assert levels[1:] == ["ok", "warning", "warning", "warning", "critical", "ok"]


def test_large_kernel_last_seen_just_above_earlyooms_line_was_starved():
    assert is_starved(105 * MiB, LIMIT, used=800 * MiB)
    assert not is_starved(105 * MiB, LIMIT, used=50 * MiB)
    assert not is_starved(200 * MiB, LIMIT, used=700 * MiB)


def test_under_memory_high_a_cell_is_stopped_only_past_it_and_killed_only_if_it_never_ends():
    ladder, limit = Ladder(Enforcer.THROTTLE), 1000 * MiB

    def judge(used, now):
        verdict = ladder.judge(used * MiB, limit, {"a": Usage(used * MiB, "cell")}, now)
        return verdict and verdict[1]

    assert [judge(500, 0), judge(999, 0.1), judge(1001, 0.2)] == [None, None, Measure.STOP_CELL]
    assert [judge(1051, 5), judge(1040, 60)] == [Measure.STOP_AGAIN, None]
    assert judge(1052, 61) is Measure.KILL


def test_one_small_step_is_no_sustained_pace():
    pace = Pace()
    pace.note(0, 0)
    pace.note(10 * MiB, 0.003)
    assert pace.fastest > 3000 * MiB and pace.sustained <= 200 * MiB


@pytest.mark.parametrize(("used", "pace"), [(870, 0), (750, 2000)])
def test_writer_that_the_oom_killer_would_spare_goes_sooner(used, pace):
    def must_go(**choice):
        return writers_must_go(used * MiB, 1000 * MiB, pace * MiB, **choice)

    assert (must_go(are_first_choice=True), must_go(are_first_choice=False)) == (False, True)
