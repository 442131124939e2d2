"""The real supervisor keeps its promises through any order of cells, deaths and requests."""

import asyncio
import contextlib
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from jupyter_kernel_recovery.core import explain
from jupyter_kernel_recovery.core.enums import Verdict
from jupyter_kernel_recovery.core.lifecycle import Stage, StopRequest
from jupyter_kernel_recovery.supervision.errors import CannotDo
from tests.support import fakes
from tests.support.world import World

#: From no time at all to longer than any time-out, by way of the middle of each step.
PAUSES = st.sampled_from([0, 0, 0.001, 0.005, 0.03, 0.101, 0.3, 0.53, 0.85, 1.2, 3, 20])


class AnyOrder(RuleBasedStateMachine):
    world = None

    @initialize(
        auto_restart=st.sampled_from([True, True, False]),
        restart_limit=st.integers(0, 2),
        queued_cells=st.sampled_from(["auto", "run", "abort"]),
        has_agent=st.sampled_from([True, True, True, False]),
    )
    def start(self, has_agent, **options):
        self.world = World(Path(tempfile.mkdtemp()))
        self.world.serve(memory_limit="1G", memory_guard="warn", **options)
        self.rig = self.world.run(self.world.start(has_agent=has_agent))
        self.supervisor, self.backend = self.rig.supervisor, self.rig.backend
        self.asked, self.calls, self.deaths = [], [], 0
        #: The user has given some saved work up, or has overruled the wait for a proof.
        self.gave_up = self.overruled = False

    def do(self, act, pause):
        async def then_wait():
            act()
            await asyncio.sleep(pause)

        self.world.run(then_wait())

    def call(self, work, pause):
        async def request():
            self.overruled |= self.rig.health.verdict is Verdict.UNVERIFIABLE
            with contextlib.suppress(CannotDo):
                await work()

        self.do(lambda: self.calls.append(asyncio.ensure_future(request())), pause)

    @rule(
        value=st.sampled_from(["1", "1", "1", fakes.UNSAVEABLE, fakes.POISON, fakes.ENDLESS, None]),
        name=st.sampled_from("abcd"),
        stop=st.booleans(),
        msg_id=st.sampled_from([None, "reused"]),
        pause=PAUSES,
    )
    def cell(self, value, name, stop, msg_id, pause):
        code = f"{name} = {value}" if value else fakes.FOREVER
        self.do(
            lambda: self.asked.append(self.rig.submit(code, msg_id=msg_id, stop_on_error=stop)),
            pause,
        )

    @rule(name=st.sampled_from("efgh"))
    def cell_that_is_saved(self, name):
        self.do(lambda: self.asked.append(self.rig.submit(f"{name} = 1")), 2)

    @rule(pause=st.sampled_from([0, 6]))
    def cell_that_ignores_its_interrupt(self, pause):
        self.do(lambda: self.asked.append(self.rig.submit(fakes.DEAF)), 1)
        self.call(self.supervisor.interrupt, pause)

    @rule(pause=PAUSES)
    def other_request(self, pause):
        self.do(lambda: self.asked.append(self.rig.submit("", kind="complete_request")), pause)

    @rule(code=st.sampled_from([-9, -9, -11, 0, 1]), is_large=st.booleans(), pause=PAUSES)
    def death(self, code, is_large, pause):
        if is_large:
            self.do(lambda: setattr(self.rig.kernel, "used", 2**29), 2.5)
        self.deaths += self.rig.kernel.is_alive
        self.do(lambda: self.rig.kernel.die(code), pause)

    @rule(which=st.sampled_from(["stock", "latest", "oldest", None]), pause=PAUSES)
    def restart(self, which, pause):
        async def restart():
            if which == "stock":
                return await self.supervisor.restart()
            ids = [snapshot.id for snapshot in await self.supervisor.snapshots()] or ["none"]
            await self.supervisor.restart_and_restore(ids[-1] if which == "oldest" else which)

        self.call(restart, pause)

    @rule(what=st.sampled_from(["interrupt", "save", "restore_offer"]), pause=PAUSES)
    def ask(self, what, pause):
        self.call(getattr(self.supervisor, what), pause)

    @rule(what=st.sampled_from(["decline"] * 3 + ["shut down"] + [None] * 8), pause=PAUSES)
    def give_up(self, what, pause):
        self.gave_up |= what is not None
        if what == "decline":
            self.call(self.supervisor.decline_snapshot, pause)
        elif what:
            self.call(lambda: self.supervisor.shutdown(StopRequest()), pause)

    @rule(
        fault=st.sampled_from(["launch_error", "exits_at_start", "unkillable", "save_error"]),
        is_on=st.sampled_from([True, False, False]),
    )
    def misbehave(self, fault, is_on):
        setattr(self.rig.behaviour, fault, "broken" if is_on else None)

    @invariant()
    def never_two_interpreters(self):
        stuck = self.supervisor.state.stop.overrule or self.supervisor.state.stage is Stage.STUCK
        self.overruled |= stuck and bool(self.calls)
        assert sum(kernel.is_alive for kernel in self.backend.kernels) <= 1 or self.overruled

    @invariant()
    def cells_run_once_in_order_and_are_answered_truly(self):
        assert self.backend.began == sorted(set(self.backend.began)) or self.overruled
        for name, replies in self.rig.replies.items():
            assert len(replies) <= 1
            for reply in (r.content for r in replies if r.msg_type == "execute_reply"):
                is_denied = reply["status"] == "aborted" or explain.NOT_RUN in reply.get(
                    "evalue", ""
                )
                assert not (is_denied and name in self.backend.began) or self.overruled
                assert reply["status"] != "ok" or name in self.backend.finished

    @invariant()
    def trouble_is_only_ever_of_a_living_kernel_in_its_cell(self):
        if self.rig.health.trouble:
            assert (self.rig.health.verdict, self.rig.kernel.in_cell) == ("live", True)

    @invariant()
    def one_death_is_at_most_one_incident(self):
        generations = [incident.generation for incident in self.rig.incidents]
        assert len(set(generations)) == len(generations)

    @invariant()
    def what_was_saved_stays_on_disk(self):
        held = {name for snapshot in self.world.on_disk() for name in snapshot}
        assert self.backend.saved <= held or self.gave_up

    @invariant()
    def nothing_of_ours_failed(self):
        assert not self.world.errors, "\n".join(self.world.errors)

    def teardown(self):
        if self.world is None:
            return
        try:
            self.world.run(self.supervisor.shutdown(StopRequest(keep_snapshot=True)))
            self.do(lambda: None, 20)
            assert [call.result() for call in self.calls] == [None] * len(self.calls)
            assert [len(self.rig.replies[name]) for name in self.asked] == [1] * len(self.asked)
            assert all(i.recovery.state != "restarting" for i in self.rig.incidents)
            self.what_was_saved_stays_on_disk()
        finally:
            self.world.finish()
            shutil.rmtree(self.world.root)


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=120, stateful_step_count=30)
