"""When a kernel is replaced, what becomes of its cells, and what a failure of our own leads to."""

import asyncio

import pytest

from jupyter_kernel_recovery.core.lifecycle import StopRequest
from jupyter_kernel_recovery.relay.relay import MOST_HELD, Relay
from jupyter_kernel_recovery.supervision.errors import CannotDo
from jupyter_kernel_recovery.supervision.examination import Examiner
from jupyter_kernel_recovery.supervision.generation import Generation
from jupyter_kernel_recovery.supervision.incidents import IncidentTracker
from jupyter_kernel_recovery.supervision.planner import RestorePlanner
from tests.support.fakes import ENDLESS, FOREVER
from tests.support.world import A_WHILE, in_world


@pytest.mark.parametrize("limit", [0, 1, 3])
@in_world
async def test_automatic_restarts_stop_at_the_limit_and_a_cell_refills_them(world, limit):
    world.serve(restart_limit=limit)
    rig = await world.start()
    for _ in range(2):
        outcomes = [(await rig.kill()).recovery.state for _ in range(limit + 1)]
        assert outcomes == ["recovered"] * limit + ["stopped"]
        assert "restart_limit" in rig.health.detail
        assert (await rig.run("x = 1"))["status"] == "ok"


@in_world
async def test_without_auto_restart_a_cell_is_refused_until_a_restart(world):
    world.serve(auto_restart=False)
    rig = await world.start()
    await rig.saved("x = 1")
    await rig.kill()
    assert "was not run" in (await rig.run("y = 2"))["evalue"]
    assert (rig.health.phase, rig.health.snapshot.as_of) == ("stopped", 1)
    assert (await rig.supervisor.restart_and_restore("latest")).restored == ("x",)
    assert rig.incidents[0].recovery.state == "recovered"


@pytest.mark.parametrize("fault", ["launch_error", "exits_at_start"])
@in_world
async def test_failed_start_is_not_retried_and_keeps_the_snapshot_for_later(world, fault):
    rig = await world.start()
    await rig.saved("x = 1")
    setattr(rig.behaviour, fault, "broken")
    await rig.kill()
    await asyncio.sleep(60)
    assert [i.cause for i in rig.incidents] == ["killed", "failed_to_start"]
    setattr(rig.behaviour, fault, None)
    await rig.run("y = x + 1")
    assert rig.kernel.variables == {"x": 1, "y": 2}


@pytest.mark.parametrize("has_agent", [True, False])
@pytest.mark.parametrize(
    ("setting", "stop_on_error", "status"),
    [("auto", True, "aborted"), ("auto", False, "ok"), ("run", True, "ok"), ("abort", False, "aborted")],
)  # fmt: skip
@in_world
async def test_queued_cells(world, setting, stop_on_error, status, has_agent):
    world.serve(queued_cells=setting)
    rig = await world.start(has_agent=has_agent)
    running, queued = (rig.submit(c, stop_on_error=stop_on_error) for c in (FOREVER, "x = 1"))
    await asyncio.sleep(1)
    await rig.kill()
    assert (await rig.reply(running))["ename"] == "KernelDied"
    assert (await rig.reply(queued))["status"] == status
    assert rig.backend.began == [running] + [queued] * (status == "ok")


@in_world
async def test_only_so_many_requests_wait_during_a_recovery(world):
    rig = await world.start()
    rig.kernel.die()
    await asyncio.sleep(0.1)
    *held, extra = (rig.submit("x = 1") for _ in range(MOST_HELD + 1))
    assert (await rig.reply(extra))["ename"] == "KernelRecovering"
    assert {(await rig.reply(name))["status"] for name in held} == {"ok"}


@in_world
async def test_silence_is_reported_and_never_leads_to_a_restart(world):
    rig = await world.start()
    rig.kernel.frozen = True
    await asyncio.sleep(600)
    assert (rig.health.verdict, rig.health.generation, rig.incidents) == ("unverifiable", 1, [])
    rig.kernel.frozen = False
    await asyncio.sleep(A_WHILE)
    assert rig.health.verdict == "live"


@pytest.mark.parametrize("way_out", ["it goes", "the user overrules"])
@in_world
async def test_process_that_will_not_die_blocks_its_replacement(world, way_out):
    rig = await world.start(unkillable=True)
    with pytest.raises(CannotDo, match="stuck"):
        await rig.supervisor.restart()
    await asyncio.sleep(60)
    assert ((await rig.run("x = 1"))["ename"], len(rig.backend.kernels)) == ("KernelStuck", 1)
    if way_out == "it goes":
        rig.behaviour.unkillable = False
    else:
        await rig.supervisor.restart()
    await asyncio.sleep(A_WHILE)
    assert rig.health.generation == 2
    assert ("may still be running" in (rig.health.notice or "")) == (way_out != "it goes")


