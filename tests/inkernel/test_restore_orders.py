"""What a restore can be asked for, and what it reports."""

import collections
import datetime
import decimal
import fractions
import os
import pathlib
import uuid

import numpy as np
import pytest

from jupyter_kernel_recovery.agents.python.inkernel import manifest


class Calls:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def test_only_the_named_manifests_are_tried_in_their_order(save, restore, snapshot_folder):
    save({"x": 1})
    save({"x": 2})
    newer, older = manifest.names(str(snapshot_folder))
    assert restore({})["snapshot"] == newer
    result = restore(kernel := {}, names=["0000000009.snapshot", older, newer])
    assert (kernel, result["snapshot"], "cannot be read" in result["note"]) == (
        {"x": 1},
        older,
        True,
    )
    nothing = {"snapshot": None, "unloaded": [], "kept": [], "recall": {}, "note": None}
    assert restore({}, names=[]) == nothing


def test_damaged_chunk_is_refused_and_left_where_it_is(save, restore, snapshot_folder):
    save({"x": os.urandom(5000)})
    (chunk,) = (snapshot_folder / "chunks").iterdir()
    chunk.write_bytes(b"damaged")
    result = restore({})
    assert (result["snapshot"], "fails its check" in result["note"]) == (None, True)
    assert chunk.read_bytes() == b"damaged"


def test_plain_restore_loads_plain_data(round_trip):
    grid = np.arange(6.0).reshape(2, 3)
    variables = {
        "builtin": [1, 2.0, 3j, "a", b"b", bytearray(b"c"), {4}, frozenset("d"), range(5), ...],
        "containers": [collections.defaultdict(list, a=[1]), collections.Counter("aa")],
        "more": [collections.OrderedDict(a=1), collections.deque([1], 2), uuid.UUID(int=1)],
        "times": [datetime.datetime.now(datetime.timezone.utc), datetime.date.today()],
        "values": [decimal.Decimal(1), fractions.Fraction(1, 3), pathlib.Path("a"), np.int8(1)],
        "grid": grid,
        "arrays": [grid[0], np.array([{}]), np.zeros(2, "i4,f4"), np.arange(9)[::2], np.zeros(0)],
    }
    restored, result = round_trip(variables, plain=True)
    assert (result["lost"], repr(restored)) == ([], repr(variables))


@pytest.mark.parametrize(
    "value",
    [
        Calls(os.abort, ()),
        Calls(eval, ("1",)),
        Calls(getattr, ("", "upper")),
        Calls(collections.defaultdict, (os.abort,)),
        np.array([Calls(os.abort, ())]),
        os,
        lambda: 1,
    ],
)
def test_plain_restore_calls_nothing_else(round_trip, value):
    restored, result = round_trip({"bad": value, "holder": [value], "x": 1}, plain=True)
    assert (restored, result["unloaded"]) == ({"x": 1}, ["bad", "holder"])
    assert "only plain data" in {e["name"]: e["reason"] for e in result["lost"]}["bad"]


def test_unloaded_is_what_a_later_try_might_bring(save, restore, monkeypatch):
    raises = Calls(int, ("x",))
    variables = {"raises": raises, "needs": [raises], "skipped": 1, "large": b"x" * 2**21}
    with open(os.devnull) as file, monkeypatch.context() as patch:
        patch.setattr(f"{manifest.__package__}.descriptors.opened_since", lambda _: recorded)
        recorded = {"files": [file.fileno()]}
        save({**variables, "file": file, "fd": file.fileno(), "x": 1})
        result = restore({}, skip={"skipped": "it crashed"}, room=2**20)
    assert (result["restored"], result["unloaded"]) == (["x"], list(variables))
    assert {entry["name"] for entry in result["lost"]} == {*variables, "file", "fd"}
