import pytest

from tests.support.world import World


@pytest.fixture
def world(tmp_path):
    yield (world := World(tmp_path))
    world.finish()
