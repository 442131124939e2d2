import dataclasses
from types import SimpleNamespace

import cloudpickle
import pytest

from jupyter_kernel_recovery.agents.python.inkernel import manifest
from jupyter_kernel_recovery.agents.python.inkernel.chunks import ChunkStore
from jupyter_kernel_recovery.agents.python.inkernel.namespace import Namespace
from jupyter_kernel_recovery.agents.python.inkernel.process_state import ProcessState
from jupyter_kernel_recovery.agents.python.inkernel.protocol import Restore
from jupyter_kernel_recovery.agents.python.inkernel.restorer import Restorer
from jupyter_kernel_recovery.agents.python.inkernel.saver import Harms, Saver, Watcher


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
def save(snapshot_folder):
    def save(variables):
        process = ProcessState()
        process.begin()
        store = ChunkStore(str(snapshot_folder), 2**30, sync=False, tick=lambda: None)
        body = Saver(namespace(variables), store, cloudpickle.cloudpickle, Watcher()).save(Harms())
        store.commit({**body, "process": process.capture(set(), process.open_files()), "time": ""})

    return save


@pytest.fixture
def restore(snapshot_folder):
    def restore(into, **order):
        usual = {"automatic": True, "skip": {}, "room": 2**40, "count": 0, "plain": False}
        usual.update(folder=str(snapshot_folder), names=manifest.names(str(snapshot_folder)))
        report = Restorer(namespace(into), Restore(**{**usual, **order}), lambda _: None).run()
        rest = dataclasses.asdict(report)
        return {**rest.pop("variables"), **rest}

    return restore


@pytest.fixture
def round_trip(save, restore):
    def round_trip(variables, **order):
        save(variables)
        restored = {"__name__": "__main__"}
        result = restore(restored, **order)
        del restored["__name__"]
        return restored, result

    return round_trip


@pytest.fixture
def on_disk(tmp_path):
    """All that `round_trip` has written."""
    return lambda: b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
