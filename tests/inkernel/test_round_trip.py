"""Any namespace comes back equal, with the same objects shared."""

import contextlib
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from jupyter_kernel_recovery.agents.python.inkernel.objects.stand_ins import StandIn

atoms = (
    st.none()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.datetimes()
    | st.decimals(allow_nan=False)
)


@st.composite
def graphs(draw):
    """Lists, dicts and tuples that hold each other, in cycles too. Some hold a generator."""
    nodes = [draw(st.sampled_from([list, dict]))() for _ in range(draw(st.integers(1, 8)))]
    anything = atoms | st.sampled_from(range(len(nodes))).map(nodes.__getitem__)
    for node in nodes:
        items = draw(st.lists(anything | st.tuples(anything), max_size=3))
        items += [(n for n in [1])] * (draw(st.integers(0, 12)) == 0)
        node.extend(items) if isinstance(node, list) else node.update(enumerate(items))
    return {f"v{index}": value for index, value in enumerate(draw(st.lists(anything, max_size=6)))}


def shape(value, numbers):
    """Equal for two graphs exactly if their values and their sharing are the same."""
    if isinstance(value, list | dict):
        if id(value) in numbers:
            return "seen", numbers[id(value)]
        numbers[id(value)] = len(numbers)
    if isinstance(value, dict):
        return [(key, shape(value[key], numbers)) for key in sorted(value)]
    return (
        (type(value), [shape(item, numbers) for item in value])
        if isinstance(value, list | tuple)
        else ("bad" if isinstance(value, types.GeneratorType | StandIn) else repr(value))
    )


@given(graphs())
def test_graphs(round_trip, variables):
    restored, result = round_trip(variables)
    flawed = {name for name, value in variables.items() if "<generator" in repr(value)}
    assert shape(restored, {}) == shape(variables, {})
    assert ({entry["name"] for entry in result["changed"]}, result["lost"]) == (flawed, [])


@given(
    hnp.arrays(
        hnp.scalar_dtypes() | hnp.array_dtypes() | hnp.unicode_string_dtypes(),
        hnp.array_shapes(min_dims=0, min_side=0),
    ),
    st.data(),
)
def test_arrays_and_their_views(round_trip, array, data):
    array = array.copy(order=data.draw(st.sampled_from("CF")))
    view = array[data.draw(hnp.basic_indices(array.shape))]
    view = view if isinstance(view, np.ndarray) else array[...]
    restored, result = round_trip({"view": view, "array": array})
    for name, original in (("array", array), ("view", view)):
        again = restored[name]
        assert (type(again), again.shape) == (type(original), original.shape)
        assert again.astype(original.dtype).tobytes() == original.tobytes()
    assert np.shares_memory(restored["view"], restored["array"]) == np.shares_memory(view, array)
    assert result["copies"] == [] or not view.size


class Labelled(pd.DataFrame):
    _metadata = ["label"]  # noqa: RUF012


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "derive",
    [
        lambda df: df.copy(deep=False),
        lambda df: df.assign(more=1),
        lambda df: df.reset_index(drop=True),
        lambda df: df.fillna({"n": 0}),
        lambda df: df.set_index("time", drop=False),
        lambda df: df["kind"],
        lambda df: df["time"],
        Labelled,
    ],
)
def test_write_to_a_restored_frame_changes_no_other(round_trip, derive, nested):
    copy_on_write = contextlib.nullcontext()
    if pd.__version__ < "3":
        copy_on_write = pd.option_context("mode.copy_on_write", True)
    with copy_on_write:
        df = pd.DataFrame(
            {
                "n": [1, 2],
                "nullable": pd.array([1, None], "Int64"),
                "kind": pd.Categorical(["a", "b"]),
                "text": ["a", "b"],
                "time": pd.to_datetime(["2020", "2021"]),
            }
        )
        derived = derive(df)
        derived.attrs["unit"] = derived.label = "m"
        variables = {"both": [df, derived]} if nested else {"df": df, "derived": derived}
        restored, result = round_trip(variables)
        assert result["lost"] == []
        first, second = restored["both"] if nested else restored.values()
        assert (type(second), second.attrs) == (type(derived), {"unit": "m"})
        assert second.equals(derived) and (type(second) is not Labelled or second.label == "m")
        for column in range(first.shape[1]):
            first.iloc[0, column] = first.iloc[1, column]
        assert second.equals(derived) and second.index.equals(derived.index)


def test_every_function_sees_the_one_live_namespace(round_trip):
    variables = {"__name__": "__main__"}
    exec("x = 1\nf = lambda: x\ng = [lambda: x]\nclass C:\n    def m(self): return x", variables)
    restored, _ = round_trip(variables)
    restored["x"] = 2
    assert (restored["f"](), restored["g"][0](), restored["C"]().m()) == (2, 2, 2)


def test_large_values_cross_chunk_borders(round_trip):
    noise = np.random.default_rng(1).bytes(9 * 2**20 + 1)
    variables = {
        "raw": noise,
        "text": noise.hex(),
        "mostly_zero": bytearray(2**23) + b"x",
        "many": list(range(10**6)),
    }
    assert round_trip(variables)[0] == variables


@pytest.mark.parametrize("keep", [lambda table: table, lambda table: {"inside": table}])
def test_view_does_not_bring_an_opted_out_array_to_disk(round_trip, on_disk, keep):
    table = np.array([[b"public", b"secret"]] * 100)
    variables = {"table": keep(table), "column": table[:, 0], "__no_snapshot__": ["table"]}
    assert round_trip(variables)[0]["column"].tolist() == [b"public"] * 100
    assert (b"public" in on_disk(), b"secret" in on_disk()) == (True, False)


def test_opting_out_leaves_views_of_a_kept_array_as_they_are(round_trip):
    grid = np.arange(4).reshape(2, 2)
    variables = {"row": grid[0], "grid": grid, "other": grid[1], "__no_snapshot__": ["other"]}
    restored, result = round_trip(variables)
    assert (np.shares_memory(restored["row"], restored["grid"]), result["copies"]) == (True, [])


def test_opting_out_names_the_views_that_it_turns_into_copies(round_trip):
    train, test = np.split(np.arange(12), [8])
    variables = {"train": train, "test": test, "head": test[:2], "__no_snapshot__": ["password"]}
    assert round_trip(variables)[1]["copies"] == ["test", "head"]


def test_sliding_windows_stay_a_view(round_trip):
    series = np.arange(9)
    windows = np.lib.stride_tricks.sliding_window_view(series, 3)
    restored, _ = round_trip({"windows": windows, "series": series})
    series[4] = restored["series"][4] = -1
    assert restored["windows"].tolist() == windows.tolist()
    assert not restored["windows"].flags.writeable
