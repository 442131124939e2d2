"""Looks at a living kernel: where its code is, and what it waits for. It only ever reads."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode

import psutil

from ..core import traceback
from ..core.activity import Activity, Doing, Wait
from ..core.stack import Sight
from ..host.processes import Moment, is_alive
from ..host.waits import newest_file, read_wait
from ..process.base import KernelProcess
from ..tasks import OffLoop
from .generation import Generation

#: A kernel is sampled this often, this many seconds apart.
_SAMPLES, _PAUSE = 5, 0.03
#: Seconds of processor time in all those pauses that count as computing.
_AT_WORK = 0.04
_MOST_CHILDREN, _MOST_THREADS = 64, 8
_HELPER = re.compile(r"\.(resource_tracker|forkserver) import main")
_WILL_MOVE = (Doing.COMPUTING, Doing.SLEEPING, Doing.SOCKET, Doing.DISK)


@dataclass(frozen=True)
class _Sample:
    wait: Wait | None
    cpu_seconds: float
    children: dict[int, Doing]


async def look_at(generation: Generation, off_loop: OffLoop) -> Sight:
    sight, thread = await _code(generation, off_loop)
    activity = await _activity(generation, thread, sight.workers.living, off_loop)
    if not any(frame.in_cell for frame in sight.frames):
        # A cell may have begun meanwhile.
        sight, _ = await _code(generation, off_loop)
    return replace(sight, activity=activity)


def cpu_seconds(process: KernelProcess) -> float:
    """Blocks. Of the kernel and all its descendants, those that it has reaped too."""
    total = 0.0
    for member in process.family.processes() if process.family else ():
        with contextlib.suppress(psutil.Error):
            total += sum(member.cpu_times()[:4])
    return total


async def _code(generation: Generation, off_loop: OffLoop) -> tuple[Sight, int | None]:
    """Where it is, and in which thread."""
    agent = generation.agent
    if not (stacks := await agent.stacks(off_loop)).threads:
        return Sight(), None
    every = [calls for _, calls in stacks.threads]
    index, calls = traceback.telling_thread(every, gil_is_held=stacks.gil_is_held)
    frames = await off_loop(
        lambda: traceback.frames_of(calls, generation.source_reader(agent.sources()))
    )
    is_of_main = index == 0 or not stacks.gil_is_held
    has_own = any(map(traceback.is_users_thread, every[:index] + every[index + 1 :]))
    return Sight(frames, None, stacks.workers, has_own, is_of_main), stacks.threads[index][0]


async def _activity(
    generation: Generation, thread: int | None, workers: Sequence[int], off_loop: OffLoop
) -> Activity | None:
    process, began = generation.process, generation.readings.cell_began
    if process.is_remote or process.exited or not process.family:
        return None
    try:
        kernel, children = await off_loop(lambda: _members(process, generation.agent.pid))
        young = await off_loop(
            lambda: [c.pid for c in children if began and Moment.start_of(c) > began]
        )
        samples = []
        for turn in range(_SAMPLES):
            await asyncio.sleep(_PAUSE if turn else 0)
            samples.append(await off_loop(lambda: _sample(kernel, thread, children)))
    except psutil.Error:
        return None
    is_at_work = samples[-1].cpu_seconds - samples[0].cpu_seconds >= _AT_WORK
    wait = mode(sample.wait for sample in samples) or Wait(
        Doing.COMPUTING if is_at_work else Doing.WAITING
    )
    states = {c.pid: mode(sample.children[c.pid] for sample in samples) for c in children}
    of_workers = (doing for pid, doing in states.items() if pid in young or pid in workers)
    activity = Activity(wait, is_at_work, tuple(states.values()), tuple(of_workers))
    if process.was_ready:
        return activity
    return replace(activity, newest_file=await off_loop(lambda: newest_file(kernel)))


def _members(
    process: KernelProcess, pid: int | None
) -> tuple[psutil.Process, list[psutil.Process]]:
    """The kernel and its descendants. Until it gives its `pid`, the youngest is the best guess."""
    assert process.family
    family = process.family
    living = list(filter(is_alive, family.processes()))
    kernel = process.interpreter or family.members.get(pid or 0)
    kernel = kernel or max(living, key=Moment.start_of, default=family.root)
    launchers = {kernel, *kernel.parents()}
    children = [child for child in living if child not in launchers and not _is_helper(child)]
    return kernel, children[:_MOST_CHILDREN]


def _is_helper(process: psutil.Process) -> bool:
    """multiprocessing's own, which idle for as long as the kernel lives."""
    with contextlib.suppress(psutil.Error):
        # A fork server's children have its command line too.
        command, parent = process.cmdline(), process.parent()
        is_first = parent is None or parent.cmdline() != command
        return is_first and any(_HELPER.search(word) for word in command)
    return False


def _doing(child: psutil.Process) -> Doing:
    """What its main thread does; unless that only waits for another."""
    main = (read_wait(child) or Wait(Doing.WAITING)).doing
    with contextlib.suppress(psutil.Error):
        for thread in child.threads()[-_MOST_THREADS:] if main is Doing.LOCK else ():
            if (wait := read_wait(child, thread.id)) and wait.doing in _WILL_MOVE:
                return wait.doing
    return main


def _sample(kernel: psutil.Process, thread: int | None, children: list[psutil.Process]) -> _Sample:
    # In another pid namespace, the kernel's id for a thread means nothing here.
    wait = read_wait(kernel, thread) or read_wait(kernel)
    states = {child.pid: _doing(child) for child in children}
    return _Sample(wait, sum(kernel.cpu_times()[:2]), states)
