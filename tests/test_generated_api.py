"""openapi.json and protocol.ts are written from the dataclasses."""

import pytest

from tools.api.files import generated

FILES = generated()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_generated_file_has_not_drifted(path):
    assert path.read_text(encoding="utf-8") == FILES[path], "run `python -m tools.api`"
