"""Saved work goes only by the user's word, by age or by quota."""

import asyncio
import os
import time

import pytest

from jupyter_kernel_recovery.core.lifecycle import StopRequest
from jupyter_kernel_recovery.core.restore_plan import MOST_RUINED
from jupyter_kernel_recovery.core.timeline import DAY, HOUR
from jupyter_kernel_recovery.supervision.errors import CannotDo
from tests.support.fakes import FOREVER, POISON, UNSAVEABLE
from tests.support.world import A_WHILE, in_world


async def with_an_offer(world, cell="x = 1; y = 2"):
    await (await world.start()).saved(cell)
    await world.next_server()
    rig = await world.start()
    assert rig.health.offer
    return rig


async def age(world, seconds):
    for mark in world.root.glob("snapshots/*/retired"):
        os.utime(mark, (time.time() - seconds,) * 2)
    await world.services.catalog.refresh()


@pytest.mark.parametrize("cell", ["1 + 1", "z = 3"])
@in_world
async def test_unanswered_offer_outlasts_a_poorer_session(world, cell):
    await (await with_an_offer(world)).saved(cell)
    await world.next_server()
    rig = await world.start()
    assert (await rig.supervisor.restore_offer()).restored == ("x", "y")
    assert bool(rig.health.offer) == (cell == "z = 3"), "the other is offered if it adds anything"


@in_world
async def test_of_two_sessions_that_are_much_alike_the_newer_is_offered(world):
    await (await with_an_offer(world, "x = y = z = 1")).saved("x = y = 2")
    await world.next_server()
    await (rig := await world.start()).supervisor.restore_offer()
    assert rig.kernel.variables == {"x": 2, "y": 2}


@in_world
async def test_offer_outlasts_a_change_to_a_broken_kernel_and_back(world):
    first = await with_an_offer(world)
    broken = await world.start(launch_error="no such file")
    await first.supervisor.shutdown(StopRequest())
    back = await world.start()
    await broken.supervisor.shutdown(StopRequest())
    assert (await back.supervisor.restore_offer()).restored == ("x", "y")


@in_world
async def test_offer_outlasts_a_restart_and_a_death(world):
    rig = await with_an_offer(world)
    await rig.saved("z = 3")
    await rig.kill()
    await rig.supervisor.restart()
    assert (await rig.supervisor.restore_offer()).restored == ("x", "y")


@in_world
async def test_offer_goes_once_it_is_restored_and_saved_again_and_not_before(world):
    rig = await with_an_offer(world)
    rig.behaviour.save_error = "the disk is full"
    await rig.supervisor.restore_offer()
    await asyncio.sleep(A_WHILE)
    assert (await rig.kill()).variables.restored == ("x", "y")
    assert (rig.health.offer, world.on_disk()) == (None, [{"x": 1, "y": 2}])
    rig.behaviour.save_error = None
    await rig.saved("x = 5")
    assert world.on_disk() == [{"x": 5, "y": 2}]


@in_world
async def test_offer_is_kept_if_the_kernel_had_one_of_its_names(world):
    rig = await with_an_offer(world)
    await rig.saved("x = 5")
    await rig.supervisor.restore_offer()
    await rig.saved("z = 1", "z = 2")
    assert (rig.health.offer, world.on_disk()[0]) == (None, {"x": 1, "y": 2})


@in_world
async def test_declined_offer_is_deleted_with_its_spare(world):
    await (await world.start()).saved("x = 1", "x = 2")
    await world.next_server()
    await (rig := await world.start()).supervisor.decline_snapshot()
    assert rig.health.offer is None
    await asyncio.sleep(A_WHILE)
    assert world.on_disk() == []


@pytest.mark.parametrize(("days", "is_kept"), [(6.9, True), (7.1, False)])
@in_world
async def test_offer_is_kept_for_snapshot_days(world, days, is_kept):
    rig = await with_an_offer(world)
    await age(world, days * DAY)
    assert bool(rig.health.offer) == bool(world.on_disk()) == is_kept


@in_world
async def test_offer_goes_to_no_other_notebook_or_runtime_and_stays_for_its_own(world):
    await with_an_offer(world)
    for rig in (await world.start("b.ipynb"), await world.start(runtime="fake 2")):
        assert rig.health.offer is None
        await rig.supervisor.shutdown(StopRequest())
    assert (await world.start()).health.offer


@in_world
async def test_refused_snapshot_is_kept_and_loads_once_it_is_mended(world):
    rig = await world.start()
    await rig.saved("x = 1")
    (file,) = world.root.glob("snapshots/*/*.snapshot")
    file.chmod(0o660)
    assert (await rig.kill()).variables.as_of is None
    await rig.saved("y = 1", "y = 2", "y = 3")
    with pytest.raises(CannotDo, match=f"chmod go-w {file}"):
        await rig.supervisor.restart_and_restore(rig.health.offer.id)
    file.chmod(0o600)
    assert (await rig.supervisor.restore_offer()).restored == ("x",)


