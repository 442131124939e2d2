"""The table of libraries."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jupyter_kernel_recovery.agents.python.inkernel import largest
from jupyter_kernel_recovery.agents.python.inkernel.libraries import table


def test_no_library_is_imported_for_a_user_who_has_none():
    program = f"""
import sys
from {table.__name__} import LIBRARIES, Save, reducers
reducers(Save({{"x": 1}}, set(), [], print, {{}}))
for library in LIBRARIES:
    library.apply_state(library.capture_state())
print([name for library in LIBRARIES[1:] for name in library.modules if name in sys.modules and name not in sys.stdlib_module_names])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("make", [np.array, pd.Series, pl.Series, pa.array])
def test_libraries_objects_are_sized(make):
    ((_, size),) = largest.largest({"x": [make(np.ones(2**20))]})
    assert size == pytest.approx(2**23, rel=0.01)


def test_figure_comes_back_whole_where_a_registrys_state_has_no_callbacks(round_trip, monkeypatch):
    """As before Matplotlib 3.3."""
    from matplotlib.cbook import CallbackRegistry
    from matplotlib.figure import Figure

    monkeypatch.setattr(CallbackRegistry, "__getstate__", lambda _: {"exception_handler": None})
    monkeypatch.setattr(
        CallbackRegistry, "__setstate__", lambda self, state: self.__init__(**state)
    )
    figure = Figure()
    figure.subplots().plot([1, 2])
    restored, result = round_trip({"figure": figure})
    assert not result["changed"]
    assert list(restored["figure"].axes[0].lines[0].get_ydata()) == [1, 2]
