"""In the snapshot folder a writer only adds, and the server takes nothing from under it."""

import logging
import random

import pytest

from jupyter_kernel_recovery.agents.python.inkernel import folders, manifest
from jupyter_kernel_recovery.agents.python.inkernel.chunks import BlobWriter, ChunkStore, OverQuota
from jupyter_kernel_recovery.core.timeline import Standing
from jupyter_kernel_recovery.store.disk import Disk
from jupyter_kernel_recovery.store.snapshots import Owner, SnapshotStore

MiB = 2**20


@pytest.fixture
def store(tmp_path):
    return SnapshotStore(tmp_path / "snapshots", Disk(logging.getLogger()))


def begin(store, line, quota=2**30):
    return ChunkStore(store.create(line, Owner("k", "python3")), quota, sync=False, tick=bool)


def write(chunks, size, seed):
    chunks.begin_variable("name")
    blob = BlobWriter(chunks)
    blob.write(random.Random(seed).randbytes(size))
    return {"name": "x", "pickle": blob.finish(), "buffers": []}


def commit(chunks, *variables):
    chunks.commit({"as_of": 1, "time": "", "python": "p", "process": {}, "lost": [], "variables": list(variables)})  # fmt: skip


def files(store):
    return {path for path in store.root.rglob("*") if path.is_file()}


def test_writer_with_no_room_deletes_nothing_and_says_what_it_wants(store):
    for line in ("theirs", "mine", "mine", "mine"):
        commit(chunks := begin(store, line), write(chunks, MiB, len(files(store))))
    store.end("theirs", Standing.EARLIER)
    before, chunks = files(store), begin(store, "mine", quota=10 * MiB)
    with pytest.raises(OverQuota):
        write(chunks, 9 * MiB, "large")
    chunks.abandon_variable()
    assert files(store) == before
    commit(chunks)
    assert chunks.wanted == [9 * MiB]


def test_chunks_of_a_writer_at_work_are_not_taken_for_unused(store):
    chunks = begin(store, "line")
    with folders.locked(str(store.root / "line"), bool):
        write(chunks, MiB, 1)
        before = files(store)
        store.delete("line", [])
        assert files(store) == before
    store.delete("line", [])
    assert [path.name for path in files(store)] == ["owner.json"]


@pytest.mark.parametrize("harm", ["writable by others", "of a later format"])
def test_manifest_that_is_refused_keeps_its_chunks(store, harm):
    commit(chunks := begin(store, "line"), write(chunks, MiB, 1))
    file, before = store.root / "line" / manifest.name_of(1), files(store)
    if harm == "writable by others":
        file.chmod(0o666)
    else:
        file.write_bytes(file.read_bytes().replace(b'"version": 1', b'"version": 2'))
    begin(store, "line")
    store.delete("line", [])
    assert files(store) == before
