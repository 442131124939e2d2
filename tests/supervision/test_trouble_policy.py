"""When trouble begins and ends, to the second and over hours."""

import asyncio

from tests.support.fakes import DEAF, FOREVER
from tests.support.world import in_world


async def kind_after(rig, seconds):
    await asyncio.sleep(seconds)
    return rig.health.trouble and rig.health.trouble.kind


@in_world
async def test_interrupt_is_given_five_seconds_and_a_second_one_no_more(world):
    rig = await world.start()
    await rig.saved("x = 1")
    cell = rig.submit(DEAF)
    assert await kind_after(rig, 600) is None
    await rig.supervisor.interrupt()
    assert await kind_after(rig, 4.8) is None
    await rig.supervisor.interrupt()
    assert await kind_after(rig, 0.4) == "ignores_interrupt"
    assert await kind_after(rig, 600) == "ignores_interrupt"
    assert (len(rig.backend.kernels), rig.kernel.is_alive, rig.incidents) == (1, True, [])
    assert rig.notices[cell].count("still running") == 1
    await rig.supervisor.restart_and_restore("latest")
    assert (rig.health.trouble, rig.kernel.variables) == (None, {"x": 1})


@in_world
async def test_interrupt_that_was_obeyed_is_not_held_against_the_next_cell(world):
    rig = await world.start()
    rig.submit(FOREVER, stop_on_error=False)
    rig.submit(DEAF)
    await asyncio.sleep(1)
    await rig.supervisor.interrupt()
    assert await kind_after(rig, 60) is None


@in_world
async def test_slow_start_of_a_replacement_is_told_at_thirty_seconds_and_left_to_end(world):
    rig = await world.start()
    await rig.saved("x = 1")
    rig.behaviour.start_seconds = 100
    rig.kernel.die()
    assert await kind_after(rig, 29.5) is None
    cell = rig.submit("y = x")
    assert await kind_after(rig, 1) == "slow_start"
    assert "has not answered 30 s" in rig.notices[cell]
    assert (await rig.reply(cell))["status"] == "ok"
    assert (rig.health.trouble, rig.health.generation) == (None, 2)


@in_world
async def test_kernel_is_not_answering_only_while_a_request_waits(world):
    rig = await world.start()
    rig.kernel.is_held_up = True
    assert await kind_after(rig, 60) is None
    cell = rig.submit("x = 1")
    assert await kind_after(rig, 7) is None
    assert await kind_after(rig, 4) == "not_answering"
    rig.kernel.is_held_up = False
    assert (await rig.reply(cell))["status"] == "ok"
    assert rig.health.trouble is None