@in_world
async def test_restarts_that_are_asked_for_together_share_one_kernel(world):
    rig = await world.start()
    await rig.run("x = 1")
    await asyncio.gather(*(rig.supervisor.restart() for _ in range(10)))
    await asyncio.sleep(A_WHILE)
    assert (rig.health.generation, rig.incidents) == (2, [])


@pytest.mark.parametrize("moment", [n / 1000 for n in range(0, 40, 3)])
@in_world
async def test_shutdown_at_any_moment_of_a_death_cancels_no_answer(world, moment):
    rig = await world.start()
    running = rig.submit(FOREVER)
    await asyncio.sleep(1)
    rig.kernel.die()
    await asyncio.sleep(moment)
    await rig.supervisor.shutdown(StopRequest())
    assert [reply.content["ename"] for reply in rig.replies[running]] == ["KernelDied"]
    assert [incident.recovery.state for incident in rig.incidents] == ["stopped"]
    assert not any(kernel.is_alive for kernel in rig.backend.kernels)


@pytest.mark.parametrize("moment", [0, 0.01, 0.3, 0.6, 3])
def test_shutdown_works_after_every_task_was_cancelled(world, moment):
    """As asyncio.run does when it is interrupted."""

    async def interrupted():
        rig = await world.start()
        await rig.saved("x = 1")
        rig.kernel.die()
        await asyncio.sleep(moment)
        return rig

    rig = world.run(interrupted())
    for task in asyncio.all_tasks(world.loop):
        task.cancel()
    world.run(rig.supervisor.shutdown(StopRequest()))
    assert not any(kernel.is_alive for kernel in rig.backend.kernels)


async def large_and_killed(world):
    world.serve(memory_limit="1G")
    rig = await world.start()
    rig.kernel.used = 2**29
    await rig.saved("x = 1")
    assert "when you run the next cell" in (await rig.kill()).notice
    assert (rig.kernel.variables, rig.health.snapshot, rig.health.offer.as_of) == ({}, None, 1)
    return rig


@in_world
async def test_large_kernel_killed_while_idle_is_restored_before_the_next_cell(world):
    rig = await large_and_killed(world)
    await rig.run("y = x + 1")
    assert (rig.kernel.variables, rig.incidents[0].variables.restored) == ({"x": 1, "y": 2}, ("x",))


@in_world
async def test_deferred_restore_can_be_declined(world):
    rig = await large_and_killed(world)
    await rig.supervisor.decline_snapshot()
    await rig.saved("y = 2")
    assert (rig.kernel.variables, world.on_disk()) == ({"y": 2}, [{"y": 2}])


@in_world
async def test_large_kernel_that_stays_stopped_shows_its_snapshot(world):
    world.serve(memory_limit="1G", auto_restart=False)
    rig = await world.start()
    rig.kernel.used = 2**29
    await rig.saved("x = 1")
    await rig.kill()
    assert (rig.health.phase, rig.health.snapshot.as_of) == ("stopped", 1)
    await rig.supervisor.restart()
    assert (await rig.supervisor.restore_offer()).restored == ("x",)


@in_world
async def test_restore_that_hangs_costs_one_variable_and_no_restart(world):
    world.serve(restart_limit=1)
    rig = await world.start()
    await rig.saved(f"a = 1; slow = {ENDLESS}; z = 2")
    lost = (await rig.kill()).variables.lost
    assert [(one.name, one.reason) for one in lost] == [("slow", "loading it hung the kernel")]
    assert rig.kernel.variables == {"a": 1, "z": 2}


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (Examiner, "examine"),
        (IncidentTracker, "open"),
        (Generation, "end"),
        (Relay, "connect"),
        (Generation, "greet"),
        (RestorePlanner, "load"),
        (IncidentTracker, "give_notice"),
    ],
)
@in_world
async def test_step_that_fails_costs_no_reply_and_no_variable(world, monkeypatch, owner, step):
    rig = await world.start()
    await rig.saved("x = 1")
    running = rig.submit(FOREVER)
    await asyncio.sleep(1)
    with monkeypatch.context() as sabotage:
        sabotage.setattr(owner, step, lambda *_, **__: 1 / 0)
        rig.kernel.die()
        await asyncio.sleep(60)
    assert (await rig.reply(running))["status"] == "error"
    assert ["ZeroDivisionError" in error for error in world.errors] == [True]
    world.errors.clear()
    assert (await rig.run("y = 2"))["status"] == "ok"
    if rig.health.offer:
        await rig.supervisor.restore_offer()
    assert rig.kernel.variables == {"x": 1, "y": 2}
    assert sum(kernel.is_alive for kernel in rig.backend.kernels) == 1