@pytest.mark.parametrize("count", [3, MOST_RUINED + 20])
@in_world
async def test_objects_whose_loading_aborts_cost_only_themselves(world, count):
    rig = await world.start()
    await rig.saved("".join(f"bad{n} = {POISON}; " for n in range(count)) + "x = 1")
    variables = (await rig.kill()).variables
    assert (variables.restored, len(variables.lost)) == (("x",), count)
    assert len(rig.incidents) <= MOST_RUINED + 1
    await rig.saved("x = 2", "x = 3", "x = 4")
    assert rig.health.offer.variables == count + 1


@in_world
async def test_poorer_snapshot_never_displaces_a_better_one(world):
    rig = await world.start()
    await rig.saved("data = 1; n = 1", f"data = {UNSAVEABLE}", "n = 2", "n = 3", "n = 4")
    incident = await rig.kill()
    assert rig.kernel.variables == {"n": 4}
    assert "A snapshot as of cell [1] holds `data`, and is on offer." in incident.notice
    await rig.saved("n = 5", "n = 6")
    await rig.supervisor.restore_offer()
    assert rig.kernel.variables == {"data": 1, "n": 6}


@in_world
async def test_living_kernel_keeps_two_snapshots_and_what_the_user_deletes_goes(world):
    rig = await world.start()
    await rig.saved("a = 1", f"a = {UNSAVEABLE}", "del a; b = 1", "b = 2")
    assert world.on_disk() == [{"b": 1}, {"b": 2}]
    await rig.supervisor.shutdown(StopRequest())
    assert list((world.root / "snapshots").iterdir()) == []


@in_world
async def test_shutdown_of_a_kernel_that_never_got_its_variables_back_keeps_them(world):
    world.serve(auto_restart=False)
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.kill()
    await rig.supervisor.shutdown(StopRequest())
    assert (await (await world.start()).supervisor.restore_offer()).restored == ("x",)


@in_world
async def test_kernel_with_no_notebook_leaves_nothing(world):
    rig = await world.start(None)
    await rig.saved("x = 1")
    await rig.supervisor.restart()
    await rig.saved("y = 1")
    await rig.supervisor.shutdown(StopRequest())
    assert list((world.root / "snapshots").iterdir()) == []


@in_world
async def test_restart_can_be_undone_to_the_last_cell(world):
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.run("x = 2")
    await rig.supervisor.restart()
    await rig.supervisor.settled()
    assert (rig.kernel.variables, rig.health.offer) == ({}, None)
    assert (await rig.supervisor.restart_and_restore("latest")).as_of == 2
    assert (rig.kernel.variables, rig.incidents) == ({"x": 2}, [])
    assert "1 variable is back" in rig.notices[await first_cell(rig)]


@pytest.mark.parametrize("news", ["began", "failed"])
@in_world
async def test_restart_waits_for_the_last_cell_whatever_it_hears_of_the_one_before(world, news):
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.run("x = 2")
    rig.behaviour.demand_seconds = 0.5
    restart = asyncio.ensure_future(rig.supervisor.restart())
    await asyncio.sleep(0.1)
    rig.kernel.agent.tell_of_an_older_writer(failed=news == "failed")
    await restart
    await rig.supervisor.restart_and_restore("latest")
    assert rig.kernel.variables == {"x": 2}


async def first_cell(rig):
    await rig.reply(name := rig.submit("pass"))
    return name


@pytest.mark.parametrize(("minutes", "is_kept"), [(59, True), (61, False)])
@in_world
async def test_snapshot_from_before_a_restart_is_kept_for_an_hour(world, minutes, is_kept):
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.supervisor.restart()
    await rig.saved("y = 1", "y = 2", "y = 3")
    await age(world, minutes * HOUR / 60)
    assert ({"x": 1} in world.on_disk()) == is_kept


@pytest.mark.parametrize("trouble", ["a cell runs", "it is silent"])
@in_world
async def test_restart_of_a_kernel_in_trouble_leaves_an_offer(world, trouble):
    rig = await world.start()
    await rig.saved("x = 1")
    if trouble == "a cell runs":
        rig.submit(FOREVER)
    rig.kernel.frozen = trouble == "it is silent"
    await asyncio.sleep(30)
    await rig.supervisor.restart()
    assert (await rig.supervisor.restore_offer()).restored == ("x",)


@in_world
async def test_going_back_to_a_snapshot_can_itself_be_undone(world):
    rig = await world.start()
    await rig.saved("x = 1", "x = 2")
    newer, older = await rig.supervisor.snapshots()
    for snapshot, value in ((older, 1), (newer, 2)):
        await rig.supervisor.restart_and_restore(snapshot.id)
        assert rig.kernel.variables == {"x": value}
        await rig.kill()
        assert rig.kernel.variables == {"x": value}
        await rig.saved("pass")


