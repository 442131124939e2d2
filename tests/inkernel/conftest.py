import dataclasses
from types import SimpleNamespace

import cloudpickle
import pytest

from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.agents.python.inkernel.chunks import ChunkStore
from jupyter_kernel_recovery.agents.python.inkernel.namespace import Namespace
from jupyter_kernel_recovery.agents.python.inkernel.pickling import Pickling
from jupyter_kernel_recovery.agents.python.inkernel.process_state import ProcessState
from jupyter_kernel_recovery.agents.python.inkernel.protocol import Restore
from jupyter_kernel_recovery.agents.python.inkernel.restorer import Restorer
from jupyter_kernel_recovery.agents.python.inkernel.saver import Harms, Saver
from jupyter_kernel_recovery.agents.python.inkernel.session.survey import Session, Survey
from jupyter_kernel_recovery.agents.python.inkernel.watcher import Watcher


def namespace(variables):
    history = SimpleNamespace(input_hist_parsed=[], input_hist_raw=[])
    return Namespace(
        SimpleNamespace(
            user_ns=variables, user_ns_hidden={}, execution_count=1, history_manager=history
        )
    )


@pytest.fixture
def snapshot_folder(tmp_path):
    folder = tmp_path / "snapshot"
    (folder / "chunks").mkdir(parents=True)
    tmp_path.chmod(0o700)
    folder.chmod(0o700)
    return folder


@pytest.fixture
def snapshot_method():
    """A test that is for inline saves too parametrizes it."""
    return "fork"


@pytest.fixture
def save(snapshot_folder, snapshot_method):
    def save(variables):
        process = ProcessState()
        process.begin()
        store = ChunkStore(str(snapshot_folder), 2**30, sync=False, tick=lambda: None)
        held, watcher = namespace(variables), Watcher()
        watcher.is_inline = snapshot_method == "inline"
        pickling = Pickling(held, store, cloudpickle.cloudpickle, watcher, prepared={})
        body = Saver(held, Survey([], {}, [], {}), pickling, watcher).save(Harms())
        del body["session"]
        store.commit({**body, "process": process.capture(set(), process.open_files()), "time": ""})

    return save


@pytest.fixture
def restore(snapshot_folder):
    def restore(into, **order):
        usual = {"automatic": True, "skip": {}, "room": 2**40, "count": 0, "plain": False}
        usual.update(folder=str(snapshot_folder), names=manifest.names(str(snapshot_folder)))
        held, order = namespace(into), Restore(**{**usual, **order})
        report = Restorer(held, Session(held, None), order, lambda _: None).run()
        rest = dataclasses.asdict(report)
        return {**rest.pop("variables"), **rest}

    return restore


@pytest.fixture
def round_trip_into(save, restore):
    """Gives a namespace in which code can go on running."""

    def round_trip_into(variables, meanwhile=lambda: None, **order):
        save(variables)
        meanwhile()
        restored = {"__name__": "__main__"}
        return restored, restore(restored, **order)

    return round_trip_into


@pytest.fixture
def round_trip(round_trip_into):
    def round_trip(variables, **order):
        restored, result = round_trip_into(variables, **order)
        del restored["__name__"]
        return restored, result

    return round_trip


@pytest.fixture
def on_disk(tmp_path):
    """All that `round_trip` has written."""
    return lambda: b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
