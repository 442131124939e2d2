"""Data counts as unchanged only if every byte is, whether or not its file is in memory."""

import os
import random

import pytest

from jupyter_kernel_recovery.agents.python.inkernel.unchanged import Comparer

DATA = random.Random(0).randbytes(2**20 + 5)


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("changed", [None, 0, 2**19, len(DATA) - 1, len(DATA)])
def test_one_other_byte_is_found(linux, tmp_path, is_cached, changed):
    with open(tmp_path / "chunk", "wb", buffering=0) as file:
        file.write(DATA)
        if not is_cached:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    data = bytearray(DATA)
    if changed is not None:
        data[changed : changed + 1] = [DATA[changed % len(DATA)] ^ 1]
    assert Comparer().is_in_file(memoryview(data), file.name) == (changed is None)
