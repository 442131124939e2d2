"""What a supervisor and an agent say to each other."""

import contextlib
import dataclasses
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel.protocol import Order, Report, decode, encode
from jupyter_kernel_recovery.agents.r import protocol  # noqa: F401 - it adds R's own


@pytest.mark.parametrize("direction", [Order, Report])
@given(data=st.data())
def test_each_arrives_as_it_was_sent_on_one_line(direction, data):
    kind = data.draw(st.sampled_from(direction.__subclasses__()))
    hints = {**typing.get_type_hints(kind), "variables": dict[str, int], "recall": dict[str, int]}
    said = kind(*(data.draw(st.from_type(hints[f.name])) for f in dataclasses.fields(kind)))
    assert (decode(direction, encode(said)), encode(said).count(b"\n")) == (said, 1)
    with pytest.raises(ValueError, match="not a"):
        decode(Order if direction is Report else Report, encode(said))


@given(st.binary() | st.sampled_from([b'["Hello", {}]', b'["Hello", 1]', b"[[], {}]", b"1"]))
def test_anything_else_is_a_value_error(line):
    with contextlib.suppress(ValueError):
        assert isinstance(decode(Report, line), Report)
