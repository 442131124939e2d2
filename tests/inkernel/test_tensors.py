"""Tensors and NumPy arrays over one memory come back over one memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

STEPS = {
    "across": lambda v: torch.from_numpy(v) if isinstance(v, np.ndarray) else v.numpy(),
    "tail": lambda v: v[1:],
    "alternate": lambda v: v[::2],
    "transpose": lambda v: v.T,
    "copy": lambda v: v * 1,
}


def describe(variables):
    """Types, values, and which pairs share memory."""
    values = [variables[name] for name in sorted(variables)]
    arrays = [np.asarray(value) for value in values]
    sharing = [[np.shares_memory(one, other) for other in arrays] for one in arrays]
    return [(type(value), str(value.dtype), value.tolist()) for value in values], sharing


@given(
    st.sampled_from(["C", "F", "torch"]),
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=5),
    st.sampled_from([[], ["password"]]),
    st.data(),
)
def test_any_chain_of_views_survives_two_deaths(round_trip, start, steps, secret, data):
    grid = torch.arange(48.0).reshape(8, 6)
    chain = [grid if start == "torch" else np.array(grid.tolist(), order=start)]
    for step in steps:
        chain.append(STEPS[step](chain[-1]))
    order = data.draw(st.permutations(range(len(chain))))
    variables = {f"v{index}": chain[index] for index in order}
    expected = describe(variables)
    for _ in range(2):
        variables, result = round_trip({**variables, "__no_snapshot__": secret})
        del variables["__no_snapshot__"]
        assert (result["lost"], result["copies"]) == ([], [])
        assert describe(variables) == expected


def test_array_of_a_models_weights_follows_its_training(round_trip):
    net = torch.nn.Linear(3, 2)
    net(torch.ones(3)).sum().backward()
    restored, _ = round_trip({"net": net, "weights": net.weight.detach().numpy()})
    torch.optim.SGD(restored["net"].parameters(), lr=1).step()
    assert restored["weights"].tolist() == (net.weight - 1).tolist()


@pytest.mark.filterwarnings("error")
def test_tensor_over_a_read_only_array_loads_with_no_warning(round_trip):
    array = np.arange(4.0)
    variables = {"array": array, "tensor": torch.from_numpy(array)}
    array.flags.writeable = False
    assert describe(round_trip(variables)[0]) == describe(variables)


@pytest.mark.parametrize(
    "part",
    [
        lambda table: table[:, 0],
        lambda table: table[:, :1].expand(-1, 2, -1),
        lambda table: table[:, 0].numpy(),
        lambda table: table[0, 0, 0],
        lambda table: table[:0],
        # As many elements as the table has, but the same few many times over.
        lambda table: table.as_strided((2, 3, 200), (1, 1, 0)),
    ],
)
def test_view_does_not_bring_an_opted_out_tensor_to_disk(round_trip, on_disk, part):
    table = torch.tensor([[list(b"public"), list(b"secret")]] * 100, dtype=torch.uint8)
    restored, _ = round_trip({"table": table, "part": part(table), "__no_snapshot__": ["table"]})
    assert restored["part"].tolist() == part(table).tolist()
    assert b"secret" not in on_disk()


def test_overlapping_windows_do_not_count_as_the_whole(round_trip, on_disk):
    table = torch.tensor(list(b"." * 594 + b"secret"), dtype=torch.uint8)
    round_trip({"windows": table[:49].unfold(0, 20, 1), "__no_snapshot__": ["table"]})
    assert b"secret" not in on_disk()


def test_part_that_torch_would_save_whole_is_lost_only_beside_an_opt_out(round_trip):
    variables = {"part": torch.ones(9)[:2], "weight": torch.nn.Parameter(torch.ones(9)[:2])}
    variables["part"].note = "mine"
    assert round_trip(variables)[0]["part"].note == "mine"
    _, result = round_trip({**variables, "__no_snapshot__": ["table"]})
    assert [entry["name"] for entry in result["lost"]] == ["part"]


def test_tensor_over_an_array_with_swapped_axes_is_called_a_copy(round_trip):
    array = np.ones((2, 3, 4)).transpose(1, 0, 2) * 2
    assert round_trip({"array": array, "t": torch.from_numpy(array)})[1]["copies"] == ["t"]


@pytest.mark.parametrize("secret", [[], ["password"]])
def test_odd_tensors_cost_no_other_variable(round_trip, secret):
    freed, escaped = torch.ones(9), []
    freed.untyped_storage().resize_(0)
    torch.vmap(lambda row: escaped.append(row) or row)(torch.ones(2, 2))
    good = {"empty": torch.ones(0), "scalar": torch.tensor(1.5), "conj": torch.tensor([1j]).conj()}
    others = {"sparse": torch.eye(2).to_sparse(), "meta": torch.ones(2, device="meta")}
    others.update(vast=torch.zeros(1).expand(2**31, 2**31), deep=torch.zeros([1] * 65))
    others.update(lazy=torch.nn.LazyLinear(3), __no_snapshot__=secret)
    restored, _ = round_trip({"freed": freed, "escaped": escaped[0], **good, **others})
    assert all(restored[name].equal(value) for name, value in good.items())
    assert restored["sparse"].to_dense().equal(torch.eye(2)) and restored["meta"].is_meta
    assert restored["lazy"](torch.ones(2)).shape == (3,)
