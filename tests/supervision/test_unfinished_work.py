"""What becomes of a long cell's progress, and of a restore that has to wait for a writer."""

import asyncio
import os
import time

import pytest

from jupyter_kernel_recovery.core import explain
from jupyter_kernel_recovery.core.timeline import DAY, HOUR
from tests.support.fakes import FOREVER
from tests.support.world import A_WHILE, in_world

WORDS = "cell [2] had reached `i = 9`"


async def in_a_long_cell(world, before=("x = 1",)):
    await (rig := await world.start()).saved(*before)
    rig.submit(FOREVER)
    await asyncio.sleep(A_WHILE)
    await rig.kernel.agent.save_partial(x=9, i=9)
    await asyncio.sleep(A_WHILE)
    return rig


async def age(world, name, seconds):
    await world.services.catalog.refresh()
    for mark in world.root.glob(f"snapshots/*/{name}"):
        os.utime(mark, (time.time() - seconds,) * 2)
    await world.services.catalog.refresh()
    await asyncio.sleep(A_WHILE)


@pytest.mark.parametrize("cells_between", [(), ("y = 2", "y = 3", "y = 4")])
@in_world
async def test_it_is_offered_after_the_whole_and_restoring_it_can_be_undone(world, cells_between):
    incident = await (rig := await in_a_long_cell(world)).kill()
    assert (rig.kernel.variables, WORDS in incident.notice) == ({"x": 1}, True)
    await rig.saved(*cells_between)
    before = dict(rig.kernel.variables)
    assert incident.partial.id == rig.health.offer.id
    assert (await rig.supervisor.restore_offer()).partial.cell == 2
    await asyncio.sleep(A_WHILE)
    assert (rig.kernel.variables, rig.health.offer) == ({**before, "x": 9, "i": 9}, None)
    await rig.saved("z = 1", "z = 2", "z = 3")
    assert not cells_between or before in world.on_disk()
    await rig.kill()
    assert rig.kernel.variables == {**before, "x": 9, "i": 9, "z": 3}


@in_world
async def test_it_is_offered_when_the_cell_was_the_first(world):
    incident = await (rig := await in_a_long_cell(world, before=())).kill()
    assert (rig.kernel.variables, "cell [1] had reached" in incident.notice) == ({}, True)
    await rig.saved("y = 1", "y = 2", "y = 3")
    await rig.supervisor.restore_offer()
    assert rig.kernel.variables == {"x": 9, "i": 9, "y": 3}


@in_world
async def test_forced_stop_offers_it_too(world):
    rig = await in_a_long_cell(world)
    await rig.supervisor.restart_and_restore("latest")
    assert (rig.kernel.variables, rig.health.offer.partial.cell) == ({"x": 1}, 2)
    assert WORDS in rig.health.notice


@in_world
async def test_next_server_offers_the_state_before_the_cell_and_then_the_progress(world):
    await in_a_long_cell(world)
    await world.next_server()
    rig = await world.start()
    for expected in ({"x": 1}, {"x": 9, "i": 9}):
        await rig.supervisor.restore_offer()
        await asyncio.sleep(A_WHILE)
        assert rig.kernel.variables == expected
    assert rig.health.offer is None


@in_world
async def test_it_outlasts_a_second_death_which_claims_no_time_for_it(world):
    first = await (rig := await in_a_long_cell(world)).kill()
    await rig.saved("y = 1")
    second = await rig.kill()
    assert (second.partial.id, second.partial.seconds_before) == (first.partial.id, None)
    assert first.partial.seconds_before is not None


@in_world
async def test_declining_it_takes_back_the_words_and_nothing_else(world):
    await (rig := await in_a_long_cell(world)).kill()
    await rig.supervisor.decline_snapshot()
    await asyncio.sleep(A_WHILE)
    assert (rig.health.offer, WORDS in rig.incidents[0].notice) == (None, False)
    await rig.kill()
    assert rig.kernel.variables == {"x": 1}


@in_world
async def test_it_goes_once_its_cell_has_ended_and_been_saved(world):
    rig = await in_a_long_cell(world)
    await rig.supervisor.interrupt()
    await asyncio.sleep(A_WHILE)
    assert ((await rig.kill()).partial, rig.health.offer) == (None, None)


@in_world
async def test_it_is_kept_for_days_or_for_an_hour_once_acknowledged(world):
    incident = await (rig := await in_a_long_cell(world)).kill()
    await age(world, "retired", DAY)
    rig.supervisor.amend_incident(incident.id, acknowledged=True)
    await age(world, "acknowledged", HOUR - 60)
    assert rig.health.offer.partial
    await age(world, "acknowledged", HOUR + 60)
    assert rig.health.offer is None


async def waiting_for_a_writer(world):
    await (rig := await world.start(write_seconds=60)).saved("x = 1")
    rig.kernel.die()
    await rig.supervisor.until(lambda _: rig.health.restore)
    assert rig.health.restore.waiting == explain.WRITING
    return rig


@in_world
async def test_cell_that_waits_with_a_restore_is_told_once_and_then_runs(world):
    rig = await waiting_for_a_writer(world)
    await rig.supervisor.interrupt()  # Nobody has been told yet, so it gives nothing up.
    first, second = rig.submit("y = x"), rig.submit("z = y")
    assert (await rig.reply(second))["status"] == "ok"
    assert [rig.notices[cell].count(explain.CELL_WAITS) for cell in (first, second)] == [1, 0]


@pytest.mark.parametrize("how", ["interrupt", "decline_snapshot"])
@in_world
async def test_wait_can_be_given_up_and_the_snapshot_is_then_offered(world, how):
    rig = await waiting_for_a_writer(world)
    await asyncio.sleep(A_WHILE)
    await getattr(rig.supervisor, how)()
    await asyncio.wait_for(rig.run("y = 1"), A_WHILE)
    assert rig.incidents[0].variables.note == explain.WAIT_SKIPPED
    await rig.supervisor.until(lambda _: rig.health.offer)
    await rig.supervisor.restore_offer()
    assert rig.kernel.variables == {"x": 1, "y": 1}