@in_world
async def test_saving_the_last_cell_does_not_displace_the_snapshot_to_go_back_to(world):
    rig = await world.start(write_seconds=0.01)
    await rig.saved("x = 1", "x = 2")
    _, older = await rig.supervisor.snapshots()
    await rig.run("x = 3")
    variables = await rig.supervisor.restart_and_restore(older.id)
    assert (rig.kernel.variables, variables.later_cells) == ({"x": 1}, (2, 3))
    assert {"x": 3} in world.on_disk()


async def undo(rig):
    await rig.supervisor.snapshots()
    return await rig.supervisor.restart_and_restore(rig.supervisor.before_restart)


@pytest.mark.parametrize(("cells", "later"), [((), (2,)), (("x = 3", "x = 4"), (3, 4))])
@in_world
async def test_undo_gives_what_a_kernel_was_restored_from_if_it_saved_nothing(world, cells, later):
    rig = await world.start()
    await rig.saved("x = 1", "x = 2")
    _, older = await rig.supervisor.snapshots()
    rig.behaviour.save_error = "no room"
    await rig.supervisor.restart_and_restore(older.id)
    await rig.saved(*cells)
    await rig.supervisor.restart()
    assert ((await undo(rig)).later_cells, rig.kernel.variables) == (later, {"x": 1})


@pytest.mark.parametrize(("cells", "is_undone"), [((), True), (("x = 2",), False)])
@in_world
async def test_undo_passes_over_a_kernel_only_if_it_had_no_work(world, cells, is_undone):
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.supervisor.restart()
    rig.behaviour.save_error = "no room"
    await rig.saved(*cells)
    await rig.supervisor.restart()
    (first,) = await rig.supervisor.snapshots()
    assert rig.supervisor.before_restart == (first.id if is_undone else None)


@in_world
async def test_undoing_a_restart_names_the_cells_that_could_not_be_saved(world):
    rig = await world.start()
    await rig.saved("x = 1")
    rig.behaviour.save_error = "no room"
    await rig.run("y = 2")
    await rig.supervisor.restart()
    assert (await rig.supervisor.restart_and_restore("latest")).later_cells == (2,)


@in_world
async def test_earlier_session_that_stands_in_for_unsaved_cells_is_called_so(world):
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.supervisor.restart()
    rig.behaviour.save_error = "no room"
    await rig.saved("x = 2", "y = 3")
    note = (await rig.supervisor.restart_and_restore("latest")).note
    assert rig.kernel.variables == {"x": 1}
    assert "an earlier session" in note and "[1] to [2] is lost" in note
    assert note in rig.notices[await first_cell(rig)]


@in_world
async def test_notice_stops_naming_an_offer_that_has_gone(world):
    rig = await world.start()
    await rig.saved("x = 1")
    assert "1 variable, as of cell [1], is on offer" in (await rig.kill(0)).notice
    await age(world, 8 * DAY)
    await asyncio.sleep(A_WHILE)
    assert "offer" not in rig.notices[await first_cell(rig)] != ""


@in_world
async def test_restart_into_what_cannot_be_restored_ends_nothing(world):
    offered = (await with_an_offer(world)).health.offer
    rig = await world.start(runtime="fake 2")
    for which, words in ((offered.id, "needs fake 1"), ("nonsense", "No snapshot")):
        with pytest.raises(CannotDo, match=words):
            await rig.supervisor.restart_and_restore(which)
    assert rig.health.generation == 1


@pytest.mark.parametrize("obstacle", ["a slow writer", "a failing one"])
@in_world
async def test_recycling_waits_for_the_last_cell_to_be_saved(world, obstacle):
    world.serve(recycle_above="100M")
    rig = await world.start()
    await rig.saved("x = 1")
    rig.behaviour.write_seconds, rig.kernel.used = 60, 2**28
    rig.behaviour.save_error = "no room" if obstacle == "a failing one" else None
    await rig.run("x = 2")
    await asyncio.sleep(50)
    assert rig.health.generation == 1
    await asyncio.sleep(50)
    assert (rig.health.generation, rig.kernel.variables) == (
        1 + (obstacle == "a slow writer"),
        {"x": 2},
    )


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [("busy", "A cell is running"), ("error", "no room"), ("frozen", "did not answer"), ("dies", "ended")],
)  # fmt: skip
@in_world
async def test_save_now_says_why_it_cannot(world, obstacle, words):
    rig = await world.start(save_error="no room" if obstacle == "error" else None)
    if obstacle == "busy":
        rig.submit(FOREVER)
    elif obstacle == "dies":
        asyncio.get_running_loop().call_later(0.1, rig.kernel.die)
    rig.kernel.frozen = obstacle == "frozen"
    with pytest.raises(CannotDo, match=words):
        await rig.supervisor.save()
