"""Objects that stand for something outside the process are told by their code, not by a list."""

import io
import json
import os
import shelve
import sys
import tempfile
import zipfile

import pandas
import pytest
from PIL import Image

from jupyter_kernel_recovery.agents.python.inkernel import outside, process_state


def dump(state):
    with open("state.json", "w") as file:
        json.dump(state, file)


class SavesOnlyWhenChanged:
    changed = False

    def flush(self):
        if self.changed:
            dump(vars(self))

    def __exit__(self, *exception):
        self.flush()


class HoldsALock:
    def __del__(self):
        os.remove(self.path)


class HoldsAnAddress:
    def __del__(self):
        self.library.free_model(self.address)


class Trade:
    def close(self, price):
        dump(price)


class Timer:
    def __exit__(self, *exception):
        self.running.remove(self)
        sys.stdout.write("done")


class Position:
    def close(self):
        self.saved, self.profit = True, 110 - self.open


STALE = [
    SavesOnlyWhenChanged,
    HoldsALock,
    HoldsAnAddress,
    shelve.Shelf,
    zipfile.ZipFile,
    tempfile.TemporaryDirectory,
]


@pytest.mark.parametrize(
    "kind", [*STALE, Trade, Timer, Position, io.BytesIO, pandas.DataFrame, Image.Image]
)
def test_only_what_acts_outside_is_stale(kind):
    assert bool(outside.why_stale(kind)) == (kind in STALE)


def test_stale_object_in_a_snapshot_that_was_written_without_the_rule_is_not_loaded(
    round_trip, monkeypatch
):
    def without_the_rule(self, *arguments):
        monkeypatch.undo()
        return {k: value for k, value in self.capture(*arguments).items() if k != "descriptors"}

    # The process's state is captured between the saving and the loading.
    monkeypatch.setattr(outside, "why_stale", lambda kind: None)
    monkeypatch.setattr(process_state.ProcessState, "capture", without_the_rule)
    restored, result = round_trip(
        {"kind": SavesOnlyWhenChanged, "stale": [SavesOnlyWhenChanged()], "x": 1}
    )
    assert (list(restored), "when it is closed" in result["lost"][0]["reason"]) == (
        ["kind", "x"],
        True,
    )
