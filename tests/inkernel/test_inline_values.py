"""Inline, a large value comes back equal, though its pickle holds no copy of it."""

import array
import collections
import ctypes
import io
import mmap
import sys
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.agents.python.inkernel.chunks import blob_size
from jupyter_kernel_recovery.agents.python.inkernel.inline.store import Copier
from jupyter_kernel_recovery.agents.python.inkernel.libraries import text_files
from jupyter_kernel_recovery.agents.python.inkernel.reducers import CannotSave

pytestmark = pytest.mark.parametrize("snapshot_method", ["inline"])

N = 2**19
GRID = np.arange(4 * N, dtype="f8").reshape(2048, -1)
WORDS = [f"word number {n}" for n in range(N // 2)]


@pytest.fixture
def streamed(round_trip, snapshot_folder):
    def streamed(value):
        restored, result = round_trip({"x": value})
        assert (result["lost"], result["changed"]) == ([], [])
        folder = str(snapshot_folder)
        [entry] = manifest.read(folder, manifest.names(folder)[0])["variables"]
        assert blob_size(entry["pickle"]) < 2**14
        assert type(restored["x"]) is type(value)
        return restored["x"]

    return streamed


def test_arrays_that_numpy_would_copy(streamed):
    records = np.zeros(N, [("t", "M8[s]"), ("n", "i2")])
    records["n"] = np.arange(N) % 999
    masked = np.ma.masked_array(GRID.copy(), GRID % 7 == 0, fill_value=-1)
    for value in (records, records.view(np.recarray), masked):
        back = streamed(value)
        assert (back.dtype, back.tobytes()) == (value.dtype, value.tobytes())
    assert (back.mask == masked.mask).all()
    assert back.fill_value == -1
    for gaps in (GRID[::2, ::-3], records[::2], np.broadcast_to(GRID[0], GRID.shape)):
        [back] = streamed([gaps])
        assert (back.shape, back.dtype, back.tobytes()) == (gaps.shape, gaps.dtype, gaps.tobytes())


def test_array_of_objects_keeps_their_identity_and_its_order(round_trip):
    shared = [1, 2]
    things = np.empty((3, 2**16), object, order="F")
    things.fill(shared)
    things[1, 7], things[2, -1] = things, "last"
    restored, _ = round_trip({"things": things, "shared": shared})
    back = restored["things"]
    assert back[0, 0] is back[2, -2] is restored["shared"]
    assert (back[1, 7] is back, back[2, -1], back.flags.f_contiguous) == (True, "last", True)


def test_frames(streamed):
    frame = pd.DataFrame({"s": pd.array([*WORDS, None], "string[pyarrow]"), "n": 1.5})
    pd.testing.assert_frame_equal(streamed(frame), frame)
    polar = pl.DataFrame({"n": range(len(WORDS)), "s": WORDS}).sort("n", descending=True)
    polar = polar.with_columns(
        c=pl.col("s").str.tail(1).cast(pl.Categorical), l=pl.concat_list("n")
    )
    back = streamed(polar)
    assert (back.equals(polar), back.schema, back.flags) == (True, polar.schema, polar.flags)
    assert streamed(polar["s"]).equals(polar["s"], check_names=True)


def test_typed_array_and_tensor_with_attributes(streamed):
    typed = array.array("i", range(2 * N))
    assert streamed(typed) == typed
    torch = pytest.importorskip("torch")
    tensor = torch.arange(N, dtype=torch.bfloat16)
    tensor.label = "mine"
    back = streamed(tensor)
    assert (back.equal(tensor), back.label, back.dtype) == (True, "mine", torch.bfloat16)
    assert tensor.resize_(2 * N).numel() == 2 * N


def test_no_method_of_an_unknown_library_is_called(round_trip, monkeypatch):
    library = types.ModuleType("strange")
    library.__file__, library.calls, library.collections = (
        "/site-packages/strange.py",
        [],
        collections,
    )
    monkeypatch.setitem(sys.modules, "strange", library)
    source = """
class Table(collections.OrderedDict):
    def items(self): calls.append("items"); return super().items()
class Lazy:
    def __getattribute__(self, name): calls.append(name); return object.__getattribute__(self, name)
class Plain: pass
class Own:
    def __getstate__(self): calls.append("own")
class Heir(Own): pass
class Parting:
    def __del__(self): pass
class Founded(Plain):
    def __getnewargs__(self): calls.append("founded"); return ()
"""
    exec(source, vars(library))
    names = ("Table", "Lazy", "Plain", "Own", "Heir", "Founded", "Parting")
    variables = {name: getattr(library, name)() for name in names}
    variables["Table"]["k"] = variables["Lazy"].n = variables["Plain"].n = 5
    restored, result = round_trip(variables)
    assert set(library.calls) <= {"__class__"}
    assert {entry["name"] for entry in result["lost"]} == {"Own", "Heir", "Parting"}
    assert restored["Table"]["k"] == restored["Lazy"].n == restored["Plain"].n == 5


@settings(max_examples=60)
@given(
    lines=st.lists(st.text("aé€\r\n", max_size=9), min_size=3, max_size=30),
    newline=st.sampled_from([None, "", "\n", "\r", "\r\n"]),
    chunk=st.integers(1, 40),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    taken=st.integers(1, 6),
)
def test_position_of_a_file_that_is_walked_is_found_without_moving_it(
    snapshot_method, tmp_path, lines, newline, chunk, encoding, taken
):
    path = tmp_path / "text"
    path.write_bytes("\r\n".join(lines).encode(encoding))
    with open(path, encoding=encoding, newline=newline) as file:
        file._CHUNK_SIZE = chunk
        for _ in range(taken):
            next(file, None)
        position = text_files.position(file, str(path))
        with io.TextIOWrapper(path.open("rb"), encoding, newline=text_files.newline(file)) as again:
            again.seek(position)
            assert list(again) == list(file)


def test_memory_that_has_been_freed_costs_its_variable_and_not_the_process(snapshot_method):
    data, copier = memoryview(np.random.default_rng(0).bytes(2**20 + 1)), Copier(is_alone=False)
    with mmap.mmap(-1, 2**20) as mapped:
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
        assert copier.copy(data) == data
    with pytest.raises(CannotSave, match="kept changing it"):
        copier.copy(memoryview((ctypes.c_char * 2**20).from_address(address)).cast("B"))
    assert copier.copy(data[5:]) == data[5:]
    copier.close()
